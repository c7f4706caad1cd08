"""What a run does and leaves behind, and each setting's effect on that. In local mode."""

import json
import socket

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import apex
from apex.checkpoint.agents import load
from apex.metrics.definitions import DEFINITIONS, family_of, reference
from apex.reporting.display import Display
from building import ROOT, reports, saved_arrays, scrape, summary
from learner.algorithms.dqn import DQN


def family(name):
    return family_of(name.removeprefix("apex_"))[0]


def weights(result):
    return saved_arrays(result.out)


@pytest.mark.parametrize("algo", ["dqn", "sac", "r2d2"])
def test_the_same_seed_gives_the_same_weights_whatever_is_reported(train, algo):
    settings = {
        "algo.name": algo,
        "actors.count": 2,
        "actors.envs": 2,
        "replay.shards": 3,
        "learner.batch_size": 16,
        "replay.samples_per_insert": 2,
    }
    changes = [
        {},
        {"metrics.every_seconds": 1e-3, "eval.every_steps": 100, "checkpoint.every_seconds": 1e-3},
        {"seed": 1},
    ]
    before = torch.get_rng_state()
    first, again, other = (
        weights(train("Zoo", 250, settings | change, continuous=algo == "sac")) for change in changes
    )
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "key", "value"), [
    *(("dqn", key, value) for key, value in {
        "algo.gamma": 0.5, "algo.lr": 0.01, "algo.n_step": 1, "algo.hidden": [8, 8],
        "algo.layer_norm": False, "algo.max_grad_norm": 1e-3,
        "algo.normalize_obs": False,
        "algo.double": False, "algo.dueling": False, "algo.target_every": 1,
        "algo.epsilon": 1, "algo.epsilon_spread": 0, "actors.count": 2, "actors.envs": 3,
        "replay.alpha": 1, "replay.beta": 0.4, "learner.prefetch": 1,
    }.items()),
    ("dqn", "algo.normalize_obs", "raw"),
    ("dqn", "algo.lr", {0: 1e-3, "100%": 0}),
    ("sac", "algo.initial_temperature", 1),
    ("sac", "algo.layer_norm", True),
    ("sac", "algo.max_grad_norm", 1e-3),
    ("r2d2", "algo.lstm", 8),
    ("r2d2", "algo.length", 4),
    ("r2d2", "algo.burn_in", 0),
    ("r2d2", "algo.overlap", 15),
])  # fmt: skip
def test_a_setting_changes_what_is_learnt(train, algo, key, value):
    settings = {
        "algo.name": algo,
        "actors.envs": 2,
        "learner.batch_size": 16,
        "learner.prefetch": 2,
        "replay.samples_per_insert": 4,
        "eval.episodes": 1,
    }
    usual, changed = (
        weights(train("Zoo", 130, settings | change, continuous=algo == "sac"))
        for change in ({}, {key: value})
    )
    assert usual != changed


@pytest.mark.parametrize(
    ("ratio", "batch", "warmup", "workers"), [(0.25, 8, 100, 1), (8, 256, 0, 3), (1, 32, 2000, 2)]
)
def test_the_budget_is_exact_and_the_owed_updates_are_made(train, ratio, batch, warmup, workers):
    settings = {
        "replay.samples_per_insert": ratio,
        "learner.batch_size": batch,
        "replay.warmup": warmup,
        "actors.count": workers,
    }
    result = train("Counting", 3001, settings | {"replay.shards": 2, "replay.capacity": 2001}, length=70)
    assert (result.reason, result.env_steps, result.updates) == (
        "stop.env_steps",
        3001,
        ratio * (3001 - warmup) // batch,
    )
    last, series = reports(result.out)[-1], scrape(result.out)
    assert last["actors_alive"] == workers
    assert last["replay_steps_added"] == last["replay_steps_stored"] + last["replay_steps_evicted"] == 3001
    for shard, capacity in (("0", 1001), ("1", 1000)):
        added = series["apex_replay_steps_added_total", "default", shard]
        assert 0 < series["apex_replay_steps_stored", "default", shard] == min(added, capacity)


