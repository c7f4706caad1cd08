"""What the harness calls in a fresh process: one side's training on one task, or the task's baselines."""

import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from tasks.table import TASKS
from tasks.task import baselines, mean_return


def _task(name, changes, fingerprint):
    task = replace(TASKS[name], **changes)
    if task.fingerprint() != fingerprint:
        raise SystemExit(f"{name} has changed since the suite started")
    return task


def random_play_and_rule(seed, **task):
    return baselines(_task(**task))


def apex_rl(seed, code, overrides, **task):
    """Train with the packages in the folder `code`, and score the last agent."""
    task = _task(**task)
    sys.path.insert(0, code)
    import apex

    if not Path(apex.__file__).is_relative_to(code):
        raise SystemExit(f"apex was imported from {apex.__file__}, and not from {code}")
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        apex.train(None, task.settings() | overrides | {"seed": seed}, out=run, local=True, quiet=True)
        seconds = time.process_time()
        agent = apex.load_agent(run, which="latest")
        summary = json.loads((run / "summary.json").read_text())
        reports = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        curve = {row["eval_env_steps"]: row["eval_return"] for row in reports if "eval_return" in row}

    def act(observations, infos):
        masks = [info["action_mask"] for info in infos if "action_mask" in info]
        return agent.act(_stacked(observations, task.leave_out), mask=np.stack(masks) if masks else None)

    def new_player(envs):
        agent.reset()
        return act

    return {
        "return": mean_return(task, new_player),
        "cpu seconds": seconds,
        "findings": summary.get("findings"),  # None from a version that makes no findings.
        "curve": list(curve.items()),
    }


def _stacked(observations, leave_out):
    if not isinstance(observations[0], dict):
        return np.stack(observations)
    keys = [key for key in observations[0] if key not in leave_out]
    return {key: np.stack([obs[key] for obs in observations]) for key in keys}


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
