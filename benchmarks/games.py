"""How well do the game presets play? Trains each, with and without past versions, then tabulates.

    python benchmarks/games.py [--report] [--share I N]

Finished runs are kept in out/games, so this can be stopped and started again. The presets were tuned on
seeds from 100.
"""

import json
import shutil

import apex
import game_players
import study
from harness import OUT

FOLDER = OUT / "games"
GAMES = 1000
SEARCHES = {"tictactoe": game_players.perfect_tictactoe, "connect-four": game_players.two_moves_deep}
JOBS = [("tictactoe", "preset", seed) for seed in range(3)]
JOBS += [("connect-four", variant, seed) for seed in range(2) for variant in ("past", "plain")]
VARIANTS = {"preset": {}, "past": {"agents.past": 0.5}, "plain": {"agents.past": 0}}


def path(preset, variant, seed):
    return FOLDER / f"{preset}-{variant}-{seed}.json"


def latest(*job):
    return path(*job).with_suffix("") / "checkpoints/latest"


def outcomes(job, opponent, opening=0):
    settings = {"eval.opponent": opponent, "eval.random_opening": opening}
    info = apex.evaluate(latest(*job), settings, episodes=GAMES, seed=10**6)["info"]
    return " / ".join(f"{GAMES * info[outcome]:.0f}" for outcome in ("won", "drawn", "lost"))


def train(*job):
    preset, variant, seed = job
    run = path(*job).with_suffix("")
    shutil.rmtree(run, ignore_errors=True)
    result = apex.train(preset, VARIANTS[variant] | {"seed": seed}, out=run, local=True, quiet=True)
    return {
        "seconds": round(result.seconds),
        "random": outcomes(job, "random"),
        "search": outcomes(job, SEARCHES[preset]),
    }


def report():
    print("Games won / drawn / lost by the last agent\n")
    print(
        "| Preset | Variant | Seed | Seconds | Against random | Against the search |"
        + "\n|---"
        + "|---" * 5
        + "|"
    )
    for job in JOBS:
        if path(*job).exists():
            print("|", " | ".join(map(str, [*job, *json.loads(path(*job).read_text()).values()])), "|")
    for seed in range(2):
        past, plain = (("connect-four", variant, seed) for variant in ("past", "plain"))
        if path(*past).exists() and path(*plain).exists():
            print(
                f"Seed {seed}, past against plain, after 4 random moves: {outcomes(past, latest(*plain), 4)}"
            )


if __name__ == "__main__":
    study.main(__doc__, JOBS, path, train, report)
