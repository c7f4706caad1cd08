"""What does `apex train env.id=X --local` learn with no other setting? Trains each, then tabulates.

    python benchmarks/defaults.py [--report] [--share I N]

Finished runs are kept in out/defaults, so this can be stopped and started again.
"""

import json
import tempfile

import gymnasium as gym

import apex
import study
from harness import OUT

ENVS = [
    *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1", "MountainCarContinuous-v0"),
    *("Blackjack-v1", "FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4"),
    *("LunarLander-v3", "LunarLanderContinuous-v3", "BipedalWalker-v3"),
]
XQC_STEPS = 60_000  # Of the default 200,000, since XQC's steps take far longer than MDQN's.


def path(env):
    return OUT / "defaults" / f"{env}.json"


def score(env, agent):
    """On episodes that no evaluation of the run has seen."""
    collector = apex.Collector(gym.make_vec(env, 20, "sync"), agent)
    collector.reset(seed=10**6)
    return collector.collect(n_episode=5000 if "Blackjack" in env else 100, max_steps=2000).return_mean


def train(env):
    with tempfile.TemporaryDirectory() as run:
        config = apex.load_config(None, {"env.id": env})
        stop = {"stop.env_steps": XQC_STEPS} if config.algo.name == "xqc" else {}
        apex.train(config, stop, out=run, local=True, quiet=True)
        agents = {"random": None} | {which: apex.load_agent(run, which) for which in ("best", "latest")}
    return {"algorithm": config.algo.name} | {which: score(env, agent) for which, agent in agents.items()}


def report():
    print("| `env.id` | Algorithm | Random play | Best agent | Last agent |\n|---|---|---|---|---|")
    for env in filter(lambda env: path(env).exists(), ENVS):
        name, *scores = json.loads(path(env).read_text()).values()
        cells = (f"{score:,.2f}" if abs(score) < 10 else f"{score:,.0f}" for score in scores)
        print(f"| {env} | {name.upper()} | {' | '.join(cells)} |")


if __name__ == "__main__":
    study.main(__doc__, [(env,) for env in ENVS], path, train, report)
