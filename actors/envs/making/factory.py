"""Builds environments from the `env` section."""

import importlib
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from copy import copy, deepcopy
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from actors.envs.making import envpool_envs
from actors.envs.making.atari import is_atari, make_atari, refuse_episodes_by_life
from actors.envs.making.batched_simulators import BatchedSimulator, is_batched
from actors.envs.making.diagnosis import OLD_API, diagnose
from actors.envs.making.gymnax_envs import JaxEnv, as_jax_env
from actors.envs.making.registry import find
from actors.envs.reading.spaces import LeafRules
from actors.envs.stepping.autoreset import declared_mode
from actors.envs.stepping.contained_stepper import ContainedStepper
from actors.envs.stepping.env_list import EnvList
from actors.envs.stepping.own_globals import OwnGlobals, return_to, undo_imports, working_folder
from actors.envs.stepping.seats import Matchmaker
from actors.envs.stepping.stepper import Reading, Stepper
from actors.envs.stepping.threads import Threading
from actors.envs.stepping.vector_stepper import VectorStepper
from actors.settings import EnvSettings
from apex_plumbing.objects import import_named, restored, stands_for_object
from apex_plumbing.secret_arguments import secrets_in
from apex_plumbing.sections import ConfigError
from replay_service.data.roster import Roster

# JAX would take three quarters of a GPU's memory in each process that builds an environment, and the learner
# and every worker need some. It reads this once, at its first array, which an import may make.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

_AS_GIVEN = Reading()
_ONE_INSTANCE = (
    "One instance was built, and a later one failed. If a process can hold only one, set actors.envs=1"
)
_STEPS_ITSELF = (
    "actors.threads cannot apply to {}, which is a vector environment and steps its parts itself. "
    "Name a single environment as env.id; or, if only evaluations use this one, set eval.threads=1"
)


