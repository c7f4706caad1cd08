"""Tiny PettingZoo games. Each shows, or is learnt by, one thing."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Stage(ParallelEnv):
    """Agents come and go by a script, whatever they do.

    An agent sees [its number, the step], in an array that changes in place. Step t
    pays `t + 100 * number` to each agent that is on stage before or after it.

    Args:
        lives: by agent, its lives as [first step, last step]. [2, 2] joins already finished.
        end: how a life ends: terminated, truncated, both, or vanished (with no word in any dict).
        listed: it has `possible_agents`.
        sizes: by agent, its number of actions, if not two.
    """

    metadata = {"name": "stage"}

    def __init__(self, lives, end="terminated", listed=True, sizes=None, box=False):
        self.lives, self.end, self.sizes, self.box = lives, end, sizes or {}, box
        self.seen = {agent: np.zeros(2, np.float32) for agent in lives}
        if listed:
            self.possible_agents = list(lives)

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        size = self.sizes.get(agent, 2)
        return spaces.Box(-1, 1, (size,)) if self.box else spaces.Discrete(size)

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = self._those(lambda first, last: first == 0)
        return self._observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.time += 1
        self.agents = self._those(lambda first, last: first <= self.time < last)
        leaving = [] if self.end == "vanished" else self._those(lambda first, last: last == self.time)
        told = self.agents + leaving
        obs = self._observe(told)
        rewards = {agent: self.time + 100 * float(obs[agent][0]) for agent in told}
        terminated, truncated = (
            {agent: agent in leaving and self.end in (kind, "both") for agent in told}
            for kind in ("terminated", "truncated")
        )
        return obs, rewards, terminated, truncated, {agent: {} for agent in told}

    def _those(self, wanted):
        return [agent for agent, lives in self.lives.items() if any(wanted(*life) for life in lives)]

    def _observe(self, agents):
        for agent in agents:
            self.seen[agent][:] = list(self.lives).index(agent), self.time
        return {agent: self.seen[agent] for agent in agents}


class Gatecrashed(Stage):
    """It lists no agents, and the last of `lives` stays away from its first episode."""

    def __init__(self, lives, **kwargs):
        super().__init__(lives, listed=False, **kwargs)
        self.later, self.episodes = lives, 0

    def reset(self, seed=None, options=None):
        self.lives = self.later if self.episodes else dict(list(self.later.items())[:-1])
        self.episodes += 1
        return super().reset()


class Cues(ParallelEnv):
    """Each agent is shown a random cue of its own, and earns 1 by naming it at the last step.

    Args:
        contrary: these agents see the same kind of cue, and must name the next one instead.
        sizes: by agent, its number of cues and of actions, if not two.
        length: steps in an episode. The cue shows at the first only.
        box: actions are a number, whose sign names the cue.
    """

    metadata, render_mode = {"name": "cues"}, None

    def __init__(self, agents=("a", "b"), contrary=(), sizes=None, length=1, box=False):
        self.possible_agents, self.contrary, self.length, self.box = list(agents), contrary, length, box
        self.sizes = dict.fromkeys(agents, 2) | (sizes or {})
        self.rng = np.random.default_rng(0)

    def observation_space(self, agent):
        return spaces.Box(0, 1, (self.sizes[agent],))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if self.box else spaces.Discrete(self.sizes[agent])

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        self.cues = {agent: self.rng.integers(size) for agent, size in self.sizes.items()}
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        over, rewards = self.time == self.length, {}
        for agent, action in actions.items():
            right = (self.cues[agent] + (agent in self.contrary)) % self.sizes[agent]
            rewards[agent] = float(over and (action[0] > 0 if self.box else action) == right)
        self.agents = [] if over else self.agents
        flags = (dict.fromkeys(actions, flag) for flag in (over, False))
        return self._observe(), rewards, *flags, {agent: {} for agent in actions}

    def _observe(self):
        shown = self.time == 0
        return {agent: np.eye(self.sizes[agent], dtype="f")[cue] * shown for agent, cue in self.cues.items()}


class Nim(AECEnv):
    """Players take one or two from a pile in turn. Whoever takes the last earns nothing; the others lose 1.

    So all that can be learnt comes from a reward for another player's move. Between two players,
    the winning move leaves a multiple of three. Taking two from a pile of one is an error.

    Args:
        pile: its size at the start; by default from 1 to 8, at random.
        mask: where the action mask is: in `obs`, in `info`, or in the `mover`'s info alone.
        tip: what each move pays every player that waits.
    """

    metadata = {"name": "nim", "is_parallelizable": False}

    def __init__(self, players=("x", "o"), pile=None, mask="obs", tip=0.0):
        self.possible_agents, self.start, self.mask, self.tip = list(players), pile, mask, tip
        self.rng = np.random.default_rng(0)

    def observation_space(self, agent):
        pile = spaces.Discrete(9)
        return (
            spaces.Dict(observation=pile, action_mask=spaces.MultiBinary(2)) if self.mask == "obs" else pile
        )

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return {"observation": self.pile, "action_mask": self._legal()} if self.mask == "obs" else self.pile

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.pile = self.start or int(self.rng.integers(1, 9))
        self.agents, self.agent_selection = list(self.possible_agents), self.possible_agents[0]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self._inform()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert self._legal()[action], f"{mover} took {action + 1} from {self.pile}"
        self.pile -= int(action) + 1
        self.rewards = dict.fromkeys(self.agents, self.tip - (not self.pile)) | {mover: 0.0}
        self.terminations = dict.fromkeys(self.agents, not self.pile)
        self._cumulative_rewards[mover] = 0.0
        self._accumulate_rewards()
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        self._inform()

    def _legal(self):
        return np.array([self.pile >= 1, self.pile >= 2], np.int8)

    def _inform(self):
        told = {"obs": [], "info": self.agents, "mover": [self.agent_selection] if self.pile else []}
        self.infos = {
            agent: {"action_mask": self._legal()} if agent in told[self.mask] else {} for agent in self.agents
        }
