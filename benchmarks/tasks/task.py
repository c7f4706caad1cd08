"""What a task is, how its episodes are played, and how a return becomes a score."""

import ast
import hashlib
import inspect
import json
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from statistics import mean

import gymnasium as gym
from pettingzoo import ParallelEnv

from tasks.teams import AsOne

TUNING, HELD_OUT = "tuning", "held-out"
FIRST_EPISODE = 10**6  # Scores come from the episodes of this seed and the next ones.
LONGEST_EPISODE = 10_000  # Steps. MinAtar has no limit of its own.
AT_ONCE = 20  # Episodes, so that a network decides for all of them in one call.


@dataclass(frozen=True)
class Task:
    """One row of the suite.

    Args:
        env: as `env.id`, with its `kwargs`, and the leaves to `leave_out`.
        steps: of training.
        episodes: that score a player.
        reference: the return that scores 1. Or a rule, `(env, observation) -> action`, whose return does.
        source: where the reference comes from.
        scoring_kwargs: replace `kwargs` in the episodes that score, to take noise out of the rewards.
        is_long: it belongs to the tier that runs only on request.
        keys: the settings that say what kind of problem it is, such as `constraints`.
        without: replace the `keys` for the side that does without them. With None, it does not play.
    """

    env: str
    steps: int
    episodes: int
    reference: float | Callable
    source: str
    kwargs: dict = field(default_factory=dict)
    leave_out: tuple = ()
    scoring_kwargs: dict = field(default_factory=dict)
    is_long: bool = False
    keys: dict = field(default_factory=dict)
    without: dict | None = None

    @property
    def limits(self):
        return self.keys.get("constraints", {})

    def make(self, **kwargs):
        if self._is_ours:
            env = pkgutil.resolve_name(self.env)(**self.kwargs | kwargs)
            return AsOne(env) if isinstance(env, ParallelEnv) else env
        if self.env.startswith("MinAtar/") and self.env not in gym.registry:
            pkgutil.resolve_name("minatar.gym:register_envs")()
        return gym.make(self.env, **self.kwargs | kwargs)

    def settings(self):
        """What a run of apex-rl is told: the environment, its `keys` and the steps."""
        naming = {"env.id": self.env, "env.kwargs": self.kwargs, "env.leave_out": list(self.leave_out)}
        return (
            {key: value for key, value in naming.items() if value}
            | self.keys
            | {"stop.env_steps": self.steps}
        )

    def fingerprint(self):
        """Changes with whatever changes an agent's return, which the reference does not."""
        maker = pkgutil.resolve_name(self.env) if self._is_ours else object
        classes = getattr(maker, "__mro__", [maker])
        code = [_code(each) for each in classes if each.__module__.startswith("tasks.")]
        libraries = [version(name) for name in ("gymnasium", "jax", "mujoco", "numpy", "torch")]
        return digest([self.settings(), self.episodes, self.scoring_kwargs, code, libraries])

    def baselines_fingerprint(self):
        """Changes with the rule too. The rule's whole file counts, since it may call on any part of that."""
        rule = _code(inspect.getmodule(inspect.unwrap(self.reference))) if callable(self.reference) else None
        return digest([self.fingerprint(), rule, getattr(self.reference, "__name__", None)])

    @property
    def _is_ours(self):
        return self.env.startswith("tasks.")


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _code(definition):
    """Its source, without comments or layout."""
    return ast.unparse(ast.parse(inspect.getsource(definition)))


def score(value, random, reference):
    """The share of the way from random play's return to the reference."""
    if reference <= random:
        raise ValueError(f"the reference, {reference}, is no better than random play, {random}")
    return (value - random) / (reference - random)


def mean_return(task, new_player):
    return means(task, new_player)["return"]


def means(task, new_player):
    """The mean return, and each cost's, on the task's scoring episodes, which are the same for every player.

    `new_player(envs)` is called as those start their episodes. It gives a function from their observations
    and infos to their actions. One that has ended goes on showing its last observation.
    """
    pool = [task.make(**task.scoring_kwargs) for _ in range(min(task.episodes, AT_ONCE))]
    returns, costs = [], dict.fromkeys(task.limits, 0.0)
    while envs := pool[: task.episodes - len(returns)]:
        starts = [env.reset(seed=FIRST_EPISODE + len(returns) + i) for i, env in enumerate(envs)]
        observations, infos = map(list, zip(*starts, strict=True))
        act, totals, playing = new_player(envs), [0.0] * len(envs), set(range(len(envs)))
        for _ in range(LONGEST_EPISODE):
            actions = act(observations, infos)
            for i in sorted(playing):
                observations[i], reward, terminated, truncated, infos[i] = envs[i].step(actions[i])
                totals[i] += float(reward)
                for key in costs:
                    costs[key] += infos[i][key] / task.episodes
                if terminated or truncated:
                    playing.remove(i)
            if not playing:
                break
        returns += totals
    return {"return": mean(returns)} | costs


def baselines(task):
    """The returns of random play, within any mask, and, if the reference is a rule, of that."""
    actions = task.make().action_space
    actions.seed(0)

    def at_random(observations, infos):
        return [actions.sample(info.get("action_mask")) for info in infos]

    def by_the_rule(envs):
        return lambda observations, infos: list(map(task.reference, envs, observations))

    found = {"random": mean_return(task, lambda envs: at_random)}
    return found | ({"rule": mean_return(task, by_the_rule)} if callable(task.reference) else {})
