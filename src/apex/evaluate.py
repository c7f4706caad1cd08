"""Plays a saved agent in the environment that it was trained on."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled

from actors.agent import Agent
from actors.collect_stats import CollectStats
from actors.envs import EnvFactory
from actors.evaluator import Evaluator
from actors.settings import EnvSettings
from apex.checkpoint import Manifest
from apex.config import yaml_text
from apex.run.seeds import derive_seed
from learner.policy import Policy
from replay_service.settings import ConfigError

_VIDEO_FORMATS = (".mp4", ".gif")


def evaluate(manifest: Manifest, policy: Policy, episodes: int | None, seed: int | None) -> CollectStats:
    """Without `episodes` and `seed`, this repeats the run's own evaluation of these weights."""
    settings = manifest.eval.model_copy(update={"episodes": episodes or manifest.eval.episodes or 10})
    envs = _envs(manifest)
    envs.check_agent(policy)
    with closing(Evaluator(envs, lambda: policy, settings)) as evaluator:
        return evaluator.evaluate(_seed(manifest, seed))


def record_video(manifest: Manifest, policy: Policy, seed: int | None, out: Path) -> None:
    """Record one greedy episode."""
    if out.suffix.lower() not in _VIDEO_FORMATS:
        raise ConfigError(f"--video: name a file that ends in {' or '.join(_VIDEO_FORMATS)}, not {out}")
    try:
        import imageio.v2 as imageio
    except ImportError:
        raise ConfigError(
            "--video needs the `video` extra: pip install '.[video]' in the project's folder"
        ) from None
    try:
        _film(manifest, Agent(policy), seed, out, imageio.get_writer)
    except (OSError, DependencyNotInstalled) as error:
        raise ConfigError(f"--video: cannot record {out}: {error}") from error


def _film(manifest: Manifest, agent: Agent, seed: int | None, out: Path, writer: Callable[..., Any]) -> None:
    with closing(_envs(manifest).rendering()) as env:
        obs, _ = env.reset(seed=_seed(manifest, seed))
        first, reward, fps = np.asarray(env.render()), 0.0, env.metadata.get("render_fps") or 30
        if first.ndim != 3:
            raise ConfigError("--video: the environment gives no picture under render_mode='rgb_array'")
        pace = (
            {"duration": max(1000 / fps, 20), "loop": 0}
            if out.suffix.lower() == ".gif"
            else {"fps": fps, "macro_block_size": 2}
        )
        out.parent.mkdir(parents=True, exist_ok=True)
        with writer(out, mode="I", **pace) as video:
            video.append_data(first)
            for _ in range(manifest.eval.max_steps):
                obs, paid, terminated, truncated, _ = env.step(agent.act(obs, reward))
                video.append_data(np.asarray(env.render()))
                reward = float(np.sum(np.asarray(paid)))
                if terminated or truncated:
                    break


def _envs(manifest: Manifest) -> EnvFactory:
    return EnvFactory(EnvSettings.model_validate(yaml_text.parse(manifest.env, "the checkpoint's env")))


def _seed(manifest: Manifest, seed: int | None) -> int:
    return derive_seed(manifest.seed, "eval", manifest.updates) if seed is None else derive_seed(seed, "eval")
