"""How soon does hindsight replay reach 90% success, beside the same run without it, and beside SB3's?

    python benchmarks/goals.py [bitflip] [pointmaze] [--local] [--seeds 0 1 2]

Keep the machine otherwise idle. The run without hindsight gets the steps that the one with it took. SB3 runs
the first seed, with the preset's settings, and is stopped at twice our median time.
"""

import argparse
import json
import math
from statistics import median

import apex
from harness import OUT, side, train

PRESETS = ("bitflip", "pointmaze")


def measure(preset, seeds, flags):
    config = apex.load_config(preset)
    success = f"eval_info_{config.eval.metric}"
    runs = []
    for seed in seeds:
        words = [preset, f"seed={seed}", "eval.confirm=false"]  # Both sides play each evaluation once.
        reports, _ = train(*words, *flags)
        solved = next(
            (report for report in reports if report.get(success, 0) >= config.stop.eval_metric), None
        )
        steps = int((solved or reports[-1])["eval_env_steps"])
        without, _ = train(*words, "replay.hindsight=0", f"stop.env_steps={steps}", "--local")
        best = max(report.get(success, 0) for report in without)
        runs.append({"seconds": solved["time"] if solved else math.inf, "steps": steps, "without": best})
    cut_off = min(2 * median(run["seconds"] for run in runs), 600)
    peer = side("sb3_goals", "solve", config.to_dict(), seeds[0], cut_off)
    return {"runs": runs, "peer": peer, "cut_off": cut_off}


def row(preset, found):
    seconds, steps, without = (
        ", ".join(format(run[name], form) for run in found["runs"])
        for name, form in (("seconds", ".1f"), ("steps", ","), ("without", ".0%"))
    )
    peer = found["peer"]
    theirs = f"{peer['solved_at']:.1f}"
    if peer["solved_at"] == math.inf:
        theirs = f"over {found['cut_off']:.0f}: at most {peer['success']:.0%} by {peer['steps']:,} steps"
    return f"| `{preset}` | {seconds} | {steps} | {without} | {theirs} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--local", action="store_true", help="time our runs without Ray")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    if unknown := set(given.presets) - set(PRESETS):
        parser.error(f"{unknown.pop()} is none of {', '.join(PRESETS)}")
    OUT.mkdir(exist_ok=True)
    print("| Preset | Seconds to 90% | Steps | Best success without hindsight | SB3's seconds |")
    print("|---" * 5 + "|")
    for preset in given.presets:
        found = measure(preset, given.seeds, ["--local"] * given.local)
        (OUT / f"goals-{preset}{'-local' * given.local}.json").write_text(json.dumps(found))
        print(row(preset, found), flush=True)
