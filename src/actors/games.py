"""PettingZoo's two interfaces, as one: agents' actions in, what agents see out."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel

_MASK = "action_mask"


class Sight(NamedTuple):
    """An observation reaching an agent, with its reward since the last one. Unless it ends, it must act."""

    agent: Any
    obs: Any
    reward: Any
    terminated: bool
    truncated: bool


class Game:
    """Sights come lazily, so that each can be copied before the environment changes its arrays."""

    turn_based: bool

    def __init__(self, env: Any) -> None:
        self.env = env
        self._masked: dict[Any, bool] = {}

    def reset(self, seed: int | None) -> Iterator[Sight]:
        raise NotImplementedError

    def step(self, actions: dict[Any, Any], last: bool) -> Iterator[Sight]:
        """If this is the `last` step, every life that goes on is truncated."""
        raise NotImplementedError

    def spaces(self, agent: Any) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
        """An action mask that comes in `info` joins the observation, as it does in the classic games."""
        observation, action = self.env.observation_space(agent), self.env.action_space(agent)
        if self._masked.get(agent, any(self._masked.values())) and isinstance(action, spaces.Discrete):
            observation = spaces.Dict({_MASK: spaces.MultiBinary(int(action.n)), "observation": observation})
        return observation, action

    def _with_mask(self, agent: Any, obs: Any, info: Mapping[str, Any] | None) -> Any:
        mask = (info or {}).get(_MASK)
        if agent not in self._masked:
            is_discrete = isinstance(self.env.action_space(agent), spaces.Discrete)
            self._masked[agent] = (
                mask is not None and is_discrete and not (isinstance(obs, Mapping) and _MASK in obs)
            )
        if not self._masked[agent]:
            return obs
        return {_MASK: [1] * self.env.action_space(agent).n if mask is None else mask, "observation": obs}


class _Parallel(Game):
    turn_based = False

    def reset(self, seed: int | None) -> Iterator[Sight]:
        obs, info = self.env.reset(seed=seed)
        for agent in self.env.agents:
            yield Sight(agent, self._with_mask(agent, obs[agent], info.get(agent)), 0.0, False, False)

    def step(self, actions: dict[Any, Any], last: bool) -> Iterator[Sight]:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        staying = dict.fromkeys(self.env.agents)
        for agent in actions | staying | reward:  # One that finishes is in these dicts, but not in `agents`.
            seen = self._with_mask(agent, obs[agent], info.get(agent)) if agent in obs else None
            is_cut = bool(truncated.get(agent)) or agent not in staying or last
            yield Sight(agent, seen, reward.get(agent, 0.0), bool(terminated.get(agent)), is_cut)


class _TurnBased(Game):
    turn_based = True

    def reset(self, seed: int | None) -> Iterator[Sight]:
        self.env.reset(seed=seed)
        return self._until_a_turn()

    def step(self, actions: dict[Any, Any], last: bool) -> Iterator[Sight]:
        self.env.step(*actions.values())
        return self._everyone() if last else self._until_a_turn()

    def _until_a_turn(self) -> Iterator[Sight]:
        for agent in self.env.agent_iter(2 * len(self.env.agents) + 100):
            obs, reward, terminated, truncated, info = self.env.last()
            yield Sight(agent, self._with_mask(agent, obs, info), reward, terminated, truncated)
            if not (terminated or truncated):
                return
            self.env.step(None)
        if self.env.agents:
            raise RuntimeError(f"{self.env.agents} have finished, and step(None) does not remove them")

    def _everyone(self) -> Iterator[Sight]:
        env = self.env.unwrapped
        for agent in env.agents:
            obs = self._with_mask(agent, self.env.observe(agent), env.infos.get(agent))
            yield Sight(agent, obs, env._cumulative_rewards[agent], env.terminations[agent], True)


def as_game(env: Any) -> Game | None:
    """An AEC environment that says its agents act at once is stepped in parallel."""
    if isinstance(env, AECEnv):
        is_parallel = getattr(env, "metadata", {}).get("is_parallelizable")
        return _Parallel(aec_to_parallel(env)) if is_parallel else _TurnBased(env)
    return _Parallel(env) if isinstance(env, ParallelEnv) else None
