"""Tiny problems with actions of many parts, sets, privileged parts, costs and teams."""

import itertools

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

UNIT = spaces.Box(-1, 1, (1,))


class Short(gym.Env):
    """Each of five steps shows something new, and pays for the answer to it."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), self.info()

    def step(self, action):
        reward, info = self.pay(action)
        self.time += 1
        return self.show(), float(reward), False, self.time == 5, info | self.info()

    def info(self):
        return {}


class Switches(Short):
    """Pays the share of the switches that copy their lamps. A mask may forbid each one's last choice."""

    def __init__(self, count=20, masked=False):
        self.observation_space = spaces.MultiBinary(count)
        self.action_space = spaces.MultiDiscrete([3] * count) if masked else spaces.MultiBinary(count)
        self.masked = masked

    def show(self):
        self.lamps = self.np_random.integers(2, size=self.observation_space.n, dtype=np.int8)
        return self.lamps

    def info(self):
        return {"action_mask": np.tile([1, 1, 0], len(self.lamps))} if self.masked else {}

    def pay(self, action):
        assert action.max() < 2
        return np.mean(action == self.lamps), {}


class Luck(Short):
    """Sixteen choices among eight, none of which changes the reward. Its mean is 0, and its deviation 1."""

    observation_space = spaces.Box(-1, 1, (16,))
    action_space = spaces.MultiDiscrete([8] * 16)

    def show(self):
        return self.np_random.uniform(-1, 1, 16).astype(np.float32)

    def pay(self, action):
        return self.np_random.normal(), {}


class Dials(Short):
    """Pays only if three dials of eight numbers show the same one, which the lamp must not show."""

    observation_space = spaces.Discrete(8)
    action_space = spaces.MultiDiscrete([8] * 3)

    def show(self):
        self.lamp = int(self.np_random.integers(8))
        return self.lamp

    def pay(self, action):
        return len(set(action.tolist())) == 1 and action[0] != self.lamp, {}


class Nearest(Short):
    """Pays for picking the open shop that is nearest to the customer. With `masked`, the first is taboo."""

    def __init__(self, least=2, most=4, stack=False, masked=False):
        shop = spaces.Dict({"place": UNIT, "is_open": spaces.Discrete(2)})
        self.observation_space = spaces.Dict({"customer": UNIT, "shops": spaces.Sequence(shop, stack=stack)})
        self.action_space = spaces.Discrete(most)
        self.sizes = (least, most + 1)
        self.stack = stack
        self.masked = masked

    def show(self):
        count = self.np_random.integers(*self.sizes)
        self.customer, *places = self.np_random.uniform(-1, 1, (count + 1, 1)).astype(np.float32)
        self.shops = {"place": np.array(places), "is_open": (self.np_random.random(count) < 0.8).astype(int)}
        one_by_one = tuple({key: part[row] for key, part in self.shops.items()} for row in range(count))
        return {"customer": self.customer, "shops": self.shops if self.stack else one_by_one}

    def info(self):
        return {"action_mask": np.arange(len(self.shops["place"])) > 0} if self.masked else {}

    def pay(self, action):
        assert action or not self.masked
        distances = np.where(self.shops["is_open"], np.abs(self.shops["place"] - self.customer)[:, 0], 2)
        return distances.min() - distances[action], {}


class Highest(Short):
    """The whole observation is a set of numbers, which may be empty. It pays for naming the highest."""

    observation_space = spaces.Sequence(UNIT)
    action_space = UNIT

    def show(self):
        self.numbers = self.np_random.uniform(-1, 1, (self.np_random.integers(5), 1)).astype(np.float32)
        return tuple(self.numbers)

    def pay(self, action):
        return -abs(action[0] - self.numbers.max(initial=-1)), {}


class Windy(Short):
    """It pays for naming the sign of what is seen. A wind that only a critic sees adds far more than that."""

    def __init__(self, continuous=False, shows_wind=True):
        self.shown = ["seen", "wind"] if shows_wind else ["seen"]
        self.observation_space = spaces.Dict(dict.fromkeys(self.shown, UNIT))
        self.action_space = UNIT if continuous else spaces.Discrete(2)

    def show(self):
        self.seen, self.wind = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        return {name: getattr(self, name) for name in self.shown}

    def pay(self, action):
        is_right = (np.ravel(action)[0] > 0) == (self.seen[0] > 0)
        return is_right + 20 * self.wind[0], {}


class Throttle(Short):
    """Each level earns its price, and burns its square. `noise` is a second cost, of the level itself.

    So under a limit on fuel, the best level is in proportion to the price.
    """

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, continuous=True, unit=1.0, key="fuel", value=None):
        self.action_space = spaces.Box(0, 1, (1,)) if continuous else spaces.Discrete(6)
        self.unit = unit
        self.key = key
        self.value = value

    def show(self):
        self.price = self.np_random.random(1, np.float32)
        return self.price

    def pay(self, action):
        level = float(action[0]) if np.ndim(action) else action / 5
        fuel = self.unit * level**2 if self.value is None else self.value
        return self.price[0] * level, {self.key: fuel, "noise": level}


class Glitching(Throttle):
    """Its meter gives one wild reading, which all instances share."""

    readings = itertools.count()

    def pay(self, action):
        reward, info = super().pay(action)
        return reward, info | ({"fuel": 1e6} if next(self.readings) == 50 else {})


class Team(ParallelEnv):
    metadata = {}

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.time = 0
        return self.show(), {}

    def step(self, actions):
        rewards, infos = self.pay(actions)
        self.time += 1
        if is_over := self.time == self.length:
            self.agents = []
        everyone = self.possible_agents
        return self.show(), rewards, dict.fromkeys(everyone, False), dict.fromkeys(everyone, is_over), infos


class Relay(Team):
    """A scout sees one of three doors, and can signal. Only the runner, who sees the signal, is paid.

    The runner gets 2 for opening that door at the second step, so the team's best mean return is 1.
    """

    possible_agents = ["scout", "runner"]
    length = 2

    def observation_space(self, agent):
        return spaces.Discrete(3 if agent == "scout" else 5)

    def action_space(self, agent):
        return spaces.Discrete(4 if agent == "scout" else 3)

    def show(self):
        if not self.time:
            self.door = int(self.rng.integers(3))
            self.signal = 4
        return {"scout": self.door, "runner": self.signal}

    def pay(self, actions):
        self.signal = int(actions["scout"])
        paid = 2.0 * (self.time == 1 and actions["runner"] == self.door)
        return {"scout": 0.0, "runner": paid}, {"scout": {"calls": float(self.signal > 0)}, "runner": {}}


class Balance(Team):
    """Each agent sees only its own load. One of them pays for what their pushes leave of the total."""

    possible_agents = ["left", "right"]
    length = 10

    def __init__(self, has_state=False):
        self.has_state = has_state

    def observation_space(self, agent):
        return UNIT

    action_space = observation_space

    def state(self):
        return sum(self.loads.values()) if self.has_state else super().state()

    def show(self):
        self.loads = {
            agent: self.rng.uniform(-0.8, 0.8, 1).astype(np.float32) for agent in self.possible_agents
        }
        return self.loads

    def pay(self, actions):
        left_over = sum(self.loads.values())[0] - sum(actions.values())[0]
        return {"left": -2 * float(left_over) ** 2, "right": 0.0}, {}
