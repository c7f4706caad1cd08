"""Builds vector environments from the `env` section."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from actors.collector import Collector
from actors.policy import Policy
from actors.settings import EnvSettings
from actors.stepper import Stepper
from replay_service.settings import ConfigError, import_named
from replay_service.spec import Spec

Envs = VectorEnv[Any, Any, Any]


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

    def vector(self, count: int) -> Envs:
        """`count` environments: the native vector environment, if there is one and it can serve."""
        source = self._source
        if (
            isinstance(source, EnvSpec)
            and source.vector_entry_point
            and not (self._wrappers or source.additional_wrappers)
        ):
            return gym.make_vec(source, count, **self._kwargs)
        return SyncVectorEnv([self.single] * count, copy=False)

    def single(self, **extra: Any) -> gym.Env[Any, Any]:
        kwargs = self._kwargs | extra
        env = (
            gym.make(self._source, **kwargs) if isinstance(self._source, EnvSpec) else self._source(**kwargs)
        )
        for wrapper in self._wrappers:
            env = wrapper(env)
        if not isinstance(env, gym.Env):
            raise TypeError(f"got a {type(env).__name__}, not a gymnasium.Env")
        return gym.wrappers.TransformReward(env, _one_number)

    def rendering(self) -> gym.Env[Any, Any]:
        """One environment that draws its frames into arrays."""
        try:
            return self.single(render_mode="rgb_array")
        except TypeError as error:
            raise ConfigError(
                f"{self.id} takes no render_mode='rgb_array', so it cannot be filmed: {error}"
            ) from None

    def check(self) -> Spec:
        """Build and reset one environment, so that a fault is named before any process starts."""
        with self._trial() as envs:
            stepper = Stepper(envs)
            stepper.reset(0)
            return stepper.spec

    def check_agent(self, policy: Policy) -> None:
        """Take one step as a worker would, through the views and the connectors."""
        with self._trial() as envs:
            collector = Collector(envs, policy)
            collector.reset(0)
            collector.steps(1, (False, 0.0))

    @contextmanager
    def _trial(self) -> Iterator[Envs]:
        try:
            with closing(self.vector(1)) as envs:
                yield envs
        except ConfigError:
            raise
        except gym.error.DependencyNotInstalled as error:
            raise ConfigError(f"env.id: {self.id} needs a package that is missing. {error}") from error
        except Exception as error:
            raise ConfigError(
                f"env.id: {self.id} failed on its first step or before: {type(error).__name__}: {error}"
            ) from error


def _one_number(reward: Any) -> Any:
    if isinstance(reward, np.ndarray | list):
        if np.size(reward) != 1:
            raise ValueError(f"a reward is one number, and the environment gave {reward!r}")
        return np.ravel(reward)[0]
    return reward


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
