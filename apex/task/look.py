"""Builds a run's environment and opens its dataset, once for all who ask about them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from actors.envs.games.agent_names import pattern_for
from actors.envs.making.factory import EnvFactory
from actors.outside.spaces import spec_of
from actors.settings import EnvSettings
from apex.config.schema import Config
from apex.datasets.dataset import Dataset
from apex.datasets.places import from_anywhere
from apex.trial import Trial, blaming, built
from replay_service.data.spec import Spec


def env_factory(config: Config, env: EnvSettings, threads: int) -> EnvFactory:
    return EnvFactory(env, config.info_keys, threads, config.cost_keys, config.agents.cooperative)


class Look:
    """A first look at a run's task: one instance of its environment, and its dataset.

    Deciding a config and checking it both need these, and share a `Look` so that each is built only once.
    Nothing is built before it is asked for. The environment stays open until another one is asked for.
    """

    def __init__(self) -> None:
        self._datasets: dict[str, Dataset] = {}
        self._open: tuple[Any, EnvFactory, Trial] | None = None  # With the settings that it was built from.
        self._closing = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._open = None
        self._closing.close()

    def dataset(self, path: str) -> Dataset:
        if (place := from_anywhere(path)) not in self._datasets:
            self._datasets[place] = Dataset(path)
        return self._datasets[place]

    def specs(self, config: Config) -> list[Spec]:
        """The spaces of the agents that learn. An offline run has those of its dataset."""
        if config.outside.address is not None and config.env.id is None:
            return [spec_of(config.outside, config.env)]
        if config.data.path is not None and config.is_offline:
            spec = self.dataset(config.data.path).spec(config.env)
            return [spec.with_mask(spec.mask, joint=True)]
        with self.environment(config, config.env, config.actors.threads) as (_, trial):
            seats = trial.stepper.roster.seats
        learning = [spec for seat, spec in seats.items() if pattern_for(seat, config.agents.fixed) is None]
        return learning or list(seats.values())

    @contextmanager
    def environment(
        self, config: Config, env: EnvSettings, threads: int
    ) -> Iterator[tuple[EnvFactory, Trial]]:
        """One instance, and its factory. What goes wrong in the block is blamed on the environment."""
        settings = (
            env,
            threads,
            config.info_keys,
            config.cost_keys,
            config.agents.cooperative,
            config.agents.policies,
        )
        if self._open is None or self._open[0] != settings:
            self.close()
            envs = env_factory(config, env, threads)
            with blaming(envs, config.faults):
                trial = self._closing.enter_context(built(envs, config.agents.policies, config.faults))
            self._open = settings, envs, trial
        _, envs, trial = self._open
        with blaming(envs, config.faults):
            try:
                yield envs, trial
            except BaseException:
                self.close()  # Finding the cause builds another instance.
                raise
