"""Builds environments from the `env` section."""

import importlib
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from actors.atari import is_atari, make_atari
from actors.catalogue import find
from actors.collector import Collector
from actors.diagnosis import OLD_API, diagnose
from actors.evaluator import GREEDY
from actors.policy import Policy
from actors.settings import EnvSettings
from actors.spaces import describe, one_number
from actors.stepper import Stepper
from actors.vector_stepper import VectorStepper
from replay_service.roster import Roster
from replay_service.settings import ConfigError, import_named


class EnvFactory:
    """Resolves names once, where the run starts, so that `gym.register` there reaches workers."""

    def __init__(self, settings: EnvSettings) -> None:
        self.id = settings.id
        self._source = find(settings.id)
        self._kwargs = settings.kwargs
        self.is_atari = isinstance(self._source, EnvSpec) and is_atari(self._source)
        if self.is_atari and settings.wrappers:
            raise ConfigError(
                f"env.wrappers cannot apply to {self.id}, which runs and is preprocessed in ale-py's vector "
                "environment. Set env.kwargs, or name a function that builds the wrapped game as env.id"
            )
        self._wrappers = []
        for entry in settings.wrappers:
            for path, kwargs in ({entry: {}} if isinstance(entry, str) else entry).items():
                if not callable(wrapper := import_named(path, "env.wrappers")):
                    raise ConfigError(f"env.wrappers: {path} is not a wrapper; name one as module:Class")
                self._wrappers.append((wrapper, kwargs))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Import `module:Id` in each process too: the environment may make others that it registers."""
        vars(self).update(state)
        if module := self.id.rpartition(":")[0]:
            importlib.import_module(module)

    def stepper(
        self, count: int, roster: Roster | Mapping[str, str], resets_at_once: bool = False, **extra: Any
    ) -> Stepper:
        """`count` environments: the native vector environment, if there is one and it can serve.

        Args:
            roster: or, to find it, the patterns of `agents.policies`.
            extra: more arguments for each environment.
        """
        source = self._source
        if isinstance(source, EnvSpec) and source.vector_entry_point and not self._wrappers:
            if self.is_atari:
                return VectorStepper(make_atari(source, count, self._kwargs, filmed=bool(extra)))
            if not (extra or source.additional_wrappers):
                return VectorStepper(gym.make_vec(source, count, **deepcopy(self._kwargs)))
        envs = [self._single(extra) for _ in range(count)]
        if isinstance(envs[0], gym.Env):
            makers = [partial(_Conformed, env, index) for index, env in enumerate(envs)]
            return VectorStepper(SyncVectorEnv(makers, copy=False))
        return stepper_for(envs, roster)

    def diagnose(self) -> str | None:
        """After a failure: how a Gymnasium environment breaks its interface, if it does."""
        with suppress(Exception), closing(self._single({})) as env:
            return diagnose(env) if isinstance(env, gym.Env) else None
        return None

    def _single(self, extra: dict[str, Any]) -> Any:
        source, kwargs = self._source, deepcopy(self._kwargs) | extra  # A constructor may change its own.
        env = gym.make(source, **kwargs) if isinstance(source, EnvSpec) else source(**kwargs)
        if not _is_env(env) and hasattr(env, "step"):
            raise ConfigError(f"env.id: {self.id} {OLD_API}")
        for wrapper, arguments in self._wrappers:
            env = wrapper(env, **deepcopy(arguments))
        if not _is_env(env):
            raise TypeError(f"got a {type(env).__name__}, not a gymnasium.Env or a PettingZoo environment")
        return env


class _Conformed(gym.Wrapper[Any, Any, Any, Any]):
    """Gives values as a vector environment needs them, or says where one cannot be.

    Infos are dropped, since merging them costs more than a step.
    """

    def __init__(self, env: gym.Env[Any, Any], index: int) -> None:
        super().__init__(env)
        self._spaces = describe(env.observation_space, env.action_space)
        self._index, self._steps = index, 0

    def reset(self, **kwargs: Any) -> Any:
        self._steps = 0
        obs, _ = self.env.reset(**kwargs)
        return self._conformed(obs, 0)[0], {}

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, _ = self.env.step(action)
        self._steps += 1
        return *self._conformed(obs, reward), bool(terminated), bool(truncated), {}

    def _conformed(self, obs: Any, reward: Any) -> tuple[Any, float]:
        try:
            return self._spaces.conformed(obs), one_number(reward)
        except ValueError as error:
            where = f"environment {self._index} at step {self._steps} of its episode"
            raise ValueError(f"{error} in {where}") from None


def _is_env(env: Any) -> bool:
    if isinstance(env, VectorEnv):
        raise ConfigError("env.id: name one environment, not a vector of them; actors.envs sets their number")
    return isinstance(env, gym.Env) or hasattr(type(env), "num_agents")


def stepper_for(envs: Any, roster: Roster | Mapping[str, str]) -> Stepper:
    """For a Gymnasium vector environment, or for one or more PettingZoo environments."""
    if isinstance(envs, VectorEnv):
        return VectorStepper(envs)
    from actors.casting import cast  # Only now, since importing PettingZoo sets environment variables.
    from actors.game_stepper import GameStepper
    from actors.games import as_game

    given = envs if isinstance(envs, Sequence) else [envs]
    games = [game for game in map(as_game, given) if game is not None]
    if not given or len(games) < len(given):
        raise TypeError(
            "expected a vector environment, as gymnasium.make_vec(...) gives, or PettingZoo environments, "
            f"not {envs!r:.80}"
        )
    return GameStepper(games, roster if isinstance(roster, Roster) else cast(games[0], roster))


def try_a_step(stepper: Stepper, policies: Mapping[str, Policy]) -> None:
    """Take one step as a worker would, through the views and the connectors."""
    collector = Collector(stepper, policies)
    collector.reset(0)
    collector.steps(1, dict.fromkeys(policies, GREEDY))