class EnvFactory:
    """Resolves names once, where the run starts, so that `gym.register` there reaches workers.

    Args:
        info_keys: what its steppers read from each episode's last `info`, beside its success.
        threads: `actors.threads`, or `eval.threads`.
        cost_keys: those of `constraints`.
        cooperative: `agents.cooperative`.

    Attributes:
        one_per_process: a process can hold only one instance, so each stepper closes the others' first.
        fixed_count: the size of a vector environment that cannot be given one, once it has been built.
    """

    def __init__(
        self,
        settings: EnvSettings,
        info_keys: Sequence[str] = (),
        threads: int = 1,
        cost_keys: Sequence[str] = (),
        cooperative: bool = False,
    ) -> None:
        if settings.id is None:
            raise ConfigError(
                "env.id is missing: the run learnt from a dataset or from outside, so name an environment"
            )
        self.id = settings.id
        # The secrets are pickled with the factory, so that each process can keep them out of its errors.
        self._secrets = secrets_in([settings.kwargs, settings.wrappers])
        self.one_per_process = False
        self._threads = threads
        self.fixed_count: int | None = None
        self._matchmaker: Callable[[], Matchmaker] | None = None
        self._reading = Reading(
            settings.id,
            tuple(info_keys),
            settings.leave_out,
            settings.action_masks,
            settings.true_scores,
            leaves=LeafRules.of(settings),
            cost_keys=tuple(cost_keys),
            cooperative=cooperative,
        )
        imports = OwnGlobals(0)
        self._source = imports.run(find, settings.id)
        self._kwargs = _arguments(settings.kwargs, "env.kwargs.{}")
        self.is_atari = isinstance(self._source, EnvSpec) and is_atari(self._source)
        is_only_a_vector = isinstance(self._source, EnvSpec) and not self._source.entry_point
        self._steps_itself = self.is_atari or is_only_a_vector
        if self.is_atari and settings.wrappers:
            raise ConfigError(
                f"env.wrappers cannot apply to {self.id}, which runs and is preprocessed in ale-py's vector "
                "environment. Set env.kwargs, or name a function that builds the wrapped game as env.id"
            )
        if self.is_atari and threads > 1:
            raise ConfigError(
                f"actors.threads cannot apply to {self.id}, which runs in ale-py's vector environment. "
                "That has threads of its own: set env.kwargs.num_threads"
            )
        if self.id.startswith(envpool_envs.PREFIX):
            envpool_envs.check_settings(
                self.id.removeprefix(envpool_envs.PREFIX), self._kwargs, settings.true_scores
            )
            if threads > 1:
                raise ConfigError(
                    "EnvPool has threads of its own, so set env.kwargs.num_threads, and not actors.threads"
                )
        if self.is_atari and settings.true_scores:
            refuse_episodes_by_life(settings.kwargs)
        self._wrappers = []
        for entry in settings.wrappers:
            for path, kwargs in ({entry: {}} if isinstance(entry, str) else entry).items():
                if not callable(wrapper := imports.run(import_named, path, "env.wrappers")):
                    raise ConfigError(f"env.wrappers: {path} is not a wrapper; name one as module:Class")
                self._wrappers.append((wrapper, _arguments(kwargs, "env.wrappers")))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Import `module:Id` in each process too: the environment may make others that it registers."""
        vars(self).update(state)
        if not stands_for_object(self.id) and (module := self.id.rpartition(":")[0]):
            importlib.import_module(module)
        undo_imports()

    @property
    def can_use_threads(self) -> bool:
        """Whether `actors.threads` can apply, as far as the environments built so far show."""
        return not (self._steps_itself or self.one_per_process)

    @property
    def _has_vector_form(self) -> bool:
        source = self._source
        if not isinstance(source, EnvSpec) or self.is_atari:
            return False
        return bool(source.vector_entry_point) and not (self._wrappers or source.additional_wrappers)

    def with_matchmaker(self, matchmaker: Callable[[], Matchmaker]) -> "EnvFactory":
        """The same games with opponents. Each stepper makes a matchmaker of its own."""
        seated = copy(self)
        seated._matchmaker = matchmaker
        return seated

    def stepper(
        self,
        count: int,
        roster: Roster | Mapping[str, str],
        resets_at_once: bool = False,
        seed: int = 0,
        may_lag: float | None = None,
        apart: bool = False,
        **extra: Any,
    ) -> Stepper:
        """`count` environments: the native vector environment, if there is one and it can serve.

        Args:
            roster: the run's roster; or the patterns of `agents.policies`, and the stepper then finds it.
            resets_at_once: no call is spent on a reset, so each makes exactly `count` steps.
            seed: seeds the global generators, which a constructor may draw from.
            may_lag: the seconds that a step may take in a thread while the other environments go on.
                Without it, they keep in lockstep. With it, the process must hold no other stepper.
            apart: each environment has a generator of its own, if they can be built singly. The parts of
                a native vector environment may share one.
            extra: more arguments for each environment.
        """
        count = 1 if self.one_per_process else count
        matchmaker = self._matchmaker() if self._matchmaker else None
        threading = Threading(self._threads)
        if may_lag is not None and self._threads > 1:
            threading = Threading(self._threads, in_lockstep=False, deadline=may_lag)
        builds = [partial(self._build, count, roster, resets_at_once, matchmaker, threading, extra, False)]
        if self._has_vector_form and not (extra or resets_at_once or threading.count > 1):
            native = partial(self._build, count, roster, resets_at_once, matchmaker, threading, extra, True)
            if self._steps_itself:
                builds = [native]
            elif not apart:
                builds = [native, *builds]
        return ContainedStepper(builds, seed, self.one_per_process, runs_on=not threading.in_lockstep)

    def diagnose(self) -> str | None:
        """After a failure: how a Gymnasium environment breaks its interface, if it does."""
        return OwnGlobals(0).run(self._diagnose)

    def _build(
        self,
        count: int,
        roster: Roster | Mapping[str, str],
        resets_at_once: bool,
        matchmaker: Matchmaker | None,
        threading: Threading,
        extra: dict[str, Any],
        in_vector_form: bool,
    ) -> Stepper:
        with ExitStack() as on_failure:
            if in_vector_form:
                assert isinstance(self._source, EnvSpec)
                envs = gym.make_vec(self._source, count, **_copied(self._kwargs))
                on_failure.callback(_close, envs)
            else:
                envs = self._make(count, resets_at_once, threading, extra, on_failure)
            if isinstance(envs, JaxEnv):
                from actors.envs.stepping.jax_stepper import JaxStepper  # Only such a run loads JAX here.

                return JaxStepper(*envs, envs.spaces(), count, self._reading)
            stepper = stepper_for(envs, roster, self._reading, matchmaker, threading.count)
            on_failure.pop_all()
        if isinstance(stepper, VectorStepper) and declared_mode(envs) is None:
            self._reading = self._reading._replace(autoreset_mode=stepper.mode)
        return stepper

    def _make(
        self,
        count: int,
        resets_at_once: bool,
        threading: Threading,
        extra: dict[str, Any],
        on_failure: ExitStack,
    ) -> Any:
        source = self._source
        mode = AutoresetMode.SAME_STEP if resets_at_once else AutoresetMode.NEXT_STEP
        if isinstance(source, EnvSpec) and source.vector_entry_point and not self._wrappers:
            if self.is_atari:
                kwargs = {"autoreset_mode": mode} | self._kwargs
                return make_atari(
                    source,
                    count,
                    kwargs,
                    filmed=bool(extra),
                    reads_info=bool(self._reading.info_keys or self._reading.cost_keys),
                )
            if threading.count > 1 and self._steps_itself:
                raise ConfigError(_STEPS_ITSELF.format(self.id))
        is_sized = "num_envs" not in self._kwargs and _takes_num_envs(source)
        folder = working_folder()
        envs = list[Any]()
        while len(envs) < count:
            return_to(folder)  # A constructor may enter a folder by a relative path.
            try:
                env = self._single(extra | {"num_envs": count} if is_sized else extra)
            except Exception as error:
                if envs:
                    error.add_note(_ONE_INSTANCE)
                raise
            on_failure.callback(_close, env)
            if isinstance(env, VectorEnv | JaxEnv):
                self._steps_itself = True
                if threading.count > 1:
                    raise ConfigError(_STEPS_ITSELF.format(self.id))
            if isinstance(env, JaxEnv):
                return env
            if isinstance(env, VectorEnv):
                self.fixed_count = None if is_sized and env.num_envs == count else env.num_envs
                return env
            if is_sized:  # The function made a single environment, so its `num_envs` means something else.
                is_sized = False
                _close(env)
                continue
            envs.append(env)
        return EnvList(envs, mode, self._reading, threading) if isinstance(envs[0], gym.Env) else envs

    def _diagnose(self) -> str | None:
        with suppress(Exception), closing(self._single({})) as env:
            return diagnose(env, self._reading.leaves) if isinstance(env, gym.Env) else None
        return None

    def _single(self, extra: dict[str, Any]) -> Any:
        source = self._source
        kwargs = _copied(self._kwargs) | extra  # A constructor may change the arguments that it gets.
        env = gym.make(source, **kwargs) if isinstance(source, EnvSpec) else source(**kwargs)
        if jax_env := as_jax_env(env):
            for wrapper, arguments in self._wrappers:
                jax_env = jax_env._replace(env=wrapper(jax_env.env, **_copied(arguments)))
            return jax_env
        if is_batched(env):
            env = BatchedSimulator(env)
        if not _is_env(env) and hasattr(env, "step"):
            raise ConfigError(f"env.id: {self.id} {OLD_API}")
        for wrapper, arguments in self._wrappers:
            env = wrapper(env, **_copied(arguments))
        if not _is_env(env):
            raise TypeError(f"got a {type(env).__name__}, not a gymnasium.Env or a PettingZoo environment")
        return env


def _takes_num_envs(source: Any) -> bool:
    if isinstance(source, EnvSpec) or (isinstance(source, type) and issubclass(source, gym.Env)):
        return False
    with suppress(ValueError):  # Native code may have no signature.
        return "num_envs" in inspect.signature(source).parameters
    return False


def _close(env: Any) -> None:
    with suppress(Exception):  # The failure that led here says more.
        env.close()


def _copied(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Copy each argument deeply. One that cannot be copied, such as a connection, is shared."""
    copies = dict(arguments)
    for name, value in arguments.items():
        with suppress(TypeError):
            copies[name] = deepcopy(value)
    return copies


