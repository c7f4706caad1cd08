"""Runs policies in environments for an exact number of steps or episodes."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from actors.agent import ActingPolicy, Agent
from actors.collect_stats import CollectStats
from actors.envs.reading.info_values import joined_values
from actors.envs.stepping.stepper import Arrival, Stepper
from actors.hindsight.relabeller import Relabeller
from actors.recording.recorder import Recorder, Rows
from actors.scanning import Scanner
from actors.worker_agent import WorkerAgent
from replay_service.data.costs import COST
from replay_service.data.roster import DEFAULT_POLICY
from replay_service.data.spec import Columns, group, select
from replay_service.data.window import NOTE

# By policy: whether it explores, and its chance of a random action, which may differ by environment.
Exploration = Mapping[str, tuple[bool, Any]]
# Pauses after each step of the environments, and returns the steps taken and the episodes finished.
_Playing = Generator[None, None, tuple[int, list[Columns]]]


class Rounds(NamedTuple):
    """A long call hands over its rows after every so many `steps`, and then asks whether to go on."""

    steps: float
    may_go_on: Callable[[], bool]


_ONE_ROUND = Rounds(math.inf, lambda: True)


class Rollout:
    """The one collection loop, behind workers, evaluation and `apex.Collector`.

    All environments step at once, so an exact count leaves a surplus of steps. The recorders and the
    statistics get that surplus at the start of the next call.

    Args:
        notes: record the policies' notes.
        ahead: end each call by choosing the next actions, so that its newest rows have notes too.
        relabeller: sees every row as it arrives, even in the surplus.
        make_agent: gets a policy and a seed, and returns what decides for that policy.
        scanner: takes many steps at a time where it can.

    Attributes:
        versions: by policy, the version of the weights, to label the coming actions with.
        turns: how often the environments have been stepped.
    """

    def __init__(
        self,
        stepper: Stepper,
        policies: Mapping[str, ActingPolicy],
        recorders: Sequence[Recorder] = (),
        *,
        notes: bool = False,
        ahead: bool = False,
        relabeller: Relabeller | None = None,
        make_agent: Callable[[Any, Sequence[int] | None], Agent] = Agent,
        scanner: Scanner | None = None,
    ) -> None:
        self._stepper = stepper
        self._recorders = recorders
        self._notes = notes
        self._ahead = ahead
        self._relabeller = relabeller
        self._make_agent = make_agent
        self._scanner = scanner
        self._agents = {name: make_agent(policy, None) for name, policy in policies.items()}
        self.versions = dict.fromkeys(policies, 0)
        self.turns = 0
        at_once = stepper.count * max(stepper.roster.acting_at_once.values())
        self._cut_every = max(min((rec.chunk_steps for rec in recorders), default=2**62) // at_once, 1)
        self._latest: list[Rows] = []  # The final and the acting rows that have arrived, and are not logged.
        self._actions: dict[str, Any] | None = None  # The actions for the acting rows, once they are chosen.
        self._surplus = np.zeros(
            stepper.count, np.int64
        )  # By environment, the actions in its uncounted step.
        self._ended: list[Columns] = []  # The episodes that the uncounted steps finished.
        self._recorded: np.ndarray | None = (
            None  # Flags the environments to record in `_latest`. None is all.
        )
        self._agent_steps = 0

    def reset(self, seed: int | None = None) -> None:
        """Start new episodes everywhere. Unfinished ones are cut: their last steps bootstrap."""
        self._stop()
        if (
            seed is not None
        ):  # Environment 0 uses `seed` itself, so each policy gets a stream derived from it.
            policies = enumerate(self._agents.items(), 1)
            self._agents = {
                name: self._make_agent(agent.policy, [seed, place]) for place, (name, agent) in policies
            }
        self._arrive(self._stepper.reset(seed))

    def steps(
        self,
        count: int,
        exploration: Exploration,
        *,
        seconds: float = math.inf,
        flush: bool = False,
        rounds: Rounds = _ONE_ROUND,
    ) -> CollectStats:
        """Take exactly `count` steps, or fewer if `seconds` run out. `flush` then cuts all episodes."""
        with self._stepper.in_use():
            return self._steps(count, exploration, seconds, flush, rounds)

    def episodes(self, count: int, exploration: Exploration, max_steps: int | None = None) -> CollectStats:
        """Finish exactly `count` episodes, of at most `max_steps` steps each.

        Each environment has a fixed share of them; taking the first to end would favour short ones.
        What an environment does beyond its share is discarded, and the next call then resets.
        """
        stats = self.start_episodes(count, exploration, max_steps)(math.inf)
        assert stats is not None
        return stats

    def start_episodes(
        self, count: int, exploration: Exploration, max_steps: int | None, seed: int | None = None
    ) -> Callable[[float], CollectStats | None]:
        """As `episodes`, in parts. The function plays for some seconds, and gives None until it is done.

        With a `seed`, episode i starts from a reset with `seed + i`, and is number i of the result. So no
        episode depends on how the earlier ones were played.
        """
        playing = self._episodes(count, exploration, max_steps, seed)

        def play(seconds: float) -> CollectStats | None:
            end = time.perf_counter() + seconds
            with self._stepper.in_use():
                while (stats := next(playing)) is None and time.perf_counter() < end:
                    continue
            return stats

        return play

    def _steps(
        self, count: int, exploration: Exploration, seconds: float, flush: bool, rounds: Rounds
    ) -> CollectStats:
        start = time.perf_counter()
        round_end = rounds.steps
        taken = 0
        advances = 0
        finished: list[Columns] = []
        if not self._latest or self._stepper.is_closed:
            self.reset()
        while True:
            taken += self._release(finished, count - taken)
            if taken == count or (taken and time.perf_counter() - start > seconds):
                break
            if taken >= round_end:
                round_end = taken + rounds.steps
                self._cut(exploration)
                if not rounds.may_go_on():
                    break
            if advances == self._cut_every:
                advances = 0
                self._cut(exploration)
            most = min(int(min(count, round_end) - taken) // self._stepper.count, self._cut_every - advances)
            if turns := self._scan(exploration, most, finished):
                taken += (turns - 1) * self._stepper.count
            else:
                self._advance(exploration)
            advances += turns or 1
        self._cut(exploration, flush)
        return self._stats(taken, finished, start)

    def _episodes(
        self, count: int, exploration: Exploration, max_steps: int | None, seed: int | None
    ) -> Iterator[CollectStats | None]:
        """Yields None after each step of the environments, and the result at the end."""
        start = time.perf_counter()
        if seed is None:
            taken, finished = yield from self._play_shares(count, exploration, max_steps)
        else:
            taken, finished = yield from self._play_seeded(count, exploration, max_steps, seed)
        self._cut(exploration)
        yield self._stats(taken, finished, start)

    def _play_seeded(
        self, count: int, exploration: Exploration, max_steps: int | None, seed: int
    ) -> _Playing:
        """A reset seeds all environments at once, so each plays one episode between two resets."""
        taken = 0
        finished: list[Columns] = []
        envs = self._stepper.count
        for first in range(0, count, envs):
            if matchmaker := self._stepper.matchmaker:
                matchmaker.first_game = first
            self.reset(seed + first)
            steps, ended = yield from self._play_shares(min(envs, count - first), exploration, max_steps)
            taken += steps
            singles = [select(part, [row]) for part in ended for row in range(len(part["envs"]))]
            finished += sorted(singles, key=lambda episode: int(episode["envs"][0]))
        return taken, finished

    def _play_shares(self, count: int, exploration: Exploration, max_steps: int | None) -> _Playing:
        taken = 0
        advances = 0
        finished: list[Columns] = []
        envs = self._stepper.count
        # Truncating an episode takes a reset of every environment, which would restart a matchmaker's
        # rotation of seats. Games truncate their own episodes, so they need no such reset.
        cap = math.inf if self._stepper.matchmaker else max_steps or math.inf
        owed = (count - np.arange(envs) + envs - 1) // envs
        while owed.any():
            if not self._latest or self._stepper.is_closed:
                self.reset()
            running = owed > 0
            discarded = bool(self._surplus[~running].any())
            self._recorded = running | (self._surplus == 0) if discarded else None
            while True:
                seen = len(finished)
                self._keep_surplus(running)
                taken += self._release(finished, envs)
                finished[seen:] = [_within_shares(ended, owed) for ended in finished[seen:]]
                for ended in finished[seen:]:
                    running[ended["envs"]] = (owed[ended["envs"]] > 0) & (ended["lengths"] < cap)
                if not running.any():
                    break
                discarded |= not running.all()
                if (advances := advances + 1) % self._cut_every == 0:
                    self._cut(exploration)
                self._advance(exploration, running.copy(), max_steps)
                yield None
            if discarded or any((ended["lengths"] >= cap).any() for ended in finished):
                self._stop()
        return taken, finished

    def _decide(self, exploration: Exploration) -> dict[str, Any]:
        if self._actions is None:
            if self._ahead and len(self._latest) > 1:
                self._note_truncated(self._latest[0])
            actions = {}
            for policy, rows in self._latest[-1].items():
                explore, epsilon = exploration[policy]
                chance = epsilon[rows["env"]] if isinstance(epsilon, np.ndarray) else epsilon
                decision = self._agents[policy].decide_in_lanes(rows, explore, chance)
                actions[policy] = decision.env_action
                rows["action"] = decision.action
                rows["version"] = np.full(len(decision.action), self.versions[policy], np.int32)
                if decision.state.size:
                    rows["state"] = decision.state
                if self._notes:
                    rows |= {NOTE + name: values for name, values in decision.notes.items()}
            self._actions = actions
        return self._actions

    def _note_truncated(self, final: Rows) -> None:
        """Add notes to truncated final rows, since first priorities bootstrap from their values."""
        for policy, rows in final.items():
            if (cut := rows["truncated"]).any():
                decision = self._agents[policy].decide_in_lanes(select(rows, cut), False, 0.0)
                for name, values in decision.notes.items():
                    rows[NOTE + name] = np.zeros((len(cut), *values.shape[1:]), values.dtype)
                    rows[NOTE + name][cut] = values

    def _advance(
        self, exploration: Exploration, recorded: np.ndarray | None = None, max_steps: int | None = None
    ) -> None:
        arrival = self._stepper.step(self._decide(exploration), max_steps)
        self.turns += 1
        for recorder in self._recorders:
            for rows in self._visible(self._recorded):
                recorder.add(rows)
        if self._relabeller:
            self._relabeller.acted(self._latest[-1])
        self._arrive(arrival)
        self._recorded = recorded

    def _scan(self, exploration: Exploration, most: int, finished: list[Columns]) -> int:
        """Step all environments up to `most` times in one go, and return how often; zero if it cannot.

        Only the last step is left as surplus. The episodes that the others end go to `finished`.
        """
        if self._scanner is None or self._actions is not None or most < 1:
            return 0
        agent = self._agents[DEFAULT_POLICY]
        *final, acting = self._latest
        assert isinstance(agent, WorkerAgent)
        if not self._scanner.is_ready(agent, acting[DEFAULT_POLICY]):
            return 0
        turns = min(most, self._scanner.most_steps)
        epsilons = exploration[DEFAULT_POLICY][1]
        scanned = self._scanner.scan(
            agent, acting[DEFAULT_POLICY], epsilons, turns, self.versions[DEFAULT_POLICY]
        )
        for recorder in self._recorders:
            for rows in *final, {DEFAULT_POLICY: scanned.rows}:
                recorder.add(rows)
        self.turns += turns
        self._agent_steps += (turns - 1) * self._stepper.count
        finished.append(scanned.ended)
        self._arrive(scanned.arrival)
        return turns

    def _arrive(self, arrival: Arrival) -> None:
        self._latest = [arrival.final, arrival.acting] if arrival.final else [arrival.acting]
        self._actions = self._recorded = None
        self._surplus = arrival.acted
        if arrival.ended is not None:
            self._ended.append(arrival.ended)
        if self._relabeller:
            self._relabeller.arrived(arrival)

    def _release(self, finished: list[Columns], most: int) -> int:
        """Count up to `most` surplus steps, and move the episodes that they end to `finished`."""
        count = int(np.count_nonzero(self._surplus))
        if count <= most:
            finished += self._ended
            self._ended = []
            self._agent_steps += int(self._surplus.sum())
            self._surplus[:] = 0
            return count
        released = np.cumsum(self._surplus > 0) <= most
        finished += [select(ended, released[ended["envs"]]) for ended in self._ended]
        self._agent_steps += int(self._surplus[released].sum())
        self._keep_surplus(~released)
        return most

    def _keep_surplus(self, envs: np.ndarray) -> None:
        self._surplus *= envs
        self._ended = [select(ended, envs[ended["envs"]]) for ended in self._ended]

    def _visible(self, envs: np.ndarray | None) -> list[Rows]:
        if envs is None or envs.all():
            return self._latest
        return [
            {policy: select(rows, envs[rows["env"]]) for policy, rows in by_policy.items()}
            for by_policy in self._latest
        ]

    def _cut(self, exploration: Exploration | None, flush: bool = False) -> None:
        """Have the recorders cut the rows that are ready into chunks; with `flush`, all their rows."""
        if not (self._recorders and self._latest):
            return
        if self._ahead and exploration:
            self._decide(exploration)
        counted = self._surplus == 0
        latest = self._visible(counted if self._recorded is None else counted & self._recorded)
        for recorder in self._recorders:
            recorder.cut(latest, flush=flush)
        if self._relabeller:
            self._relabeller.cut(flush=flush)
        if flush:
            self._forget()

    def _stop(self) -> None:
        self._cut(None, flush=True)
        self._forget()

    def _forget(self) -> None:
        self._latest = []
        self._ended = []
        self._surplus[:] = 0

    def _stats(self, steps: int, finished: list[Columns], start: float) -> CollectStats:
        agent_steps, self._agent_steps = self._agent_steps, 0
        return stats_of(finished, self._stepper.roster.names, steps, agent_steps, time.perf_counter() - start)


def stats_of(
    finished: Sequence[Columns], agents: Sequence[str], steps: int, agent_steps: int, seconds: float
) -> CollectStats:
    """`finished` holds episodes as `Arrival.ended` does."""
    no_ints = np.zeros(0, np.int64)
    no_episodes = {"returns": np.zeros(0), "lengths": no_ints, "envs": no_ints, "episodes": no_ints}
    episodes = {
        name: np.concatenate([empty, *(end[name] for end in finished)]) for name, empty in no_episodes.items()
    }
    by_agent = np.concatenate([np.zeros((0, len(agents))), *(end["agent_returns"] for end in finished)])
    info, not_numbers = joined_values(finished)
    keys = group(finished[0], COST) if finished else {}
    return CollectStats(
        n_steps=steps,
        n_agent_steps=agent_steps,
        agent_returns=dict(zip(agents, by_agent.T, strict=True)),
        seconds=seconds,
        info=info,
        not_numbers=not_numbers,
        costs={key: np.concatenate([end[COST + key] for end in finished]) for key in keys},
        **episodes,
    )


def _within_shares(ended: Columns, owed: np.ndarray) -> Columns:
    """Keep the episodes that their environments still owe, and count `owed` down.

    With opponents, one step may end several episodes of one environment.
    """
    counts = np.zeros(len(ended["envs"]), bool)
    for row, env in enumerate(ended["envs"]):
        counts[row] = owed[env] > 0
        owed[env] -= counts[row]
    return select(ended, counts)
