"""What the harness calls in a fresh process: one side's training on one task, or the task's baselines."""

import json
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from tasks.table import TASKS
from tasks.task import baselines, mean_return, means
from tasks.teams import AsOne


def _task(name, changes, fingerprint):
    task = replace(TASKS[name], **changes)
    if task.fingerprint() != fingerprint:
        raise SystemExit(f"{name} has changed since the suite started")
    return task


def random_play_and_rule(seed, **task):
    return baselines(_task(**task))


def apex_rl(seed, code, overrides, has_keys=True, **task):
    """Train with the packages in the folder `code`, and score the last agent."""
    task = _task(**task)
    sys.path.insert(0, code)
    import apex

    if not Path(apex.__file__).is_relative_to(code):
        raise SystemExit(f"apex was imported from {apex.__file__}, and not from {code}")
    told = task if has_keys else replace(task, keys=task.without)
    return _trained(task, told.settings() | overrides | {"seed": seed})


def with_a_fixed_penalty(seed, name, price):
    """A task's cost is taken off its rewards at a fixed `price`, in place of `constraints`."""
    task = TASKS[name]
    [key] = task.limits
    penalty = {"env.wrappers": [{"tasks.applied:Penalised": {"key": key, "price": price}}]}
    figures = _trained(task, replace(task, keys=penalty).settings() | {"seed": seed})
    return {figure: figures[figure] for figure in ("return", key)}


def _trained(task, settings):
    import apex

    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        apex.train(None, settings, out=run, local=True, quiet=True)
        seconds = time.process_time()
        figures = means(task, _player(task, run, "latest"))
        if task.limits:  # The last agent may stray over a limit, and the best one is chosen by it.
            figures["best agent"] = means(task, _player(task, run, "best"))
        summary = json.loads((run / "summary.json").read_text())
        reports = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        curve = {row["eval_env_steps"]: row["eval_return"] for row in reports if "eval_return" in row}

    return figures | {
        "cpu seconds": seconds,
        "findings": summary.get("findings"),  # None from a version that makes no findings.
        "curve": list(curve.items()),
    }


def _player(task, run, which):
    import apex

    if isinstance(env := task.make(), AsOne):
        agents = {name: apex.load_agent(run, which, name) for name in env.action_space}
        return lambda envs: partial(_team_actions, agents)
    agent = apex.load_agent(run, which)

    def act(observations, infos):
        masks = [info["action_mask"] for info in infos if "action_mask" in info]
        return agent.act(_stacked(observations, task.leave_out), mask=np.stack(masks) if masks else None)

    def new_player(envs):
        agent.reset()
        return act

    return new_player


def _team_actions(agents, observations, infos):
    actions = {
        name: agent.act(np.stack([obs[name] for obs in observations])) for name, agent in agents.items()
    }
    return [{name: of_agent[env] for name, of_agent in actions.items()} for env in range(len(observations))]


def _stacked(observations, leave_out):
    if not isinstance(observations[0], dict):
        return np.stack(observations)
    keys = [key for key in observations[0] if key not in leave_out]
    return {key: tuple(obs[key] for obs in observations) for key in keys}


def sb3(seed, **task):
    """SB3 on its defaults, with one thread: DQN or SAC, and PPO for the actions that neither takes."""
    import torch
    from stable_baselines3 import DQN, PPO, SAC

    torch.set_num_threads(1)
    task = _task(**task)
    env, views = task.make(), []
    if isinstance(env.observation_space, Dict):  # SB3's convolutions need larger images than MiniGrid's.
        kept = [key for key in env.observation_space if key not in task.leave_out]
        views.append(gym.wrappers.FilterObservation(env, kept))
        views.append(env := gym.wrappers.FlattenObservation(views[0]))
    algorithm = {Discrete: DQN, Box: SAC}.get(type(env.action_space), PPO)
    model = algorithm("MlpPolicy", env, seed=seed, device="cpu").learn(task.steps)
    seconds = time.process_time()

    def act(observations, infos):
        for view in views:
            observations = list(map(view.observation, observations))
        actions = model.predict(np.stack(observations), deterministic=True)[0]
        return actions.astype(env.action_space.dtype)

    return {"return": mean_return(task, lambda envs: act), "cpu seconds": seconds, "findings": None}
