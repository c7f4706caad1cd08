"""Plays saved agents greedily, as their run's evaluations did."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled

from actors.evaluator import GREEDY, Evaluator, EvaluatorSpec, as_result
from actors.rollout import Rollout
from actors.settings import LARGEST_SEED, EvalSettings
from apex.checkpoint.agents import SavedAgent, build_policies, is_agents_code, read_agent
from apex.checkpoint.manifest import Manifest
from apex.checkpoint.opponent_runs import OpponentRuns
from apex.checkpoint.opponents import check_fixed_players_play, seated_for_evaluation
from apex.cluster.kept_code import importable
from apex.config.evaluation import evaluation_config
from apex.config.layers import dotted_keys
from apex.folder.files import replacing
from apex.metrics.info_values import InfoValues
from apex.task.baselines import try_baselines
from apex.task.evaluation_envs import evaluation_envs
from apex_plumbing.packages import how_to_install
from apex_plumbing.sections import ConfigError
from apex_plumbing.seeds import derive_seed
from replay_service.data.spec import Spec

_VIDEO_FORMATS = (".mp4", ".gif")


def evaluate(
    run: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    which: str = "best",
) -> dict[str, Any]:
    """Play a trained agent greedily. With no arguments but `run`, this repeats the run's own evaluation.

    Args:
        run: a run folder, or one checkpoint in it.
        overrides: settings such as `{"eval.env.kwargs.size": 15}`, and objects that must be given again.
        which: `"best"` or `"latest"`.

    Returns:
        What `apex eval --json` prints: `episodes`, `return_mean`, `return_std`, `length_mean`, `returns`,
        the means of `info` and of any `costs`, and for a game those of the `agents`. If the overrides name
        `eval.baselines`, `baselines` has their mean returns on the same episodes.
    """
    with importable(Path(run)):
        return SavedAgents(read_agent(run, which), overrides or {}, episodes, seed).play()


class SavedAgents:
    """A checkpoint's policies, with the environment that they are to play in."""

    def __init__(
        self,
        saved: SavedAgent,
        overrides: Mapping[str, Any],
        episodes: int | None,
        seed: int | None,
    ) -> None:
        if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed <= LARGEST_SEED):
            raise ConfigError(f"seed: should be a whole number from 0 to {LARGEST_SEED} (got {seed!r})")
        given = dotted_keys(overrides)
        if seed is not None and given.get("eval.seed") is not None:
            raise ConfigError("the seed is given twice, once as eval.seed: remove one of the two")
        code = {key: value for key, value in given.items() if is_agents_code(key)}
        settings = {key: value for key, value in given.items() if key not in code}
        manifest, policies = build_policies(saved, code)
        self._manifest = manifest
        self._policies = policies
        count = {} if episodes is None else {"eval.episodes": episodes}
        stored = manifest.settings()
        stored["eval"]["episodes"] = manifest.eval.episodes or EvalSettings().episodes
        stored["eval"][
            "baselines"
        ] = ()  # They may be slow, or gone, so they play only if they are asked for.
        self._config = evaluation_config(stored, settings | count)
        if not self._config.eval.episodes:
            raise ConfigError("eval.episodes: an evaluation needs at least one")
        envs, _ = evaluation_envs(self._config, manifest.roster, policies)
        check_fixed_players_play(self._config, manifest.roster, manifest.agents.get("fixed", {}))
        opponents = OpponentRuns.of(saved.folder, manifest, given_again=settings)
        self._envs, _ = seated_for_evaluation(envs, self._config, manifest.roster, policies, opponents)
        try_baselines(self._config.eval.baselines, self._config, self._envs, manifest.roster)
        if seed is None and "eval.seed" in given:
            seed = self._config.eval.seed
        self._seed = _own_seed(manifest) if seed is None else derive_seed(int(seed), "eval")
        self._is_repeat = seed is None

    @property
    def note(self) -> str | None:
        """Says so if the run has `eval.seed`, and these are other episodes although no seed was given."""
        shared = self._config.eval.seed
        if not self._is_repeat or shared is None or self._seed == derive_seed(shared, "eval"):
            return None
        return f"these episodes confirmed the agent's score; add eval.seed={shared} to play the shared ones"

    def play(self) -> dict[str, Any]:
        spec = EvaluatorSpec(self._envs, self._manifest.roster, lambda: self._policies, self._config.eval)
        with closing(Evaluator(spec)) as evaluator:
            stats = evaluator.evaluate(self._seed)
            baselines = {
                str(name): played.return_mean
                for name in self._config.eval.baselines
                if (played := evaluator.evaluate_baseline(name, self._seed))
            }
        assert stats is not None
        info = InfoValues(self._config.info_keys, None)
        info.evaluated(stats)
        for problem in info.take_problems(is_over=True, evaluates=True):
            warnings.warn(problem, stacklevel=3)
        for key in sorted(stats.costs.keys() - stats.costs_seen):
            warnings.warn(f"no step had {key!r} in its info, so that cost counts as 0", stacklevel=3)
        return as_result(stats) | ({"baselines": baselines} if baselines else {})

    def record_video(self, out: Path) -> None:
        """Record one episode."""
        if out.suffix.lower() not in _VIDEO_FORMATS:
            raise ConfigError(f"--video: name a file that ends in {' or '.join(_VIDEO_FORMATS)}, not {out}")
        try:
            import imageio.v2 as imageio
        except ImportError:
            raise ConfigError(f"--video needs the `video` extra: {how_to_install('video')}") from None
        try:
            self._film(out, imageio.get_writer)
        except (OSError, DependencyNotInstalled) as error:
            raise ConfigError(f"--video: cannot record {out}: {error}") from error

    def _film(self, out: Path, writer: Callable[..., Any]) -> None:
        try:
            stepper = self._envs.stepper(
                1, self._manifest.roster.with_specs(Spec.for_acting), render_mode="rgb_array"
            )
        except TypeError as error:
            raise ConfigError(f"--video: the environment takes no render_mode='rgb_array': {error}") from None
        with closing(stepper):
            rollout = Rollout(stepper, self._policies)
            fps = stepper.metadata.get("render_fps") or 30
            greedy = dict.fromkeys(self._policies, GREEDY)
            rollout.reset(self._seed)
            rollout.steps(0, greedy)  # Leaves out the games that opponents ended before our first turn.
            if (first := np.asarray(stepper.render())).ndim != 3:
                raise ConfigError("--video: the environment gives no picture under render_mode='rgb_array'")
            gif_pace = {"duration": max(1000 / fps, 20), "loop": 0}
            pace = gif_pace if out.suffix.lower() == ".gif" else {"fps": fps, "macro_block_size": 2}
            with replacing(out) as file, writer(file, mode="I", **pace) as video:
                video.append_data(first)
                for _ in range(self._config.eval.max_steps):
                    is_over = rollout.steps(1, greedy).n_episodes
                    video.append_data(np.asarray(stepper.render()))
                    if is_over:
                        break


def _own_seed(manifest: Manifest) -> int:
    """That of the agent's reported evaluation; or, if none is stored, the one that a run plays first."""
    if manifest.eval_seed is not None:
        return manifest.eval_seed
    if manifest.eval.seed is not None:
        return derive_seed(manifest.eval.seed, "eval")
    return derive_seed(manifest.seed, "eval", manifest.updates)
