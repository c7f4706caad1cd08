"""Problems of stock, queues, energy and maintenance, each with a simple rule to beat.

They are untidy on purpose: raw units, offsets, fixed costs, faulty sensors and rare large losses. A rule sees
only the observation. Its parameters are the best of a grid, which `python -m tasks.operations` searches.
"""

import itertools
import math

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete


class Problem(gym.Env):
    """A business that goes on, of which an episode is `length` steps.

    A step draws the same random numbers whatever the action, so all players of a seed meet the same luck.
    """

    length = 100

    def __init__(self, readings, actions):
        self.observation_space = Box(-np.inf, np.inf, (readings,))
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.begin(self.np_random)
        return np.array(self.observe(self.np_random), np.float32), {}

    def step(self, action):
        reward = self.advance(np.asarray(action).tolist(), self.np_random)
        self.time += 1
        obs = np.array(self.observe(self.np_random), np.float32)
        return obs, float(reward), False, self.time >= self.length, {}


def clip(value, low, high):
    return min(max(value, low), high)


class Warehouse(Problem):
    """Order pallets of two goods, which share a lorry and can be sold two days later. A step is a day."""

    PALLET, DEMAND = (40, 150), (70, 220)  # Units.
    COST, PRICE, HOLDING = (18.0, 4.0), (27.0, 6.5), (0.6, 0.15)  # For a unit.

    def __init__(self):
        super().__init__(4, MultiDiscrete([6, 6]))

    def begin(self, rng):
        self.stock = [rng.uniform(1, 3) * demand for demand in self.DEMAND]
        self.coming = [0, 0]

    def observe(self, rng):
        return [*self.stock, *self.coming]

    def advance(self, pallets, rng):
        profit = -600 - 300 * any(pallets)  # Rent, and the lorry.
        for good in 0, 1:
            sold = min(self.stock[good], self.DEMAND[good] * rng.gamma(4, 1 / 4))
            # What the shelves cannot hold is thrown away.
            self.stock[good] = min(self.stock[good] - sold + self.coming[good], 16 * self.PALLET[good])
            self.coming[good] = pallets[good] * self.PALLET[good]
            profit += sold * self.PRICE[good] - self.coming[good] * self.COST[good]
            profit -= self.stock[good] * self.HOLDING[good]
        return profit


def order_up_to(obs, least=2.5, most=5.5):
    """If either good has under `least` days of demand, fill both up to `most`."""
    days = [(obs[good] + obs[2 + good]) / Warehouse.DEMAND[good] for good in (0, 1)]
    if min(days) >= least:
        return [0, 0]
    lacking = [(most - days[good]) * Warehouse.DEMAND[good] / Warehouse.PALLET[good] for good in (0, 1)]
    return [clip(round(pallets), 0, 5) for pallets in lacking]


class Bakery(Problem):
    """Bake for tomorrow. A loaf keeps for two days, and the oldest sell first. Money is in cents."""

    DEMAND = (900, 700, 750, 850, 1300, 1900, 500)  # By weekday.

    def __init__(self):
        super().__init__(4, Box(0, 3000, (1,)))

    def begin(self, rng):
        self.weekday, self.trend = int(rng.integers(7)), rng.normal(0, 0.2)
        self.fresh, self.old = self.DEMAND[self.weekday], 0

    def observe(self, rng):
        return [self.fresh, self.old, self.weekday, 20_000 * math.exp(self.trend)]  # The last is passers-by.

    def advance(self, action, rng):
        demand = self.DEMAND[self.weekday] * math.exp(self.trend) * rng.gamma(16, 1 / 16)
        if rng.random() < 0.01:  # A festival.
            demand *= 3
        sold_old = min(self.old, demand)
        sold_fresh = min(self.fresh, demand - sold_old)
        self.old, self.fresh = self.fresh - sold_fresh, action[0]
        self.weekday, self.trend = (self.weekday + 1) % 7, 0.9 * self.trend + rng.normal(0, 0.09)
        return 320 * sold_fresh + 240 * sold_old - 170 * action[0] - 60_000


def bake_to_forecast(obs, cover=1, trust=0.75):
    """Bake `cover` times tomorrow's demand, less `trust` times the loaves that today should leave."""
    fresh, old, weekday, passers_by = obs
    today, tomorrow = (Bakery.DEMAND[int(weekday + ahead) % 7] * passers_by / 20_000 for ahead in (0, 1))
    return [clip(cover * tomorrow - trust * clip(fresh + old - today, 0, fresh), 0, 3000)]


