"""Builds environments from the `env` section."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from actors.collector import Collector
from actors.evaluator import GREEDY
from actors.policy import Policy
from actors.settings import EnvSettings
from actors.spaces import one_number
from actors.stepper import Stepper
from actors.vector_stepper import VectorStepper
from replay_service.roster import Roster
from replay_service.settings import ConfigError, import_named


class EnvFactory:
    """Resolves names once, where the run starts, so that `gym.register` there reaches workers."""

    def __init__(self, settings: EnvSettings) -> None:
        self.id = settings.id
        self._source = _find(settings.id)
        self._kwargs = settings.kwargs
        self._wrappers = []
        for entry in settings.wrappers:
            for path, kwargs in ({entry: {}} if isinstance(entry, str) else entry).items():
                if not callable(wrapper := import_named(path, "env.wrappers")):
                    raise ConfigError(f"env.wrappers: {path} is not a wrapper; name one as module:Class")
                self._wrappers.append(partial(wrapper, **kwargs))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Import `module:Id` in each process too: the environment may make others that it registers."""
        vars(self).update(state)
        if module := self.id.rpartition(":")[0]:
            importlib.import_module(module)

    def stepper(self, count: int, roster: Roster | Mapping[str, str], **extra: Any) -> Stepper:
        """`count` environments: the native vector environment, if there is one and it can serve.

        Args:
            roster: or, to find it, the patterns of `agents.policies`.
            extra: more arguments for each environment.
        """
        source = self._source
        is_plain = not (self._wrappers or extra)
        if (
            isinstance(source, EnvSpec)
            and source.vector_entry_point
            and is_plain
            and not source.additional_wrappers
        ):
            return VectorStepper(gym.make_vec(source, count, **self._kwargs))
        envs = [self._single(extra) for _ in range(count)]
        if isinstance(envs[0], gym.Env):
            makers = [partial(gym.wrappers.TransformReward, env, one_number) for env in envs]
            return VectorStepper(SyncVectorEnv(makers, copy=False))
        return stepper_for(envs, roster)

    @contextmanager
    def trial(self, roster: Roster | Mapping[str, str]) -> Iterator[Stepper]:
        """One environment, whose faults are named before any process starts."""
        try:
            with closing(self.stepper(1, roster)) as stepper:
                stepper.reset(0)
                yield stepper
        except ConfigError:
            raise
        except gym.error.DependencyNotInstalled as error:
            raise ConfigError(f"env.id: {self.id} needs a package that is missing. {error}") from error
        except Exception as error:
            raise ConfigError(
                f"env.id: {self.id} failed on its first step or before: {type(error).__name__}: {error}"
            ) from error

    def _single(self, extra: dict[str, Any]) -> Any:
        source, kwargs = self._source, self._kwargs | extra
        env = gym.make(source, **kwargs) if isinstance(source, EnvSpec) else source(**kwargs)
        for wrapper in self._wrappers:
            env = wrapper(env)
        if not (isinstance(env, gym.Env) or hasattr(type(env), "num_agents")):
            raise TypeError(f"got a {type(env).__name__}, not a gymnasium.Env or a PettingZoo environment")
        return env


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


def _find(env_id: str) -> EnvSpec | Callable[..., Any]:
    """A Gymnasium id, `module:Id` (importing registers it) or `module:callable`."""
    module_name, _, name = env_id.rpartition(":")
    if module_name:
        import_named(f"{module_name}:", "env.id")
        maker = getattr(importlib.import_module(module_name), name, None)
        if callable(maker) and name not in gym.registry:
            return maker
    try:
        return gym.spec(name)
    except gym.error.Error as error:
        versions = [known for known, spec in gym.registry.items() if spec.name == name]
        near = f" Did you mean {versions[-1]}?" if versions else ""
        raise ConfigError(f"env.id: {error}{near}") from None
