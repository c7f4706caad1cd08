"""An environment's agents, and the policy that each one follows, as plain data."""

from collections.abc import Callable
from functools import cached_property

from pydantic import BaseModel, ConfigDict

from replay_service.data.spec import Spec

# The names of the policy and of the agent in a single-agent run.
DEFAULT_POLICY = "default"
DEFAULT_AGENT = "agent"


class Roster(BaseModel):
    """A Gymnasium environment has a roster too, of one agent.

    Attributes:
        specs: each policy's spaces.
        agents: each policy's agents, as far as they are known at the start.
        patterns: `agents.policies`, for agents that only turn up later.
        fixed: the spaces of each agent of `agents.fixed`. Those follow no policy, and are not among `agents`.
    """

    model_config = ConfigDict(frozen=True)

    specs: dict[str, Spec]
    agents: dict[str, tuple[str, ...]] = {DEFAULT_POLICY: (DEFAULT_AGENT,)}
    patterns: dict[str, str] = {}
    turn_based: bool = False
    fixed: dict[str, Spec] = {}

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for names in self.agents.values() for name in names)

    @property
    def seats(self) -> dict[str, Spec]:
        """The spaces of every known agent, fixed or not."""
        return {
            name: self.specs[policy] for policy, names in self.agents.items() for name in names
        } | self.fixed

    @property
    def costs(self) -> tuple[str, ...]:
        return next(iter(self.specs.values())).costs

    @property
    def is_game(self) -> bool:
        return self.names != (DEFAULT_AGENT,) or bool(self.patterns or self.fixed)

    @property
    def acting_at_once(self) -> dict[str, int]:
        """By policy, the most of its known agents that act in one environment step."""
        return {policy: 1 if self.turn_based else len(names) for policy, names in self.agents.items()}

    def with_inputs(
        self, views: dict[str, int | str], connectors: tuple[str, ...], guards_mask: bool = False
    ) -> "Roster":
        return self.with_specs(
            lambda spec: spec.changed(views=views, connectors=connectors, guards_mask=guards_mask)
        )

    def with_specs(self, change: Callable[[Spec], Spec]) -> "Roster":
        return self.model_copy(update={"specs": {name: change(spec) for name, spec in self.specs.items()}})