class CallCentre(Problem):
    """Choose how many teams answer calls in the next half hour. Now and then a fault brings a surge."""

    length = 96
    CALLS_PER_TEAM = 30

    def __init__(self):
        super().__init__(3, Discrete(10))

    @staticmethod
    def usual_calls(second_of_day):
        return 90 - 70 * math.cos(2 * math.pi * second_of_day / 86_400)

    def begin(self, rng):
        self.waiting, self.surge, self.calls = 0, 0.0, 20

    def observe(self, rng):
        return [self.waiting, self.calls, self.time % 48 * 1800]

    def advance(self, teams, rng):
        self.surge = 0.8 * self.surge + 200 * (rng.random() < 0.02)
        self.calls = round((self.usual_calls(self.time % 48 * 1800) + self.surge) * rng.gamma(25, 1 / 25))
        unanswered = max(self.waiting + self.calls - teams * self.CALLS_PER_TEAM, 0)
        self.waiting = round(0.8 * unanswered)  # The others hang up.
        return -400 - 75 * teams - 2 * unanswered - 5000 * (self.waiting > 250)  # The last is a fine.


def staff_to_forecast(obs, cover=1, trust=0.75):
    """Staff for the usual calls, `trust` of the last excess over them, and the queue."""
    waiting, calls, second = obs
    excess = calls - CallCentre.usual_calls(second - 1800)
    work = cover * CallCentre.usual_calls(second) + trust * excess + waiting
    return clip(round(work / CallCentre.CALLS_PER_TEAM), 0, 9)


class Servers(Problem):
    """Stop a server, do nothing, or start one, which takes a step to boot. A step is a minute."""

    length = 200
    CAPACITY = 6000  # Requests that a server answers in a step.

    def __init__(self):
        super().__init__(4, Discrete(3))

    def begin(self, rng):
        self.load = rng.normal(0, 0.35)
        self.running, self.booting, self.backlog = round(5 * math.exp(self.load)) + 1, 0, 0.0

    def observe(self, rng):
        return [30_000 * math.exp(self.load), self.backlog, self.running, self.booting]

    def advance(self, action, rng):
        requests = 30_000 * math.exp(self.load) * rng.gamma(100, 1 / 100)
        self.load = 0.98 * self.load + rng.normal(0, 0.07)
        self.backlog = max(self.backlog + requests - self.running * self.CAPACITY, 0)
        dollars = 0.02 + 0.004 * (self.running + self.booting) + 0.004 * (action == 2) + 4e-7 * self.backlog
        if self.backlog > 150_000:  # The queue overflows, and customers get a refund.
            self.backlog, dollars = 0.0, dollars + 0.5
        self.running = clip(self.running + self.booting - (action == 0), 1, 14)
        self.booting = int(action == 2)
        return -dollars


def keep_headroom(obs, headroom=0.9, urgency=0.4, slack=1.5):
    """Start a server when there are fewer than the load needs, and stop one when `slack` are spare."""
    requests, backlog, running, booting = obs
    spare = running + booting - (headroom * requests + urgency * backlog) / Servers.CAPACITY
    return 2 if spare < 0 else 0 if spare > slack else 1


class Battery(Problem):
    """Charge or drain a factory's battery, in watts, for an hour. Prices are for a watt-hour, and spike."""

    length = 96
    POWER, CAPACITY = 250_000, 1_000_000

    def __init__(self):
        super().__init__(4, Box(-self.POWER, self.POWER, (1,)))

    def begin(self, rng):
        self.charge, self.drift, self.price = rng.uniform(0, self.CAPACITY), 0.0, 6e-5

    def observe(self, rng):
        return [
            self.charge,
            self.price,
            self.time % 24,
            rng.normal(50, 0.02),
        ]  # The last is the mains' hertz.

    def advance(self, action, rng):
        stored = clip(action[0], -self.charge, self.CAPACITY - self.charge)
        self.charge += stored
        bought = 300_000 + (stored / 0.95 if stored > 0 else stored * 0.95)
        cost = self.price * bought + 5e-6 * abs(stored)  # The second part is wear.
        self.drift = 0.8 * self.drift + rng.normal(0, 0.1)
        usual = 1e-4 - 4e-5 * math.cos(2 * math.pi * (self.time + 1) / 24)
        self.price = usual * math.exp(self.drift) * (10 if rng.random() < 0.01 else 1)
        return -cost


def buy_low_sell_high(obs, low=8e-5, high=1.3e-4):
    price = obs[1]
    return [Battery.POWER * (1 if price < low else -1 if price > high else 0)]


class Reservoir(Problem):
    """Release water through a turbine, in m³/s, for six hours. A storm can send the lake over the dam."""

    length = 120
    EMPTY, CREST = 412.0, 418.0  # Metres above the sea.

    def __init__(self):
        super().__init__(3, Box(0, 100, (1,)))

    def begin(self, rng):
        self.level, self.storm, self.price = rng.uniform(413, 416), 0.0, 60.0

    def observe(self, rng):
        return [self.level, 25 + self.storm, self.price]

    def advance(self, action, rng):
        self.level += (25 + self.storm) / 200  # It takes 200 m³/s to raise the lake by a metre in a step.
        released = min(action[0], (self.level - self.EMPTY) * 200)
        income = self.price * released * 0.4 * (self.level - 406)  # A higher lake gives more power.
        self.level -= released / 200
        flood = max(self.level - self.CREST, 0)
        self.level -= flood
        self.storm = 0.7 * self.storm + rng.exponential(100) * (rng.random() < 0.03)
        self.price = (35, 60, 95, 50)[(self.time + 2) % 4] * rng.lognormal(0, 0.25)
        return income - 300_000 * flood - 4000


