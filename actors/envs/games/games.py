"""PettingZoo's two interfaces, as one: agents' actions in, what agents see out."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel

from actors.envs.reading.masks import MASK, mask_in
from actors.envs.reading.spaces import describe, without
from actors.envs.stepping.stepper import Reading
from replay_service.data.spec import ACTION_MASK, Columns, Spec


class AgentStep(NamedTuple):
    """An observation reaching an agent, with its reward since the last one. Unless it ends, it must act."""

    agent: Any
    obs: Any
    info: Any
    reward: Any
    terminated: bool
    truncated: bool

    def columns(self, spec: Spec) -> Columns:
        """A checked copy of the observation, with the mask from `info` if `spec` has a place for one."""
        obs = self.obs
        mask = mask_in(self.info)
        if ACTION_MASK not in spec.leaves:
            if mask is not None and not (self.terminated or self.truncated):
                raise ValueError(
                    f"an {MASK} in info needs Discrete actions, and one in some agent's info at every "
                    f"reset. Give it at reset too, or make it the key {MASK} of a Dict observation, or "
                    "remove it. It cannot be obeyed"
                )
        elif not _holds_mask(obs):
            obs = {MASK: [1] * spec.leaves[ACTION_MASK].size if mask is None else mask, "observation": obs}
        return spec.flatten(obs, single=True)


class Game:
    """Yields observations one by one, so that each can be copied before the environment reuses its arrays."""

    turn_based: bool

    def __init__(self, env: Any, reading: Reading) -> None:
        self.env = env
        self._reading = reading
        self._masked = False

    def reset(self, seed: int | None) -> Iterator[AgentStep]:
        raise NotImplementedError

    def step(self, actions: dict[Any, Any], last: bool) -> Iterator[AgentStep]:
        """If this is the `last` step, every agent that would go on is truncated."""
        raise NotImplementedError

    def spec(self, agent: Any) -> Spec:
        """If any `info` held an action mask at a reset, masks join observations, as in the classic games."""
        observation = without(self.env.observation_space(agent), self._reading.leave_out)
        action = self.env.action_space(agent)
        rules = self._reading.leaves
        if self._masked and isinstance(action, spaces.Discrete) and not _holds_mask(observation):
            observation = spaces.Dict({MASK: spaces.MultiBinary(int(action.n)), "observation": observation})
            inside = [f"observation/{name}" for name in rules.privileged]
            rules = rules._replace(
                privileged=[*rules.privileged, *inside], picks=rules.picks and f"observation/{rules.picks}"
            )
        return describe(observation, action, rules)

    def _note_masks(self, infos: Mapping[Any, Any]) -> None:
        self._masked |= any(mask_in(info) is not None for info in infos.values())


def _holds_mask(observation: Any) -> bool:
    parts = observation.spaces if isinstance(observation, spaces.Dict) else observation
    return isinstance(parts, Mapping) and MASK in parts


class _Parallel(Game):
    turn_based = False

    def reset(self, seed: int | None) -> Iterator[AgentStep]:
        obs, info = self.env.reset(seed=seed)
        self._note_masks(info)
        for agent in self.env.agents:
            yield AgentStep(agent, obs[agent], info.get(agent), 0.0, False, False)

    def step(self, actions: dict[Any, Any], last: bool) -> Iterator[AgentStep]:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        staying = dict.fromkeys(self.env.agents)
        for agent in actions | staying | reward:  # An agent that has just finished is not in `agents`.
            is_cut = bool(truncated.get(agent)) or agent not in staying or last
            ends = bool(terminated.get(agent))
            yield AgentStep(agent, obs.get(agent), info.get(agent), reward.get(agent, 0.0), ends, is_cut)


class _TurnBased(Game):
    turn_based = True

    def reset(self, seed: int | None) -> Iterator[AgentStep]:
        self.env.reset(seed=seed)
        self._note_masks(self.env.infos)
        return self._until_a_turn()

    def step(self, actions: dict[Any, Any], last: bool) -> Iterator[AgentStep]:
        self.env.step(*actions.values())
        return self._everyone() if last else self._until_a_turn()

    def _until_a_turn(self) -> Iterator[AgentStep]:
        for agent in self.env.agent_iter(2 * len(self.env.agents) + 100):
            obs, reward, terminated, truncated, info = self.env.last()
            yield AgentStep(agent, obs, info, reward, terminated, truncated)
            if not (terminated or truncated):
                return
            self.env.step(None)
        if self.env.agents:
            raise RuntimeError(f"{self.env.agents} have finished, and step(None) does not remove them")

    def _everyone(self) -> Iterator[AgentStep]:
        env = self.env.unwrapped
        for agent in env.agents:
            obs = self.env.observe(agent)
            reward = env._cumulative_rewards[agent]
            yield AgentStep(agent, obs, env.infos.get(agent), reward, env.terminations[agent], True)


def as_game(env: Any, reading: Reading) -> Game | None:
    """An AEC environment that says its agents act at once is stepped in parallel."""
    if isinstance(env, AECEnv):
        is_parallel = getattr(env, "metadata", {}).get("is_parallelizable")
        return _Parallel(aec_to_parallel(env), reading) if is_parallel else _TurnBased(env, reading)
    return _Parallel(env, reading) if isinstance(env, ParallelEnv) else None
