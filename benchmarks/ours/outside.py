"""Simulators that connect from outside. They all live in this process, and each waits 20 ms for a step."""

import asyncio
import json
import math
import random
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import aiohttp
import gymnasium as gym
import numpy as np

from ours.live_run import live_run
from ours.runs import command, solve, trained

STEP_SECONDS = 0.02
WINDOW = 8  # Seconds over which rates and times are taken.


class Crowd:
    """In each second, the share `dropping` of them lose their link.

    `waits` has the seconds to each reply, and `steps` counts the steps that they have sent and had answered.
    """

    def __init__(self, port, env_id, count, dropping=0.0):
        self.waits, self.steps, self.is_over = [], 0, False
        self._url, self._env_id, self._count, self._dropping = (
            f"ws://127.0.0.1:{port}/",
            env_id,
            count,
            dropping,
        )

    async def play(self):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(self._simulate(session, seed) for seed in range(self._count)))

    def timed(self):
        self.waits = []
        time.sleep(WINDOW)
        waits = 1000 * np.array(self.waits)
        figures = {
            "replies/s": len(waits) / WINDOW,
            "of linear": len(waits) / WINDOW * STEP_SECONDS / self._count,
        }
        return figures | {"median ms": np.median(waits), "99% within ms": np.quantile(waits, 0.99)}

    async def _simulate(self, session, seed):
        env = gym.make(self._env_id, disable_env_checker=True)
        env.reset(seed=seed)
        while not self.is_over:
            with suppress(aiohttp.ClientError, TypeError):  # A closed link gives no text.
                async with session.ws_connect(self._url) as link:
                    await self._converse(link, env)
            await asyncio.sleep(0.1)

    async def _converse(self, link, env):
        message = {"obs": env.reset()[0].tolist()}
        drops_at = time.monotonic() + (random.expovariate(self._dropping) if self._dropping else math.inf)
        while not self.is_over and time.monotonic() < drops_at:
            asked = time.perf_counter()
            await link.send_str(json.dumps(message))
            reply = json.loads(await link.receive_str())
            self.waits.append(time.perf_counter() - asked)
            self.steps += "reward" in message
            await asyncio.sleep(STEP_SECONDS)
            if "action" in reply:
                obs, reward, terminated, truncated, _ = env.step(reply["action"])
                message = {"obs": obs.tolist(), "reward": float(reward)}
                message |= {"terminated": bool(terminated), "truncated": bool(truncated)}
            else:
                message = {"obs": env.reset()[0].tolist()}


@contextmanager
def crowd(env_id, count, dropping=0.0):
    """Yield them, and the port that they keep trying."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    simulators = Crowd(port, env_id, count, dropping)
    threading.Thread(target=asyncio.run, args=(simulators.play(),), daemon=True).start()
    try:
        yield simulators, port
    finally:
        simulators.is_over = True


def _at(port):
    return {"outside.address": f"127.0.0.1:{port}"}


def training(seed, simulators):
    """On Ray, with one worker. The learner is busy throughout."""
    settings = {"env.id": "CartPole-v1", "seed": seed, "eval.episodes": 0, "actors.count": 1}
    with crowd("CartPole-v1", simulators) as (playing, port), live_run(None, settings | _at(port)) as run:
        run.wait_until(lambda report: report["updates"] > 1500)
        return playing.timed()


def serving(seed, simulators):
    settings = {"env.id": "CartPole-v1", "seed": seed, "stop.env_steps": 1100}
    with trained(None, settings, local=True) as run, crowd("CartPole-v1", simulators) as (playing, port):
        words = [*command("serve", str(run), {}), "--port", str(port)]
        with subprocess.Popen(words, stdout=subprocess.PIPE) as server:
            try:
                server.stdout.readline()
                time.sleep(2)
                return playing.timed()
            finally:
                server.terminate()


def lander(seed, simulators):
    """The steps to a return of 200, from outside and with the same run's own environments."""
    settings = {"env.id": "LunarLander-v3", "stop.eval_return": 200, "stop.env_steps": 200_000}
    with crowd("LunarLander-v3", simulators) as (_, port):
        outside = solve(
            seed, settings=settings | {"outside.address": f"127.0.0.1:{port}", "outside.wait": True}
        )
    inside = solve(seed, settings=settings)
    return {
        "steps": outside["steps"],
        "best": outside["best"],
        "steps inside": inside["steps"],
        "best inside": inside["best"],
    }


def churn(seed, simulators, seconds):
    """A tenth of the simulators drop in each second, and a worker is killed every 30 seconds."""
    settings = {"env.id": "CartPole-v1", "seed": seed, "actors.count": 2, "replay.capacity": 50_000}
    memory = []
    with (
        crowd("CartPole-v1", simulators, dropping=0.1) as (playing, port),
        live_run(None, settings | _at(port)) as run,
    ):
        run.wait_until(lambda report: report["updates"] > 0)
        for _ in range(seconds // 30):
            run.sleep(30)
            memory.append(sum(process.memory_full_info().pss for process in run.processes()) / 1e6)
            random.choice(run.processes("worker")).kill()
        run.driver.terminate()
        run.driver.wait(120)
        last = run.newest()
    return {
        "steps played": playing.steps,
        "stored": last["replay_steps_added"],
        "counted as lost or dropped": last["replay_steps_lost"] + last["outside_steps_dropped"],
        "episodes cut": last["outside_episodes_cut"],
        "restarts": last["restarts"],
        "best return": last["eval_best_return"],
        "MB, first": memory[0],
        "MB, halfway": memory[len(memory) // 2],
        "MB, last": memory[-1],
    }