def release_at_high_prices(obs, level=415, slope=20):
    """Release fully above a price of 80, less `slope` for each metre that the lake is over `level`."""
    return [100 * (obs[2] > 80 - slope * (obs[0] + (obs[1] - 25) / 100 - level))]


class Pump(Problem):
    """Run a pump for a day, or service it. Its wear shows in a sensor that sometimes gives an error code."""

    length = 200
    ERROR = 65_535

    def __init__(self):
        super().__init__(3, Discrete(2))

    def begin(self, rng):
        self.wear, self.hours = 0.0, 0

    def observe(self, rng):
        vibration = 2 + 5 * self.wear + rng.normal(0, 0.3)
        kelvin = 330 + 4 * self.wear + rng.normal(0, 1)
        return [self.ERROR if rng.random() < 0.002 else vibration, kelvin, self.hours]

    def advance(self, services, rng):
        self.wear, self.hours = self.wear + rng.gamma(0.5, 0.1), self.hours + 24
        breaks = rng.random() < 0.04 * self.wear**4
        if services or breaks:
            self.wear, self.hours = 0.0, 0
            return -1500 if services else -40_000
        return 1200


def service_on_vibration(obs, limit=4.5):
    return int(limit < obs[0] < Pump.ERROR)


class WindFarm(Problem):
    """Choose which of three turbines to service this week. They share a boat, and stand still for it."""

    def __init__(self):
        super().__init__(4, MultiBinary(3))

    def begin(self, rng):
        self.wear, self.wind = rng.uniform(0, 0.5, 3).tolist(), 8.0

    def observe(self, rng):
        particles = [2000 * math.exp(3 * wear + rng.normal(0, 0.1)) for wear in self.wear]  # In the oil.
        return [*particles, self.wind]

    def advance(self, services, rng):
        output = 20_000 * min(self.wind / 11, 1) ** 3
        profit = -9000 - 15_000 * any(services)  # The lease, and the boat.
        for turbine, is_serviced in enumerate(services):
            wear = self.wear[turbine] + rng.gamma(1, 0.04)
            breaks = rng.random() < 0.03 * wear**4
            profit += -4000 if is_serviced else -250_000 if breaks else output * (1 - 0.2 * wear)
            self.wear[turbine] = 0.0 if is_serviced or breaks else wear
        self.wind = 9 * rng.weibull(3)
        return profit


def service_together(obs, limit=60_000, calm=0.12, share=0.4):
    """Sail at `limit` particles, or `calm` times that in a light wind; service all over `share` of it."""
    *particles, wind = obs
    due = limit * (calm if wind < 7 else 1)
    return [int(max(particles) > due and count > share * due) for count in particles]


# Each problem's rule, and the values that were tried for its parameters.
RULES = {
    Warehouse: (order_up_to, {"least": [2, 2.5, 3], "most": [5, 5.5, 6, 6.5]}),
    Bakery: (bake_to_forecast, {"cover": [0.9, 1, 1.1, 1.2], "trust": [0.5, 0.75, 1]}),
    CallCentre: (staff_to_forecast, {"cover": [0.9, 1, 1.1], "trust": [0.5, 0.75, 1]}),
    Servers: (keep_headroom, {"headroom": [0.8, 0.9, 1], "urgency": [0.2, 0.4, 0.8], "slack": [1, 1.5, 2]}),
    Battery: (buy_low_sell_high, {"low": [6e-5, 7e-5, 8e-5, 9e-5], "high": [1.2e-4, 1.3e-4, 1.4e-4, 1.5e-4]}),
    Reservoir: (release_at_high_prices, {"level": [413.5, 414, 414.5, 415, 415.5], "slope": [5, 10, 20, 30]}),
    Pump: (service_on_vibration, {"limit": [3.5, 4, 4.5, 5, 5.5, 6]}),
    WindFarm: (
        service_together,
        {"limit": [25_000, 40_000, 60_000], "calm": [0.12, 0.2, 0.35], "share": [0, 0.2, 0.4]},
    ),
}


def mean_return(problem, rule, episodes, **parameters):
    """On the seeds from 0, which no score uses."""
    env, total = problem(), 0.0
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        for _ in range(env.length):
            obs, reward, *_ = env.step(rule(obs.tolist(), **parameters))
            total += reward
    return total / episodes


if __name__ == "__main__":
    for problem, (rule, grid) in RULES.items():
        tried = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        best = max(tried, key=lambda parameters: mean_return(problem, rule, 100, **parameters))
        print(rule.__name__, best, flush=True)
