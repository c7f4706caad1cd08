import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from actors.recording.recorder import Recorder
from building import layout, row
from replay_service.data.window import Window

windows = st.builds(Window, st.just(0.5), st.integers(1, 4)) | st.builds(
    Window,
    st.just(0.5),
    st.integers(1, 3),
    length=st.integers(3, 5),
    burn_in=st.integers(0, 4),
    stride=st.integers(1, 3),
)
lanes = st.lists(st.lists(st.integers(1, 14), min_size=1, max_size=3), min_size=1, max_size=3)


def record(how, lengths, rng, cut_chance):
    """Lanes take turns at random, as agents of one game may. Returns every window, sorted."""
    waiting = [
        [
            row(
                1000 * env + 100 * episode + step,
                step,
                reward=step,
                end="truncated" if step == length else None,
                env=env,
                episode=10 * env + episode,
            )
            | {"state": np.array([[step]], np.float32)}
            for episode, length in enumerate(episodes)
            for step in range(length + 1)
        ]
        for env, episodes in enumerate(lengths)
    ]
    chunks, seen = [], 0
    recorder = Recorder({"default": how}, chunks.append, 10**6)
    while any(waiting):
        arrived = waiting[rng.choice([env for env, rows in enumerate(waiting) if rows])].pop(0)
        recorder.add({"default": arrived})
        seen += arrived["step"][0] > 0
        if rng.random() < cut_chance:
            recorder.cut()
            sent = sum(chunk.steps for chunk in chunks)
            assert sent + recorder.waiting == seen
    recorder.cut()
    assert sum(chunk.steps for chunk in chunks) == sum(map(sum, lengths))
    batches = [how.read(*chunk.pieces["default"]) for chunk in chunks]
    joined = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    order = np.argsort((joined["episode"] * 100 + joined["step"]).reshape(len(joined["step"]), -1)[:, 0])
    return {name: values[order] for name, values in joined.items()}


@given(windows, st.integers(1, 4), st.integers(1, 6), lanes, st.integers(0, 99))
def test_windows_are_the_same_wherever_episodes_are_cut(window, rows, piece, lengths, seed):
    how = layout(window, {"frames": rows, "last_actions": 2, "last_rewards": rows}, piece)
    whole, pieces = (record(how, lengths, np.random.default_rng(seed), chance) for chance in (0, 0.4))
    np.testing.assert_equal(pieces, whole)
    first_step = whole["step"].reshape(len(whole["step"]), -1)[:, 0]
    assert (whole["state"][:, 0] == np.maximum(first_step - window.burn_in, 0)).all()


def test_a_long_episode_is_sent_before_it_ends_and_the_log_stays_short():
    chunks = []
    recorder = Recorder({"default": layout(Window(0.5, 3))}, chunks.append, 10**6)
    for step in range(200):
        recorder.add({"default": row(step, step)})
        recorder.cut()
    assert (sum(chunk.steps for chunk in chunks), recorder.waiting) == (197, 2)
    assert max(len(chunk.pieces["default"].rows["obs"]) for chunk in chunks) == 4
