"""Plays a saved agent greedily, and writes its episodes as a dataset."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from actors.agent import Agent
from actors.envs.reading.masks import MASK
from actors.envs.stepping.stepper import Arrival, Stepper
from actors.evaluator import GREEDY
from apex.alarm import alarm
from apex.checkpoint.agents import load
from apex.checkpoint.manifest import Manifest
from apex.config.evaluation import evaluation_config
from apex.config.schema import Config
from apex.datasets.dataset import Episode
from apex.datasets.env_spec import as_spec
from apex.datasets.writer import Writer
from apex.outcome import RunError
from apex.task.evaluation_envs import evaluation_envs
from apex.trial import SLOW
from apex_plumbing.sections import ConfigError
from apex_plumbing.seeds import derive_seed
from replay_service.data.roster import DEFAULT_POLICY
from replay_service.data.spec import ACTION_MASK, Columns, select


def record(
    run: Path, out: str, overrides: Mapping[str, Any], episodes: int, seed: int | None, which: str
) -> str:
    """Return a line that says what was written."""
    writer = Writer(out)
    manifest, policies = load(run, which)
    if manifest.roster.is_game:
        raise ConfigError(f"{run} plays a game, and a dataset holds the episodes of one agent")
    if any(leaf.kind == "set" for leaf in manifest.roster.specs[DEFAULT_POLICY].observation):
        raise ConfigError(f"{run} observes a Sequence, which a Minari dataset cannot hold")
    config = _config(manifest, overrides)
    envs, _ = evaluation_envs(config, manifest.roster, policies)
    first_seed = derive_seed(manifest.seed if seed is None else seed, "record")
    with closing(envs.stepper(1, manifest.roster, resets_at_once=True)) as stepper:
        player = _Player(stepper, Agent(policies[DEFAULT_POLICY]), config)
        assert stepper.spaces is not None
        writer.write(
            player.episodes(range(first_seed, first_seed + episodes)),
            stepper.spaces,
            as_spec(config.eval.env.laid_over(config.env)),
            str(manifest.algo.get("name")),
        )
    written = f"{episodes:,} episode{'s' * (episodes > 1)} of {player.steps:,} steps in all"
    return f"wrote {written}, with a mean return of {player.paid / episodes:.5g}, to {writer.folder}"


def _config(manifest: Manifest, overrides: Mapping[str, Any]) -> Config:
    """A recording is made to be trained on, so it is not made in a held-out environment."""
    for key in overrides:
        if not (key.startswith("env.") or key == "eval.max_steps"):
            raise ConfigError(
                f"{key} has no effect on a recording, which takes env's keys and eval.max_steps"
            )
    stored = manifest.settings()
    if stored["env"]["id"] is not None or "env.id" in overrides:
        stored["eval"]["env"] = {}
    return evaluation_config(stored, overrides)


class _Player:
    """Plays in a stepper's first environment. It counts the `steps`, and the rewards that were `paid`."""

    def __init__(self, stepper: Stepper, agent: Agent, config: Config) -> None:
        self._stepper = stepper
        self._agent = agent
        self._config = config
        self.steps = 0
        self.paid = 0.0

    def episodes(self, seeds: range) -> Iterator[Episode]:
        for number, seed in enumerate(seeds):
            try:
                with alarm(SLOW * self._config.faults.deadline_seconds, lambda: self.steps):
                    episode = self._episode(seed)
            except (Exception, SystemExit) as error:
                cause = "".join(traceback.format_exception(error)).strip()
                raise RunError(f"episode {number} failed, so nothing is written:\n{cause}") from error
            self.paid += float(episode["rewards"].sum())
            yield episode

    def _episode(self, seed: int) -> Episode:
        spec = self._stepper.roster.specs[DEFAULT_POLICY]  # With any privileged parts.
        self._agent.reset()
        actions = []
        with self._stepper.in_use():
            arrival = self._stepper.reset(seed)
            rows = [_first_row(arrival)]
            while not (rows[-1]["terminated"] or rows[-1]["truncated"]):
                action = self._agent.decide(arrival.acting[DEFAULT_POLICY], *GREEDY).env_action
                actions.append(spec.flatten_action(action)[0].copy())  # The environment may change its own.
                arrival = self._stepper.step({DEFAULT_POLICY: action}, self._config.eval.max_steps)
                rows.append(_first_row(arrival))
                self.steps += 1
        columns = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        return {
            "seed": seed,
            "observations": spec.nest(columns),
            "actions": spec.nest_action(np.stack(actions)),
            "rewards": columns["reward"][1:],
            "terminations": columns["terminated"][1:],
            "truncations": columns["truncated"][1:],
            "infos": {MASK: columns[ACTION_MASK]} if spec.mask else {},
        }


def _first_row(arrival: Arrival) -> Columns:
    """The first environment's. If its episode has ended, that is the final one."""
    final = arrival.final.get(DEFAULT_POLICY)
    has_ended = final is not None and final["env"][0] == 0
    return select((arrival.final if has_ended else arrival.acting)[DEFAULT_POLICY], 0)
