"""What ale-py's native vector environment needs beyond `gymnasium.make_vec`."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from apex_plumbing.sections import ConfigError

# ALE would clip the rewards that returns are summed from, and start a thread for each core in each worker.
_DEFAULTS = {"reward_clipping": False, "num_threads": 1}


def is_atari(spec: EnvSpec) -> bool:
    return str(spec.vector_entry_point).startswith("ale_py.")


def refuse_episodes_by_life(kwargs: Mapping[str, Any]) -> None:
    for key in "episodic_life", "life_loss_info":
        if kwargs.get(key):
            raise ConfigError(
                f"env.kwargs.{key} ends an episode at each lost life, so returns would not be the game's "
                "score. Remove it. (env.true_scores=false allows it.)"
            )


def make_atari(
    spec: EnvSpec, count: int, kwargs: Mapping[str, Any], filmed: bool, reads_info: bool
) -> VectorEnv[Any, Any, Any]:
    kwargs = {**_DEFAULTS, **kwargs}
    if reads_info and AutoresetMode(kwargs["autoreset_mode"]) is AutoresetMode.SAME_STEP:
        # ALE would give the next episode's info and no `final_info`, so the stepper makes the resets.
        envs = gym.make_vec(spec, count, **{**kwargs, "autoreset_mode": AutoresetMode.NEXT_STEP})
        envs.unwrapped.autoreset_mode = AutoresetMode.DISABLED  # type: ignore[attr-defined]
    else:
        envs = gym.make_vec(spec, count, **kwargs)
    return _Filmed(envs) if filmed else envs


class _Filmed(VectorWrapper):
    """ALE's vector environment cannot render, so this wrapper shows the newest frame that the agent saw."""

    def reset(self, **kwargs: Any) -> Any:
        self._seen = super().reset(**kwargs)
        return self._seen

    def step(self, actions: Any) -> Any:
        self._seen = super().step(actions)  # type: ignore[assignment]
        return self._seen

    def render(self) -> Any:
        frame = np.atleast_3d(self._seen[0][0, -1])
        return (np.broadcast_to(frame, (*frame.shape[:2], 3)).repeat(4, axis=0).repeat(4, axis=1),)
