"""The players of `eval.baselines`: chance, or a user's function, in the seats of the learners."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from actors.agent import ActingPolicy, Agent, Decision
from actors.envs.reading.spaces import random_action
from actors.envs.stepping.own_globals import OwnGlobals
from actors.envs.stepping.stepper import Stepper
from actors.function_policy import FunctionPolicy
from actors.opponents.players import FunctionPlayer
from actors.rollout import Rollout
from apex_plumbing.objects import import_named
from apex_plumbing.sections import ConfigError
from replay_service.data.roster import Roster
from replay_service.data.spec import Columns, Spec, select


def baseline_rollout(name: str, stepper: Stepper, roster: Roster) -> Rollout:
    """A baseline gets no views, and its actions pass no connectors."""
    specs = roster.with_inputs({}, ()).with_specs(Spec.for_acting).specs
    policies = {policy: FunctionPolicy(None, spec) for policy, spec in specs.items()}
    return Rollout(stepper, policies, make_agent=partial(_BaselineAgent, name, _function(name)))


def _function(name: str) -> Callable[[Any], Any] | None:
    if name == "random":
        return None
    function: Callable[[Any], Any] = OwnGlobals(0).run(import_named, name, "eval.baselines")
    if not callable(function):
        raise ConfigError(f"eval.baselines: {name} is not a function")
    return function


class _BaselineAgent(Agent):
    """Its function has global generators of its own, so that drawing from them changes no episode."""

    def __init__(
        self,
        name: str,
        function: Callable[[Any], Any] | None,
        policy: ActingPolicy,
        seed: Sequence[int] | None,
    ) -> None:
        super().__init__(policy, seed)
        self._player = function and FunctionPlayer(f"eval.baselines: {name}", function, self.spec)
        self._globals = OwnGlobals(int(self._rng.integers(2**31)))

    def decide_in_lanes(self, rows: Columns, explore: bool, epsilon: float | np.ndarray) -> Decision:
        action = random_action(self.spec, rows, self._rng)
        if self._player:
            # An environment may ask for an action after its episode's end, and ignore it.
            going_on = np.flatnonzero(~(rows["terminated"] | rows["truncated"]))
            with self._globals.in_use():
                for row in going_on:
                    action[row] = self._globals.run(self._player.move, select(rows, row))
        return Decision(action, self.spec.nest_action(action), np.zeros((len(action), 0)), {})
