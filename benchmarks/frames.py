"""Atari's frames in replay: the bytes that a step takes, and what one shard serves beside the release's.

    python benchmarks/frames.py

It takes two to three minutes on an idle machine. Each figure is the median of three seeds, with the range.
"""

from statistics import median

from harness import side

SEEDS = [0, 1, 2]
SECONDS = 1.5  # For which a shard serves each case, on each seed.


def spread(values, form=",.0f"):
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def by_column(seeds, form=",.0f"):
    return {name: spread([found[name] for found in seeds], form) for name in seeds[0]}


def over_the_release(seeds, release):
    pairs = list(zip(seeds, release, strict=True))
    return {
        f"{name} over the release": spread([ours[name] / theirs[name] for ours, theirs in pairs], ".2f")
        for name in seeds[0]
    }


def print_table(title, rows):
    columns = next(iter(rows.values()))
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells.values())} |")


if __name__ == "__main__":
    release = side("ours_frames", "served", SEEDS, SECONDS, release=True)
    ours = side("ours_frames", "everything", SEEDS, SECONDS)
    served = {
        f"{algorithm}, {kind}": by_column(seeds) | over_the_release(seeds, release[algorithm]["the release"])
        for algorithm in release
        for kind, seeds in (release[algorithm] | ours["served"][algorithm]).items()
    }
    staged = {algorithm: by_column(seeds, ".1f") for algorithm, seeds in ours["staged"].items()}
    print_table("Bytes a step in replay", {game: by_column(seeds) for game, seeds in ours["stored"].items()})
    print_table("One shard on Ray, Seaquest; bytes are those sent for a trained step", served)
    print_table("The learner's CPU ms to merge and stack a batch", staged)
