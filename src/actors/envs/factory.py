"""Builds environments from the `env` section."""

import importlib
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from actors.envs.atari import is_atari, make_atari
from actors.envs.diagnosis import OLD_API, diagnose
from actors.envs.env_list import EnvList
from actors.envs.registry import find
from actors.envs.stepper import Stepper
from actors.envs.vector_stepper import VectorStepper
from actors.settings import EnvSettings
from apex_plumbing.sections import ConfigError, import_named
from replay_service.data.roster import Roster


class EnvFactory:
    """Resolves names once, where the run starts, so that `gym.register` there reaches workers.

    Args:
        info_keys: what its steppers read from each episode's last `info`, beside its success.
    """

    def __init__(self, settings: EnvSettings, info_keys: Sequence[str] = ()) -> None:
        self.id = settings.id
        self._info_keys = tuple(info_keys)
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
            resets_at_once: no call is spent on a reset, so each makes exactly `count` steps.
            extra: more arguments for each environment.
        """
        return stepper_for(self._make(count, resets_at_once, extra), roster, self._info_keys, self.id)

    def _make(self, count: int, resets_at_once: bool, extra: dict[str, Any]) -> Any:
        source = self._source
        mode = AutoresetMode.SAME_STEP if resets_at_once else AutoresetMode.NEXT_STEP
        if isinstance(source, EnvSpec) and source.vector_entry_point and not self._wrappers:
            if self.is_atari:
                kwargs = {"autoreset_mode": mode} | self._kwargs
                return make_atari(source, count, kwargs, filmed=bool(extra), reads_info=bool(self._info_keys))
            if not (extra or resets_at_once or source.additional_wrappers):
                return gym.make_vec(source, count, **deepcopy(self._kwargs))
        envs = [self._single(extra) for _ in range(count)]
        return EnvList(envs, mode, self._info_keys) if isinstance(envs[0], gym.Env) else envs

    def diagnose(self) -> str | None:
        """After a failure: how a Gymnasium environment breaks its interface, if it does."""
        with suppress(Exception), closing(self._single({})) as env:
            return diagnose(env) if isinstance(env, gym.Env) else None
        return None

    def _single(self, extra: dict[str, Any]) -> Any:
        source = self._source
        kwargs = deepcopy(self._kwargs) | extra  # A constructor may change its own.
        env = gym.make(source, **kwargs) if isinstance(source, EnvSpec) else source(**kwargs)
        if not _is_env(env) and hasattr(env, "step"):
            raise ConfigError(f"env.id: {self.id} {OLD_API}")
        for wrapper, arguments in self._wrappers:
            env = wrapper(env, **deepcopy(arguments))
        if not _is_env(env):
            raise TypeError(f"got a {type(env).__name__}, not a gymnasium.Env or a PettingZoo environment")
        return env


def _is_env(env: Any) -> bool:
    if isinstance(env, VectorEnv):
        raise ConfigError("env.id: name one environment, not a vector of them; actors.envs sets their number")
    return isinstance(env, gym.Env) or hasattr(type(env), "num_agents")


def stepper_for(
    envs: Any, roster: Roster | Mapping[str, str], info_keys: Sequence[str] = (), name: str = ""
) -> Stepper:
    """For a Gymnasium vector environment, or for one or more PettingZoo environments."""
    if isinstance(envs, VectorEnv):
        return VectorStepper(envs, info_keys, name)
    from actors.envs.game_stepper import GameStepper
    from actors.envs.games import as_game
    from actors.envs.policy_mapping import (
        map_policies,  # Only now, since importing PettingZoo sets environment variables.
    )

    given = envs if isinstance(envs, Sequence) else [envs]
    games = [game for game in map(as_game, given) if game is not None]
    if not given or len(games) < len(given):
        raise TypeError(
            "expected a vector environment, as gymnasium.make_vec(...) gives, or PettingZoo environments, "
            f"not {envs!r:.80}"
        )
    known = roster if isinstance(roster, Roster) else map_policies(games[0], roster)
    return GameStepper(games, known, info_keys, name)
