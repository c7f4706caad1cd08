"""rejax, whose whole training loop is one XLA program."""

import time

import jax
from rejax import PPO


def steps(seed, count=2048 * 200):
    """Steps a second on gymnax's CartPole, after compiling, with the sizes of our PPO."""
    ppo = PPO.create(
        env="CartPole-v1",
        total_timesteps=count,
        eval_freq=count,
        num_envs=64,
        num_steps=32,
        num_epochs=4,
        num_minibatches=8,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "relu"},
    )
    key = jax.random.PRNGKey(seed)
    train = jax.jit(ppo.replace(eval_callback=lambda *_: ()).train).lower(key).compile()
    start = time.perf_counter()
    jax.block_until_ready(train(key))
    return {"env_steps/s": count / (time.perf_counter() - start)}
