"""A shard full of noise and a learner on it, made without Ray and Gymnasium, for machines that lack both."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from learner.feeds.replay import ReplayFeedSpec
from learner.learner import Learner, LearnerSpec
from learner.registry import find_algorithm
from learner.settings import LearnerSettings
from replay_service.data.layout import Layout
from replay_service.data.leaf import Leaf
from replay_service.data.roster import Roster
from replay_service.data.rows import Piece, blank_rows
from replay_service.data.spec import Spec
from replay_service.data.views import Views
from replay_service.messages import Chunk
from replay_service.storage.shard import Shard, ShardSpec, TableSpec

_FRAME = Leaf(kind="box", shape=(1, 84, 84), dtype="uint8", low=(0,), high=(255,))
_VECTOR = Leaf(kind="box", shape=(17,), dtype="float32")
_BUTTONS = Leaf(kind="discrete", shape=(), dtype="int64", low=(0,), high=(17,))
_TORQUES = Leaf(kind="box", shape=(6,), dtype="float32", low=(-1,), high=(1,))
ATARI = Spec(observation=(_FRAME,), action=_BUTTONS, views={"frames": 4})
DISCRETE = Spec(observation=(_VECTOR,), action=_BUTTONS)
CONTINUOUS = Spec(observation=(_VECTOR,), action=_TORQUES)
EPISODE = 500


class Threaded:
    """A handle whose core works beside its caller, as one in another process does."""

    def __init__(self, core):
        self.core, self._thread = core, ThreadPoolExecutor(1)

    def call(self, method, *args):
        return self._thread.submit(getattr(self.core, method), *args)


def episode(layout, rng):
    rows, window = blank_rows(layout.views, EPISODE + 1), layout.window
    for name, high in (("obs", 255 if rows["obs"].dtype == np.uint8 else 1), ("action", 1.5), ("reward", 1)):
        rows[name][:] = high * rng.random(rows[name].shape, np.float32)
    rows["step"][:] = rows["tick"][:] = np.arange(EPISODE + 1)
    rows["terminated"][-1] = True
    anchor = np.arange(0, EPISODE, window.stride)
    after, steps = (
        np.minimum(EPISODE - anchor, most).astype(np.int32) for most in (window.ahead, window.stride)
    )
    anchors = {"anchor": anchor, "after": after, "steps": steps}
    if layout.state_size:
        anchors["state"] = np.zeros((len(anchor), layout.state_size), np.float32)
    return Chunk({"default": Piece(rows, anchors)}, len(anchor))


def filled_shard(layout, steps, rule=0.6):
    shard, rng = Shard(ShardSpec([TableSpec({"default": layout}, steps)], (rule,))), np.random.default_rng(0)
    for _ in range(steps // EPISODE):
        shard.add(0, episode(layout, rng))
    return shard


def fed_learner(spec, algo, steps=2000, prefetch=1, rule=None, membership=None, **learner):
    """`algo` and `learner` are those sections of a config."""
    algorithm, options = find_algorithm(algo["name"]), LearnerSettings(**learner)
    settings = algorithm.Settings(**algo)
    layout = Layout(Views(spec), settings.window(), state_size=algorithm.Policy(spec, settings).state_size)
    made_from = LearnerSpec(
        algorithm=algorithm,
        algo=settings,
        settings=options,
        roster=Roster(specs={"default": spec}),
        feed=ReplayFeedSpec(1, prefetch, (options.batch_size,), 0.4),
        threads=1 if options.threads == "auto" else options.threads,
    )
    shard = filled_shard(layout, steps, rule or ("uniform" if algo["name"] == "sac" else 0.6))
    return Learner(made_from, 0, [Threaded(shard)], membership=membership)
