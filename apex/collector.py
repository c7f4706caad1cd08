"""The workers' collection loop, for a plain script."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from actors.agent import ActingPolicy, Agent, exploration
from actors.collect_stats import CollectStats
from actors.envs.making.factory import stepper_for
from actors.envs.reading.spaces import LeafRules
from actors.envs.stepping.stepper import Reading
from actors.function_policy import FunctionPolicy
from actors.rollout import Rollout
from apex.replay_buffer import ReplayBuffer
from replay_service.data.roster import DEFAULT_POLICY, Roster
from replay_service.data.spec import Spec

Player = Agent | Callable[[Any], Any] | None


class Collector:
    """Runs policies in environments, for training or for evaluation.

    Args:
        envs: a Gymnasium vector environment in any autoreset mode; or a PettingZoo environment, or a list
            of them. They stay yours to close.
        agent: an `Agent`, whose own memory is left alone; a function from a batch of observations
            to a batch of actions; or None, to act at random. For PettingZoo also a dict of those, by
            patterns of agents' names; each pattern is then a policy's name.
        buffer: where the steps go, if anywhere. Several collectors can share one.
    """

    def __init__(
        self, envs: Any, agent: Player | Mapping[str, Player] = None, buffer: ReplayBuffer | None = None
    ) -> None:
        reading = Reading(leaves=_leaf_rules(agent.values() if isinstance(agent, Mapping) else [agent]))
        if isinstance(agent, Agent) and agent.spec.mask:  # Read masks as the agent's run did.
            stepper = stepper_for(envs, Roster(specs={DEFAULT_POLICY: agent.spec}), reading)
        else:
            patterns = {name: name for name in agent} if isinstance(agent, Mapping) else {}
            stepper = stepper_for(envs, patterns, reading)
        roster = stepper.roster
        players = agent if isinstance(agent, Mapping) else dict.fromkeys(roster.specs, agent)
        self._policies: dict[str, ActingPolicy] = {}
        stored = {}
        for name, found in roster.specs.items():
            if name not in players:
                raise ValueError(f"no key of {list(players)} matches the agents {roster.agents[name]}")
            if isinstance(player := players[name], Agent):
                _check_fit(player.spec, found.for_acting())
                self._policies[name] = player.policy
                stored[name] = Spec(observation=found.observation, action=player.spec.policy_action)
            elif player is None or callable(player):
                self._policies[name] = FunctionPolicy(player, found)
                stored[name] = found
            else:
                raise TypeError(
                    f"agent should be an Agent, a function of observations or None, not {player!r:.40}"
                )
        self._random = {name for name in roster.specs if players[name] is None}
        recorders, stepper.next_episode = (
            ([], 0) if buffer is None else buffer._connect(stored, roster.agents)
        )
        self._rollout = Rollout(stepper, self._policies, recorders)

    def reset(self, seed: int | None = None) -> None:
        """Start new episodes. `seed` seeds the environments and the exploration.

        The last steps of unfinished episodes can then be drawn, and they bootstrap.
        """
        self._rollout.reset(seed)

    def collect(
        self,
        n_step: int | None = None,
        n_episode: int | None = None,
        *,
        random: bool = False,
        explore: bool | float = False,
        max_steps: int | None = None,
    ) -> CollectStats:
        """Collect exactly `n_step` steps or exactly `n_episode` episodes.

        Args:
            n_step: steps that the environments took beyond this count wait for the next call.
            n_episode: each environment runs a fixed share of them, so short ones are not favoured.
                What it does beyond its share is discarded.
            random: act uniformly at random.
            explore: as in `Agent.act`. A number is the chance of a random action, for a function too.
            max_steps: with `n_episode`, truncate episodes at this length.
        """
        count = n_step if n_episode is None else n_episode
        if count is None or (n_step is not None and n_episode is not None):
            raise ValueError("give exactly one of n_step and n_episode")
        if operator.index(count) < 1 or (max_steps is not None and max_steps < 1):
            raise ValueError("n_step, n_episode and max_steps should be 1 or more")
        if random and explore is not False:
            raise ValueError("explore has no effect with random=True")
        if explore is True and any(
            isinstance(policy, FunctionPolicy)
            for name, policy in self._policies.items()
            if name not in self._random
        ):
            raise ValueError("a function has no exploration of its own: give explore a chance, such as 0.1")
        how = {
            name: exploration(policy, 1.0 if random or name in self._random else explore)
            for name, policy in self._policies.items()
        }
        if n_episode is not None:
            return self._rollout.episodes(count, how, max_steps)
        if max_steps is not None:
            raise ValueError("max_steps applies to n_episode; with n_step, give the environment a time limit")
        return self._rollout.steps(count, how)


def _leaf_rules(players: Iterable[Player]) -> LeafRules:
    """Read sets and privileged parts as the run of the first trained agent did."""
    specs = [player.policy.views.spec for player in players if isinstance(player, Agent)]
    return LeafRules.behind(specs[0]) if specs else LeafRules()


def _check_fit(agent: Spec, env: Spec) -> None:
    takes, given = ({name: leaf.shape for name, leaf in spec.leaves.items()} for spec in (agent, env))
    if takes != given:
        raise ValueError(f"the agent takes observations of shapes {takes}, and the environment gives {given}")
    if (agent.action, agent.action_parts) != (env.action, env.action_parts):
        raise ValueError(f"the agent's actions are {agent.action}, and the environment's {env.action}")