def _arguments(stored: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {name: restored(value, key.format(name)) for name, value in stored.items()}


def _is_env(env: Any) -> bool:
    return isinstance(env, gym.Env | VectorEnv) or hasattr(type(env), "num_agents")


def stepper_for(
    envs: Any,
    roster: Roster | Mapping[str, str],
    reading: Reading = _AS_GIVEN,
    matchmaker: Matchmaker | None = None,
    threads: int = 1,
) -> Stepper:
    """Make the stepper of a Gymnasium vector environment, or of one or more PettingZoo environments."""
    if isinstance(envs, VectorEnv):
        return VectorStepper(envs, reading, roster if isinstance(roster, Roster) else None)
    # Importing PettingZoo sets environment variables, so only games do it.
    from actors.envs.games.game_stepper import GameStepper
    from actors.envs.games.games import as_game
    from actors.envs.games.policy_mapping import map_policies
    from actors.envs.games.team_rows import with_team_leaves

    given = envs if isinstance(envs, Sequence) else [envs]
    games = [game for env in given if (game := as_game(env, reading)) is not None]
    if not given or len(games) < len(given):
        raise TypeError(
            "expected a vector environment, as gymnasium.make_vec(...) gives, or PettingZoo environments, "
            f"not {envs!r:.80}"
        )
    if not isinstance(roster, Roster):
        roster = map_policies(games[0], roster)
        roster = with_team_leaves(roster, games[0]) if reading.cooperative else roster
    return GameStepper(games, roster, reading, matchmaker, threads)
