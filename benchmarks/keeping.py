"""The share of a run's time that keeping its state and its replay takes. The aim is under 2%.

The two runs go side by side, for three minutes. Keep the machine otherwise idle.
"""

from harness import Row, main

LANDER = {"env.id": "LunarLander-v3", "eval.every_steps": 10_000}
ROWS = {
    "keeping/LunarLander-v3": Row("ours.keeping:share", 1, preset=None, seconds=180, settings=LANDER),
    "keeping/pong-small": Row("ours.keeping:share", 1, preset="pong-small", seconds=180),
}

if __name__ == "__main__":
    main(__doc__, ROWS, jobs=2)
