"""A JAX environment as pure functions of a whole batch, which a compiler can run beside a policy."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from actors.envs.reading.info_values import INFO, SUCCESS_KEYS, look_up
from replay_service.data.leaf import part_at
from replay_service.data.spec import Spec

FINAL = "final:"  # Before a column's name, it names the observation that a step led to, before any reset.
_NO_LIMIT = 2**30
# For what is seldom run: it compiles in a third of the time, and runs up to four times slower.
_UNOPTIMISED = {"xla_backend_optimization_level": 0}


class Carry(NamedTuple):
    """All that the environments need for their next step. Each has a row for each of them."""

    key: Any
    state: Any
    obs: Any  # By column.
    step: Any  # In the episode.
    trusts_finals: Any  # False once a last observation has differed from that of a step which ended nothing.


class JaxBatch:
    """A step gives the next observation's columns, those under `FINAL`, the reward, the flags and `INFO`.

    An episode's last step resets it, so its observation is the next episode's first.

    Attributes:
        step: takes a `Carry` and the actions, and gives the next `Carry` and the results.
        step_seldom: the same, for a caller that takes only a few steps.
    """

    def __init__(self, env: Any, params: Any, spec: Spec, info_keys: tuple[str, ...]) -> None:
        self._env = env
        self._params = params
        self._spec = spec
        self._info_keys = (*SUCCESS_KEYS, *info_keys)
        self._reset = jax.jit(jax.vmap(self._reset_one), compiler_options=_UNOPTIMISED)
        self.step = jax.jit(jax.vmap(self._step_one))
        self.step_seldom = jax.jit(self.step, compiler_options=_UNOPTIMISED)

    def reset(self, seeds: np.ndarray) -> Carry:
        carry: Carry = self._reset(seeds.astype(np.uint32))
        return carry

    def _reset_one(self, seed: Any) -> Carry:
        key, first = jax.random.split(jax.random.PRNGKey(seed))
        obs, state = self._env.reset(first, self._params)
        carry = Carry(key, state, self._columns(obs), jnp.int32(0), jnp.bool_(True))
        # A loop's state must keep its types, and a reset may give 0 where a step gives 0.0.
        action = self._spec.nest_action(np.zeros((1, *self._spec.action.shape), self._spec.action.dtype))
        later, _ = jax.eval_shape(self._stepped, carry, self._spec.action_at(action, 0))
        return _like(carry, later)

    def _step_one(self, carry: Carry, action: Any) -> tuple[Carry, dict[str, Any]]:
        after, results = self._stepped(carry, action)
        return _like(after, carry), results

    def _stepped(self, carry: Carry, action: Any) -> tuple[Carry, dict[str, Any]]:
        key, own = jax.random.split(carry.key)
        obs, final, state, reward, terminated, truncated, info = self._transition(own, carry, action)
        terminated = jnp.reshape(terminated, ()).astype(bool)
        truncated = jnp.reshape(truncated, ()).astype(bool) & ~terminated
        is_over = terminated | truncated
        # A wrapper may change the observation, and not the last one. Then the one before stands in.
        final = final or carry.obs
        are_same = jnp.stack([jnp.allclose(final[name], obs[name], 1e-3, 1e-3) for name in obs]).all()
        trusts = carry.trusts_finals & (is_over | are_same)
        results = obs | {FINAL + name: jnp.where(trusts, final[name], carry.obs[name]) for name in obs}
        results |= {"reward": jnp.reshape(reward, ()), "terminated": terminated, "truncated": truncated}
        results["length"] = carry.step + 1
        for name in self._info_keys:
            if (value := look_up(info, name)) is not None:
                results[INFO + name] = jnp.reshape(value, ())
        return Carry(key, state, obs, jnp.where(is_over, 0, carry.step + 1), trusts), results

    def _transition(self, key: Any, carry: Carry, action: Any) -> tuple[Any, ...]:
        """The next columns, the final ones if given, the state, the reward, both flags, and `info`."""
        env, params = self._env, self._params
        if self._has_plain_old_step():
            return self._old_transition(key, carry, action)
        obs, state, reward, *flags, info = env.step(key, carry.state, action, params)
        if len(flags) == 1:
            is_late = carry.step + 1 >= getattr(params, "max_steps_in_episode", _NO_LIMIT)
            flags = [flags[0] & ~is_late, flags[0] & is_late]
        columns = self._columns(obs)
        last = info.get("final_observation")
        if jax.tree.map(jnp.shape, last) != jax.tree.map(jnp.shape, obs):
            return columns, None, state, reward, *flags, info
        return columns, self._columns(last), state, reward, *flags, info

    def _has_plain_old_step(self) -> bool:
        owner = next((kind for kind in type(self._env).__mro__ if "step" in vars(kind)), object)
        return owner.__module__ == "gymnax.environments.environment" and not hasattr(owner, "is_truncated")

    def _old_transition(self, key: Any, carry: Carry, action: Any) -> tuple[Any, ...]:
        """The old `step` hides the last observation, and has one flag for both ends. Its parts do not."""
        env, params = self._env, self._params
        stepping, resetting = jax.random.split(key)
        last, state, reward, done, info = env.step_env(stepping, carry.state, action, params)
        is_late = carry.step + 1 >= getattr(params, "max_steps_in_episode", _NO_LIMIT)
        would_end = False
        if hasattr(params, "max_steps_in_episode") and hasattr(params, "replace"):
            unlimited = params.replace(max_steps_in_episode=_NO_LIMIT)
            would_end = env.step_env(stepping, carry.state, action, unlimited)[3]
        first = env.reset_env(resetting, params)
        done = jnp.reshape(done, ()).astype(bool)
        obs, state = jax.tree.map(lambda new, old: jnp.where(done, new, old), first, (last, state))
        return (
            self._columns(obs),
            self._columns(last),
            state,
            reward,
            done & (~is_late | would_end),
            done,
            info,
        )

    def _columns(self, obs: Any) -> dict[str, Any]:
        columns = {}
        for name, leaf in self._spec.observed.items():
            values = jnp.asarray(part_at(obs, leaf.path))
            if values.size != leaf.size:
                raise ValueError(f"{name} has shape {values.shape}, and its space {leaf.shape}")
            columns[name] = values.reshape(leaf.shape).astype(jax.dtypes.canonicalize_dtype(leaf.dtype))
        return columns


def _like(values: Carry, model: Carry) -> Carry:
    same: Carry = jax.tree.map(
        lambda own, other: jnp.asarray(own).astype(other.dtype).reshape(other.shape), values, model
    )
    return same