def test_sequences_count_only_their_real_steps_towards_the_ratio(train):
    result = train("Counting", 2064, {"algo.name": "r2d2", "replay.samples_per_insert": 2}, length=3)
    assert result.updates == 2 * 2000 // (32 * 3)


def test_a_seed_repeats_dropout_in_a_users_encoder(train):
    results = []
    for state in (1, 2):
        torch.manual_seed(state)
        results.append(weights(train("Counting", 200, {"algo.encoder": "toys:Dropping"})))
    assert results[0] == results[1]


def test_stop_seconds_does_not_settle_a_large_debt_of_updates(train):
    settings = {"stop.seconds": 0.3, "replay.samples_per_insert": 1e6, "learner.prefetch": 2}
    result = train("Counting", None, settings)
    assert result.updates < 0.01 * 1e6 * (result.env_steps - 64) / 128


def test_a_reward_in_a_one_element_array_is_a_number(train):
    assert train("Faulty", 100, fault="array", at=0).eval_return == 15


def test_uniform_replay_reports_nothing_of_priorities(train):
    on, off = (train("Counting", 400, {"replay.prioritized": switch}) for switch in (True, False))
    assert (on.env_steps, on.updates) == (off.env_steps, off.updates)
    missing = {family(name) for name, *_ in scrape(on.out).keys() - scrape(off.out).keys()}
    assert missing == {name for name, text in DEFINITIONS.items() if text.startswith("Prioritized")}
    assert "alpha" not in (off.out / "config.yaml").read_text()


