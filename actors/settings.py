"""The config sections that acting owns."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from apex_plumbing.objects import Arguments, TaskPath, stands_for_object
from apex_plumbing.sections import NEVER, SIZE_OR_AUTO, Fraction, Section, whole

MOST_WORKERS = 10_000
MOST_EPISODES = 100_000
USUAL_ENTITIES = 64
LARGEST_SEED = 2**128  # As much entropy as numpy's SeedSequence draws.

InfoKey = Annotated[str, Field(min_length=1, max_length=200)]
_Wrappers = tuple[TaskPath | dict[TaskPath, Arguments], ...]


def _from_anywhere(opponent: Any) -> Any:
    """A run's folder becomes absolute, so that a resume or an evaluation finds it from any other."""
    is_name = isinstance(opponent, os.PathLike) or (type(opponent) is str and opponent not in ("", "random"))
    if is_name and os.path.exists(folder := Path(os.path.expanduser(opponent))):
        return str(folder.absolute())
    return os.fspath(opponent) if is_name else opponent


def _checked_baselines(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not (name == "random" or ":" in name or stands_for_object(name)):
            raise ValueError(f"a baseline is random or module:function, and {name!r} is neither")
        if names.count(name) > 1:
            raise ValueError(f"{name} is named twice")
    return names


def _checked_address(address: str) -> str:
    found = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", address)
    if not found or not 0 < int(found[1]) < 2**16:
        raise ValueError("should be HOST:PORT, such as 127.0.0.1:8765")
    return address


_Opponent = Annotated[TaskPath, BeforeValidator(_from_anywhere)]
_Baselines = Annotated[tuple[TaskPath, ...], Field(max_length=20), AfterValidator(_checked_baselines)]


class EnvSettings(Section):
    """The `env` section."""

    id: TaskPath | None
    """The environment: a Gymnasium id, `module:Id` (importing the module registers the id), or
    `module:callable`. It may be left out with `outside.address`; or with `data.path`, and is then the
    dataset's. See docs/environments.md."""
    kwargs: Arguments = {}
    """The environment's arguments. Their types are not known, so write `false` for a switch: `no` stays text,
    with a warning. Passwords, tokens and API keys are never stored: see docs/configuration.md#secrets."""
    wrappers: _Wrappers = ()
    """Wrappers, applied in order. Each is `module:Wrapper`, or `{module:Wrapper: {argument: value}}`."""
    leave_out: tuple[str, ...] = ()
    """Parts of a Dict or Tuple observation that the agent does not get, such as `[mission]`. A part inside
    another is `outer/inner`."""
    privileged: tuple[str, ...] = ()
    """Parts of the observation that only critics see, named as in `env.leave_out`. The trained agent does not
    ask for them. See docs/privileged.md."""
    max_entities: Annotated[int, whole(4096)] = USUAL_ENTITIES
    """The most entities that a Sequence in the observation may hold. Training takes time in proportion to it.
    See docs/sets.md."""
    picks: str | None = None
    """The Sequence whose entities a Discrete action chooses among; `obs` if it is the whole observation. See
    docs/sets.md#picking-an-entity."""
    action_masks: bool = True
    """Obey a mask from a Gymnasium environment's `action_masks()` or `info["action_mask"]`, and replace any
    action that a mask forbids. See docs/environments.md#action-masks."""
    true_scores: bool = True
    """Report returns from beneath `NormalizeReward` and `ClipReward`, and refuse what would make scores
    misleading: `NormalizeObservation`, and ALE's episodes by life."""


class ActorSettings(Section):
    """The `actors` section."""

    count: Annotated[Annotated[int, whole(MOST_WORKERS, least=0)] | Literal["auto"], SIZE_OR_AUTO] = "auto"
    """The number of workers, the processes that step environments. `auto` starts as many as keep the learner
    busy, up to the number of cores less two (8 on one machine); see docs/slow.md#how-many-workers. One
    machine may run more workers than it has cores. With `data.path`, 0 trains offline. See
    docs/datasets.md#offline."""
    envs: Annotated[int, whole(100_000)] = 16
    """The number of environments in each worker."""
    threads: Annotated[int, whole(1024)] = 1
    """How many of a worker's environments step at the same time, each in a thread. This is for simulators
    that wait, and only for those that are safe in threads. See docs/slow.md#simulators-that-wait."""


class OutsideSettings(Section):
    """The `outside` section."""

    address: Annotated[str, AfterValidator(_checked_address)] | None = None
    """`HOST:PORT`, to which simulators connect. `env.id` is then optional: it gives the spaces, and
    evaluates. See docs/outside.md."""
    wait: bool = False
    """Simulators may be kept waiting for their actions, to hold `replay.samples_per_insert`."""
    observation: dict[str, Any] = {}
    """Without `env.id`, the observation space, as in `{type: Box, shape: [3], low: -1, high: 1}`. See
    docs/protocol.md#spaces."""
    action: dict[str, Any] = {}
    """Without `env.id`, the action space, as in `{type: Discrete, n: 4}`."""

    @property
    def host(self) -> str:
        return (self.address or "").rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int((self.address or "0").rpartition(":")[2])


class EvalEnvSettings(Section):
    """The `eval.env` section."""

    id: TaskPath | None = None
    """Evaluates in this environment, in place of `env.id`. See docs/evaluation.md#another-environment."""
    kwargs: Arguments = {}
    """Arguments that are added to `env.kwargs` for evaluation, or replace those of the same name."""
    wrappers: _Wrappers | None = None
    """The wrappers for evaluation, in place of `env.wrappers`. `[]` is none."""

    def laid_over(self, env: EnvSettings) -> EnvSettings:
        changes = {
            "id": self.id or env.id,
            "kwargs": _merged(env.kwargs, self.kwargs),
            "wrappers": env.wrappers if self.wrappers is None else self.wrappers,
        }
        return env.model_copy(update=changes)


class EvalSettings(Section):
    """The `eval` section."""

    episodes: Annotated[int, whole(MOST_EPISODES, least=0)] = 10
    """The number of greedy episodes in an evaluation. 0 turns evaluation off."""
    every_steps: Annotated[int, whole(NEVER)] | None = 5000
    """Environment steps between evaluations; in an offline run, updates. `null` evaluates only at the end."""
    max_steps: Annotated[int, whole(NEVER)] = 10_000
    """An evaluation episode is cut off after this many steps."""
    seed: Annotated[int, whole(LARGEST_SEED, least=0)] | None = None
    """Every evaluation plays the same episodes, in every run that has this seed. A confirmation still plays
    others. Sweeps set it to 0. See docs/evaluation.md#the-same-episodes."""
    baselines: _Baselines = ()
    """Players to measure the agent against. Each is `random`, or `module:function` for a function from an
    observation to an action, and is scored once, before training. See docs/evaluation.md#baselines."""
    metric: InfoKey | None = None
    """The key of `info` whose highest mean picks the best agent. The return then only breaks ties. See
    docs/evaluation.md#values-from-info."""
    confirm: bool = True
    """Play an evaluation again on fresh episodes if it would give a new best agent or stop the run, and count
    only the second result. See docs/evaluation.md#confirming-a-high-score."""
    opponent: _Opponent | None = None
    """In a game, the learners play each seat in turn against this: `random`, a run or checkpoint, or
    `module:function`. The score is then their own return. See docs/opponents.md#scoring."""
    random_opening: Annotated[int, whole(100_000, least=0)] = 0
    """Against `eval.opponent`, everyone moves at random for the first so many steps of each game. Without
    that, two greedy players may play the same game every time."""
    threads: Annotated[int, whole(1024)] | None = None
    """In place of `actors.threads`, for evaluations. Give 1 if the simulator of `eval.env` does not wait, or
    is not safe in threads."""
    env: EvalEnvSettings = EvalEnvSettings()


class AgentSettings(Section):
    """The `agents` section."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    policies: dict[str, Annotated[str, Field(min_length=1)]] = {}
    """Which policy each agent of a game follows, as `pattern: policy name`. By default, agents with equal
    spaces share one policy. See docs/multi-agent.md#policies."""
    cooperative: bool = False
    """The agents that learn share one aim: the mean of their rewards. They train with a mixer or a central
    critic, and each still acts on its own observation. See docs/teams.md."""
    fixed: dict[str, _Opponent] = {}
    """Seats that do not learn, as `pattern: opponent`. An opponent is `random`, a run or checkpoint, or
    `module:function`. See docs/opponents.md#fixed-seats."""
    teams: tuple[str | tuple[str, ...], ...] = ()
    """The agents that win together. Each team is a pattern, or a list of them. By default, names that differ
    only in a last number are a team, unless that makes one team of all. See docs/opponents.md#teams."""
    past: Fraction = 0.0
    """The share of games that one team plays against a past version. See docs/opponents.md#past-versions."""
    past_every: Annotated[int, whole(NEVER)] = 10_000
    """Environment steps between two past versions."""
    past_versions: Annotated[int, whole(1000)] = 16
    """The most past versions that are kept. Together they may take 256 MiB."""


def _merged(under: Any, over: Any) -> Any:
    """Mappings are merged at every depth."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}
