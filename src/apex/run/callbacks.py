"""Calls the user's functions after each report, and gives them the run."""

import copy
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from actors.agent import Agent
from actors.env_calls import EnvCall, EnvCalls
from apex.alarm import alarm
from apex.checkpoint.agents import choose_policy
from apex.outcome import RunError
from apex.plan.plan import Plan
from replay_service.messages import Weights


class Run:
    """A live run, as a callback gets it.

    Attributes:
        report: the report that has just been made, as a line of metrics.jsonl holds it.
        evaluation: None, or in one report after each evaluation, its result as `apex.evaluate` gives it.
    """

    def __init__(self, plan: Plan, env_calls: EnvCalls, weights: Callable[[], Mapping[str, Weights]]) -> None:
        self._plan = plan
        self._env_calls = env_calls
        self._weights = weights
        self.report: dict[str, float] = {}
        self.evaluation: dict[str, Any] | None = None
        self.stop_reason: str | None = None

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Have every training environment call its `method`, before it takes further steps.

        Environments that are built later get the call too. It returns at once, and gives no result.
        """
        if not isinstance(method, str):
            raise TypeError(f"call_envs takes the name of a method, and not {method!r:.80}")
        if not self._plan.flow.collects:
            raise ValueError("an offline run has no training environments to call")
        self._env_calls.add(copy.deepcopy(EnvCall(method, args, kwargs)))

    def agent(self, policy: str | None = None, *, seed: int | None = None) -> Agent:
        """An agent with a copy of the newest weights. The arguments are those of `apex.load_agent`."""
        name = choose_policy(self._plan.roster, policy)
        network = self._plan.policies()[name]
        network.load(self._weights()[name])
        return Agent(network, seed)

    def stop(self, reason: str = "a callback") -> None:
        """Finish the run as any stop does. Its summary gets the `reason`."""
        self.stop_reason = self.stop_reason or str(reason) or "a callback"


def call_all(
    callbacks: Sequence[Callable[[Run], object]],
    run: Run,
    report: dict[str, float],
    evaluation: dict[str, Any] | None,
    seconds: float,
) -> None:
    """Each has `seconds`, and its own copy of the news."""
    for callback in callbacks:
        run.report = dict(report)
        run.evaluation = copy.deepcopy(evaluation)
        try:
            with alarm(seconds):
                callback(run)
        except (Exception, SystemExit) as error:
            own_frames = error.__traceback__.tb_next if error.__traceback__ else None
            trace = "".join(traceback.format_exception(type(error), error, own_frames)).strip()
            name = getattr(callback, "__name__", type(callback).__name__)
            raise RunError(f"the callback {name} failed:\n{trace}") from error
