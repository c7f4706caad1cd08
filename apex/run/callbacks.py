"""Calls the user's functions after each report, and gives them the run."""

import copy
import json
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from actors.agent import Agent
from actors.env_calls import EnvCall, EnvCalls
from apex.alarm import alarm
from apex.checkpoint.agents import choose_policy
from apex.checkpoint.callback_state import restored_calls, saved_calls, state_as_json
from apex.checkpoint.manifest import SavedCallbacks
from apex.config.schema import Config
from apex.outcome import RunError
from apex.plan.deadlines import Deadlines
from apex.run.snapshots import Snapshot
from apex.run.training import Broadcast
from apex.runtime.interface import Runtime
from apex.task.checks import callbacks_of
from apex_plumbing.links import Lost
from learner.policy import acting_policies
from learner.registry import find_algorithm
from replay_service.data.roster import Roster
from replay_service.messages import Weights


class Run:
    """A live run, as a callback gets it.

    Attributes:
        report: the report that has just been made, as a line of metrics.jsonl holds it.
        evaluation: None, or in one report after each evaluation, its result as `apex.evaluate` gives it.
        state: for the callbacks' own plain values. Checkpoints keep it, so it outlives a resume.
    """

    def __init__(self, config: Config, roster: Roster, env_calls: EnvCalls) -> None:
        self._config = config
        self._roster = roster
        self._env_calls = env_calls
        self._newest_weights: Callable[[], Mapping[str, Weights]] = dict
        self.report: dict[str, float] = {}
        self.evaluation: dict[str, Any] | None = None
        self.state: dict[str, Any] = {}
        self.stop_reason: str | None = None

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Have every training environment call its `method`, before it takes further steps.

        Environments that are built later get the call too. It returns at once, and gives no result.
        """
        if not isinstance(method, str):
            raise TypeError(f"call_envs takes the name of a method, and not {method!r:.80}")
        if self._config.is_offline:
            raise ValueError("an offline run has no training environments to call")
        self._env_calls.add(copy.deepcopy(EnvCall(method, args, kwargs)))

    def agent(self, policy: str | None = None, *, seed: int | None = None) -> Agent:
        """An agent with a copy of the newest weights. The arguments are those of `apex.load_agent`."""
        name = choose_policy(self._roster, policy)
        algo = self._config.algo
        network = acting_policies(find_algorithm(algo.name).Policy, self._roster, algo)[name]
        network.load(self._newest_weights()[name])
        return Agent(network, seed)

    def stop(self, reason: str = "a callback") -> None:
        """Finish the run as any stop does. Its summary gets the `reason`."""
        self.stop_reason = self.stop_reason or str(reason) or "a callback"


class Callbacks:
    """The user's functions, and all that they have asked for.

    Attributes:
        env_calls: their calls of the environments.
    """

    def __init__(self, config: Config, roster: Roster, deadlines: Deadlines, runtime: Runtime) -> None:
        self._functions = callbacks_of(config)
        self._deadlines = deadlines
        self._runtime = runtime
        self.env_calls = EnvCalls()
        self._run = Run(config, roster, self.env_calls)
        self._state = "{}"  # In JSON, as it was after the last callback that left it valid.

    @property
    def stop_reason(self) -> str | None:
        return self._run.stop_reason

    def state(self) -> SavedCallbacks:
        return SavedCallbacks(state=self._state, env_calls=saved_calls(self.env_calls.since(0)))

    def restore(self, saved: SavedCallbacks) -> None:
        self._state = saved.state
        self._run.state = json.loads(saved.state)
        for call in restored_calls(saved.env_calls):
            self.env_calls.add(call)

    def call(
        self,
        report: dict[str, float],
        evaluation: dict[str, Any] | None,
        broadcast: Broadcast | None,
        snapshot: Snapshot | None,
    ) -> None:
        """Each function gets its own copy of the news."""
        run = self._run
        run._newest_weights = partial(self._newest_weights, broadcast, snapshot)
        for function in self._functions:
            run.report = dict(report)
            run.evaluation = copy.deepcopy(evaluation)
            name = getattr(function, "__name__", type(function).__name__)
            try:
                with alarm(self._deadlines.callback):
                    function(run)
            except (Exception, SystemExit) as error:
                with suppress(ValueError):  # Its calls of the environments are saved, so its state must be.
                    self._state = state_as_json(run.state)
                own_frames = error.__traceback__.tb_next if error.__traceback__ else None
                trace = "".join(traceback.format_exception(type(error), error, own_frames)).strip()
                raise RunError(f"the callback {name} failed:\n{trace}") from error
            try:
                self._state = state_as_json(run.state)
            except ValueError as error:
                raise RunError(f"after the callback {name}, {error}") from None

    def _newest_weights(self, broadcast: Broadcast | None, snapshot: Snapshot | None) -> dict[str, Weights]:
        """The learner's; or if it has gone, those of the last snapshot."""
        if broadcast is not None:
            with suppress(Lost, TimeoutError):
                return dict(self._runtime.fetch(broadcast.weights).result(self._deadlines.grace))
        return snapshot.weights if snapshot else {}
