"""A simulator that connects to `apex train outside.address=...`, or to `apex serve`.

    pip install websockets
    python outside_client.py ws://127.0.0.1:8765/

It needs neither torch nor apex-rl. If its connection is lost, it connects again.
"""

import argparse
import json
import os
import random
import time

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect


class Tank:
    """Keep a leaking tank half full. The observation is its level, and action 1 opens the tap."""

    def reset(self):
        self.level, self.steps = random.random(), 0
        return [self.level]

    def step(self, action):
        self.level = min(max(self.level + (0.05 if action == 1 else -0.05), 0), 1)
        self.steps += 1
        return [self.level], -abs(self.level - 0.5), self.steps == 30


def play(connection, tank):
    """One episode, and its return."""

    def ask(**message):
        connection.send(json.dumps(message))
        reply = json.loads(connection.recv(timeout=600))
        if "error" in reply:
            raise SystemExit(reply["error"])
        return reply

    reply, total, time_is_up = ask(obs=tank.reset()), 0.0, False
    while not time_is_up:
        obs, reward, time_is_up = tank.step(reply["action"])
        reply = ask(obs=obs, reward=reward, truncated=time_is_up)
        total += reward
    return total


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("url")
    parser.add_argument("--episodes", type=float, default=float("inf"))
    parser.add_argument("--patience", type=float, default=120, help="seconds to go on trying to connect")
    options = parser.parse_args()
    token = os.environ.get("APEX_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}

    played, lost_at = 0, None
    while played < options.episodes:
        try:
            with connect(options.url, additional_headers=headers, proxy=None) as connection:
                lost_at = None
                while played < options.episodes:
                    print(f"return {play(connection, Tank()):.2f}", flush=True)
                    played += 1
        except (OSError, WebSocketException) as error:
            if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
                raise SystemExit(error.response.body.decode()) from None
            lost_at = lost_at or time.monotonic()
            if time.monotonic() - lost_at > options.patience:
                raise SystemExit(f"no answer from {options.url}: {error}") from None
            time.sleep(0.5)  # The run may be starting, resuming, or replacing a worker.


if __name__ == "__main__":
    main()
