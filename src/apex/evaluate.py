"""Plays saved agents in the environment that they were trained on."""

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled

from actors.collect_stats import CollectStats
from actors.envs.factory import EnvFactory
from actors.evaluator import GREEDY, Evaluator
from actors.rollout import Rollout
from actors.settings import EnvSettings
from apex.checkpoint.manifest import Manifest
from apex.config import yaml_text
from apex.config.schema import FaultSettings
from apex.plan.seeds import derive_seed
from apex.trial import trial, try_a_step
from apex_plumbing.sections import ConfigError
from learner.policy import Policy

_VIDEO_FORMATS = (".mp4", ".gif")


def evaluate(
    manifest: Manifest, policies: Mapping[str, Policy], episodes: int | None, seed: int | None
) -> CollectStats:
    """Without `episodes` and `seed`, this repeats the run's own evaluation of these weights."""
    settings = manifest.eval.model_copy(update={"episodes": episodes or manifest.eval.episodes or 10})
    envs = _envs(manifest)
    with trial(envs, manifest.roster, FaultSettings()) as (stepper, _):
        try_a_step(stepper, policies)
    with closing(
        Evaluator(partial(envs.stepper, roster=manifest.roster), lambda: policies, settings)
    ) as evaluator:
        return evaluator.evaluate(_seed(manifest, seed))


def record_video(manifest: Manifest, policies: Mapping[str, Policy], seed: int | None, out: Path) -> None:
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
        _film(manifest, policies, seed, out, imageio.get_writer)
    except (OSError, DependencyNotInstalled) as error:
        raise ConfigError(f"--video: cannot record {out}: {error}") from error


def _film(
    manifest: Manifest,
    policies: Mapping[str, Policy],
    seed: int | None,
    out: Path,
    writer: Callable[..., Any],
) -> None:
    try:
        stepper = _envs(manifest).stepper(1, manifest.roster, render_mode="rgb_array")
    except TypeError as error:
        raise ConfigError(f"--video: the environment takes no render_mode='rgb_array': {error}") from None
    with closing(stepper):
        collector = Rollout(stepper, policies)
        fps = stepper.metadata.get("render_fps") or 30
        collector.reset(_seed(manifest, seed))
        if (first := np.asarray(stepper.render())).ndim != 3:
            raise ConfigError("--video: the environment gives no picture under render_mode='rgb_array'")
        is_gif = out.suffix.lower() == ".gif"
        pace = {"duration": max(1000 / fps, 20), "loop": 0} if is_gif else {"fps": fps, "macro_block_size": 2}
        out.parent.mkdir(parents=True, exist_ok=True)
        with writer(out, mode="I", **pace) as video:
            video.append_data(first)
            for _ in range(manifest.eval.max_steps):
                is_over = collector.steps(1, dict.fromkeys(policies, GREEDY)).n_episodes
                video.append_data(np.asarray(stepper.render()))
                if is_over:
                    break


def _envs(manifest: Manifest) -> EnvFactory:
    return EnvFactory(EnvSettings.model_validate(yaml_text.parse(manifest.env, "the checkpoint's env")))


def _seed(manifest: Manifest, seed: int | None) -> int:
    return derive_seed(manifest.seed, "eval", manifest.updates) if seed is None else derive_seed(seed, "eval")