def test_the_best_agent_is_the_one_that_the_summary_scores(train):
    result = train(
        "Zoo",
        500,
        {
            "eval.every_steps": 100,
            "eval.episodes": 3,
            "replay.samples_per_insert": 4,
            "learner.prefetch": 1,
            "actors.envs": 2,
        },
    )
    scores = {
        row["eval_env_steps"]: row["eval_return"] for row in reports(result.out) if "eval_return" in row
    }
    assert [steps // 100 for steps in scores][:5] == [1, 2, 3, 4, 5]
    best, latest = (load(result.out, which)[0] for which in ("best", "latest"))
    assert (
        summary(result.out)["eval_return"] == result.eval_return == best.eval_return == max(scores.values())
    )
    assert latest.updates == result.updates


def test_evaluation_is_capped_and_can_end_the_run(train):
    settings = {"eval.every_steps": 100, "eval.max_steps": 4, "stop.eval_return": 10}
    result = train("Counting", 10**6, settings, length=10**9)
    assert (result.reason, result.eval_return) == ("stop.eval_return", 1 + 2 + 3 + 4)
    assert reports(result.out)[-1]["episodes"] == 0  # It learnt from episodes that never ended.
    assert result.updates > 0


def test_stop_seconds_cuts_a_slow_request_short(train):
    result = train(
        "Faulty", None, {"stop.seconds": 0.2, "replay.warmup": 5000, "actors.envs": 1}, seconds=0.01
    )
    assert (result.reason, result.updates) == ("stop.seconds", 0)
    assert 0 < result.env_steps < 100
    assert result.train_seconds >= 0.2


@pytest.mark.parametrize(("seconds", "often"), [(1e-6, True), (1e6, False)])
def test_reports_and_checkpoints_come_at_their_intervals(train, seconds, often):
    result = train(
        "Counting",
        300,
        {"metrics.every_seconds": seconds, "checkpoint.every_seconds": seconds, "learner.prefetch": 4},
    )
    assert (reports(result.out)[-1]["checkpoints"] > 3, len(reports(result.out)) > 3) == (often, often)
    assert len(list((result.out / "checkpoints" / "latest").iterdir())) == 2


def test_the_learner_uses_its_threads_and_gives_them_back(train, monkeypatch):
    seen, update = set(), DQN.update
    monkeypatch.setattr(DQN, "update", lambda *args: (seen.add(torch.get_num_threads()), update(*args))[1])
    train("Counting", 80, {"learner.threads": 2})
    assert (seen, torch.get_num_threads()) == ({2}, 1)


def test_the_display_names_the_side_that_holds_the_run_back(train, monkeypatch):
    lines = []
    monkeypatch.setattr(Display, "show", lambda self, values, bottleneck, findings: lines.append(bottleneck))
    common = {"metrics.every_seconds": 1e-6, "learner.prefetch": 4, "eval.episodes": 1, "actors.envs": 4}
    train("Faulty", 300, common | {"replay.samples_per_insert": 4, "learner.batch_size": 8}, seconds=0.01)
    assert "replay.warmup" in lines[0]
    last = [line for line in lines if line != "finishing"][-1]
    assert last.startswith("workers (")
    assert last.endswith("ms; if the simulator is safe in threads, raise actors.threads")


def test_the_run_folder(train):
    result = train("Counting", 200)
    assert {path.name for path in result.out.iterdir()} == {
        ".lock",
        "config.yaml",
        "summary.json",
        "metrics.jsonl",
        "metrics.prom",
        "checkpoints",
        "tensorboard",
    }
    assert (
        summary(result.out).items()
        >= {"format": 2, "status": "finished", "env_steps": 200, "updates": 34, "eval_return": 15}.items()
    )
    assert apex.load_config(result.out / "config.yaml").stop.env_steps == 200
    last = EventAccumulator(str(result.out / "tensorboard")).Reload().Scalars("eval/return")[-1]
    assert (last.step, last.value) == (200, 15)
    assert {family(name) for name, *_ in scrape(result.out)} <= set(DEFINITIONS)


def test_a_run_never_overwrites(train):
    run = train("Counting", 16).out
    before = summary(run)
    with pytest.raises(apex.ConfigError, match="never overwrites"):
        apex.train("cartpole", out=run, local=True)
    assert summary(run) == before


def test_a_metrics_port_in_use_is_refused_and_leaves_no_folder(train, tmp_path):
    with socket.create_server(("127.0.0.2", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(apex.ConfigError, match=f"metrics.port={port}"):
            train("Counting", 16, {"metrics.port": port, "metrics.host": "127.0.0.2"})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("fault", "settings", "cause"), [
    ("raise", {}, "the simulator broke"),
    ("nan", {}, "reward is nan in environment 0"),
    (None, {"algo.lr": 1e30, "algo.layer_norm": False}, "try a lower algo.lr"),
])  # fmt: skip
def test_a_fault_fails_the_run_with_its_cause_and_keeps_the_last_good_agent(
    train, tmp_path, fault, settings, cause
):
    with pytest.raises(apex.RunError, match=cause):
        train("Faulty", 50_000, settings | {"replay.samples_per_insert": 4}, fault=fault, at=40)
    assert summary(tmp_path / "run0")["status"] == "failed"
    assert all(
        parameter.isfinite().all() for parameter in apex.load_agent(tmp_path / "run0").policy.parameters()
    )


@pytest.mark.parametrize(("damage", "message"), [
    (lambda folder: next(folder.glob("*/*.safetensors")).write_bytes(b"half"), "is damaged"),
    (lambda folder: (folder / "manifest.json").write_text("{"), "is damaged"),
    (lambda folder: (folder / "manifest.json").write_text(json.dumps({"format": 99})), "has format 99"),
])  # fmt: skip
def test_a_damaged_or_newer_checkpoint_is_named_as_such(train, damage, message):
    run = train("Counting", 16).out
    damage(run / "checkpoints" / "best")
    with pytest.raises(apex.ConfigError, match=message):
        apex.load_agent(run)
    assert apex.load_agent(run / "checkpoints" / "latest").act([0, 0, 0]) in (0, 1)


def test_the_reference_pages_list_every_metric_setting_and_public_name():
    metrics, settings, api = (
        (ROOT / "docs" / name).read_text() for name in ("metrics.md", "settings.md", "python-api.md")
    )
    assert reference() in metrics
    for preset in ("cartpole", "pendulum", "cartpole-memory", "cartpole-ppo"):
        for section, values in apex.load_config(preset).model_dump().items():
            for key in (
                [f"{section}.{name}" for name in values]
                if isinstance(values, dict) and section != "views"
                else [section]
            ):
                assert f"`{key}`" in settings or f"## {key}\n" in settings
    for name in apex.__all__:
        assert getattr(apex, name).__doc__
        assert f"`{name}" in api
