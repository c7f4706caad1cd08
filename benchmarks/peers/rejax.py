"""rejax, whose whole training loop is one XLA program.

For the time to a score, its algorithms have the settings that its repository gives for the task. It gives
none for PQN on Breakout, which has those of the other two.
"""

import math
import time

import jax
import rejax
from rejax.evaluate import evaluate

from harness import age

TANH = {"agent_kwargs": {"activation": "tanh"}}
PPO = TANH | {"num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5}
PPO |= {"learning_rate": 7.5e-4, "max_grad_norm": 0.5}
# The rate of random actions falls over half of `total_timesteps`.
FALLING_EPSILON = {"eps_end": 0.05, "exploration_fraction": 0.5, "max_grad_norm": 10}
PQN = FALLING_EPSILON | {"num_envs": 16, "num_steps": 128, "num_epochs": 5, "total_timesteps": 524_288}
DQN = FALLING_EPSILON | {"agent": "DuelingQNetwork", "num_envs": 10, "num_epochs": 5, "batch_size": 100}
DQN |= {"learning_rate": 1e-3, "total_timesteps": 100_000}
SETTINGS = {
    "CartPole-v1": {
        "PPO": PPO,
        "PQN": PQN,
        "DQN": DQN | {"buffer_size": 50_000, "fill_buffer": 5000, "polyak": 0.98},
    },
    "Acrobot-v1": {
        "PPO": PPO | {"normalize_observations": True},
        "PQN": PQN,
        "DQN": DQN | {"buffer_size": 10_000, "fill_buffer": 1000, "target_update_freq": 200, "polyak": 0},
    },
    "Breakout-MinAtar": {
        "PPO": TANH
        | {"num_envs": 32, "num_steps": 32, "num_epochs": 4, "num_minibatches": 4}
        | {"learning_rate": 2.57e-4, "max_grad_norm": 1, "gamma": 0.995},
        "PQN": PQN,
    },
}


def steps(seed, count=2048 * 200):
    """Steps a second on gymnax's CartPole, after compiling, with the sizes of our PPO."""
    ppo = rejax.PPO.create(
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


def solve(seed, env, algorithm, target, every, episodes, cut_off):
    """Train until an evaluation reaches `target`, or the process is `cut_off` seconds old."""
    learner = getattr(rejax, algorithm).create(env=env, **SETTINGS[env][algorithm])
    iterations = math.ceil(every / learner.num_envs / getattr(learner, "num_steps", 1))

    @jax.jit
    def train_and_evaluate(state):
        state = jax.lax.fori_loop(0, iterations, lambda _, each: learner.train_iteration(each), state)
        limit = learner.env_params.max_steps_in_episode
        _, returns = evaluate(
            learner.make_act(state), state.rng, learner.env, learner.env_params, episodes, limit
        )
        return state, returns.mean()

    # A number that is weakly typed only at first would have the program compiled twice.
    state = jax.tree.map(lambda x: x.astype(x.dtype), jax.jit(learner.init_state)(jax.random.PRNGKey(seed)))
    best = -math.inf
    while best < target and age() < cut_off:
        state, score = train_and_evaluate(state)
        best = max(best, float(score))
    return {"seconds": age() if best >= target else math.inf, "best": best, "steps": int(state.global_step)}
