"""The speed of whole runs and of their parts. Keep the machine otherwise idle."""

from harness import Row, main

DQN = {"env.id": "LunarLander-v3", "algo.name": "dqn"}
SAC = {"env.id": "Pendulum-v1", "algo.name": "sac"}
SMALL_SAC = SAC | {"algo.hidden": [64, 64]}
CARTPOLE = {"env.id": "CartPole-v1", "algo.name": "dqn"}
AS_THE_PEERS = {"algo.hidden": [256, 256], "algo.layer_norm": False, "algo.normalize_obs": False}
WINDOW = 6  # Seconds over which a rate of updates is taken.


def updates():
    def ours(settings, preset=None, seconds=WINDOW, seeds=3):
        arguments = {"preset": preset, "settings": settings, "counter": "updates", "seconds": seconds}
        return Row("ours.runs:rate", seeds, **arguments)

    def peers(algorithm):
        table = f"{algorithm}-updates"
        for peer, library, seeds in ("SB3", "stable_baselines3", 3), ("SBX", "sbx", 5):
            arguments = {"library": library, "algorithm": algorithm, "seconds": WINDOW}
            yield f"{table}/{peer}", Row("peers.sb3:updates", seeds, against=f"{table}/Ray", **arguments)

    work = {"learner.batch_size": 64, "replay.samples_per_insert": 32, "replay.prioritized": True}
    yield "dqn-updates/Ray", ours(CARTPOLE | AS_THE_PEERS | work, seeds=5)
    yield from peers("dqn")
    yield "dqn-updates/RLlib", Row("peers.rllib:updates", against="dqn-updates/Ray", seconds=WINDOW)
    work = {"learner.batch_size": 256, "replay.samples_per_insert": 256}
    yield "sac-updates/Ray", ours(SAC | AS_THE_PEERS | work, seeds=5)
    yield from peers("sac")
    yield "updates/DQN", ours(DQN)
    yield "updates/SAC 64x64", ours(SMALL_SAC)
    yield "updates/minatar", ours({}, "minatar")
    yield "updates/pong", ours({"replay.warmup": 2000, "replay.capacity": 20_000}, "pong", 4 * WINDOW)


def compiling():
    for name, preset, settings in [
        ("DQN", None, DQN),
        ("SAC 64x64", None, SMALL_SAC),
        ("SAC", None, SAC),
        ("minatar", "minatar", {}),
        ("R2D2", "cartpole-memory", {}),
        ("MDQN with a memory", None, {"env.id": "CartPole-v1", "algo.lstm": 64}),
        ("XQC with a memory", None, {"env.id": "Pendulum-v1", "algo.lstm": 64}),
    ]:
        yield f"compiling/{name}", Row("ours.cores:compiling", 1, preset=preset, settings=settings)


def workers():
    for name, preset, settings in [
        ("CartPole", None, CARTPOLE),
        ("CartPole x256", None, CARTPOLE | {"actors.envs": 256}),
        ("CartPole x4096", None, CARTPOLE | {"actors.envs": 4096}),
        ("HalfCheetah", "halfcheetah", {}),
        ("Pong", "pong", {}),
    ]:
        yield f"worker/{name}", Row("ours.cores:worker", 5, preset=preset, settings=settings)
    yield "pool/connect-four", Row("ours.cores:pool")


def waiting():
    """The replay ratio is off, so the learner is busy throughout."""
    settings = CARTPOLE | {"env.wrappers": ["ours.environments:Waiting"], "learner.compile": False}
    settings |= {"replay.samples_per_insert": None, "replay.warmup": 100, "actors.count": 1}
    for envs in 1, 4, 16, 64, 256:
        sized = settings | {"actors.envs": envs, "actors.threads": envs}
        yield (
            f"waiting/{envs}",
            Row("ours.runs:rate", settings=sized, counter="env_steps", after=4, seconds=8),
        )


def frames():
    for game in "Pong", "Seaquest":
        yield f"frames/{game}, stored", Row("ours.frames:stored", game=game)
    for algorithm, preset in ("DQN", "atari"), ("R2D2", "atari-r2d2"):
        for kind, compress in ("plain", False), ("compressed", True):
            yield f"frames/{algorithm}, {kind}", Row("ours.frames:served", preset=preset, compress=compress)


def batched():
    """Equal work: two layers of 64, 64 environments by 32 steps, and four epochs of eight minibatches."""
    ppo = {"algo.name": "ppo", "actors.envs": 64, "learner.compile": True}
    yield "batched/rejax", Row("peers.rejax:steps", 5)
    for name, env in ("gymnax", "gymnax/CartPole-v1"), ("Gymnasium", "CartPole-v1"):
        for where, local in ("local", True), ("Ray", False):
            settings = ppo | {"env.id": env}
            timing = {"counter": "env_steps", "after": 10 if local else 18, "seconds": WINDOW, "local": local}
            yield (
                f"batched/{name}, {where}",
                Row("ours.runs:rate", 5, "batched/rejax", settings=settings, **timing),
            )


def outside():
    yield "outside/training, 256", Row("ours.outside:training", simulators=256)
    yield "outside/training, 64", Row("ours.outside:training", simulators=64)
    yield "outside/serving, 64", Row("ours.outside:serving", simulators=64)
    yield "outside/LunarLander", Row("ours.outside:lander", simulators=64)
    yield "outside/churn", Row("ours.outside:churn", 1, simulators=64, seconds=600)


def others():
    yield "learners/one", Row("ours.learners:samples", count=1)
    yield "learners/two", Row("ours.learners:samples", against="learners/one", count=2)
    for length in 1000, 200, 50:
        yield f"loading/episodes of {length}", Row("ours.datasets:loading", 1, length=length)
    yield "hooks/cartpole", Row("ours.cores:hooks")
    yield "sweep/8 runs", Row("ours.sweep:seconds", 1)
    yield "scale/2 to 64 workers", Row("ours.scale:grow", 1, counts=[2, 16, 64])


if __name__ == "__main__":
    main(
        __doc__,
        dict(
            [*updates(), *compiling(), *workers(), *waiting(), *frames(), *batched(), *outside(), *others()]
        ),
    )
