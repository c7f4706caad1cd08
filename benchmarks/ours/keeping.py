"""The time that a run spends on snapshots and saves.

In local mode every call blocks the run, so the seconds within them are all that they cost.
"""

import inspect
import math
import tempfile
import time
from collections import Counter

import apex
from apex.run.checkpoints import Checkpoints
from apex.run.collection import Collection
from apex.run.snapshots import Snapshots
from apex.runtime.calls import Calls
from harness import OUT
from learner.learner import Learner

KINDS = {inspect.getfile(Checkpoints): "saves", inspect.getfile(Snapshots): "snapshots"}


class Stopwatch:
    """Times methods. A call within another counts for the outer one, so no second counts twice."""

    def __init__(self):
        self.seconds = Counter()
        self.calls = Counter()  # By method, up to the last save.
        self.began = math.inf  # With the checkpoint that comes just before the first step.
        self.ended = None  # Just before the last save.
        self._is_running = False

    def watch(self, owner, name, kind_of):
        """`kind_of` gets a call's arguments, and says what its time counts as, if anything."""
        method = getattr(owner, name)

        def timed(*args, **kwargs):
            self.calls[name] += self.ended is None
            if self._is_running or not (kind := kind_of(*args)):
                return method(*args, **kwargs)
            self._is_running = True
            start = time.perf_counter()
            if kind == "saves":
                self.began = min(self.began, start)
            try:
                return method(*args, **kwargs)
            finally:
                self._is_running = False
                self.seconds["last save" if self.ended else kind] += time.perf_counter() - start

        setattr(owner, name, timed)

    def end(self, *_):
        self.ended = self.ended or time.perf_counter()


def share(seed, preset, seconds, settings=()):
    """A save includes the snapshot that it takes, and the shards' export of replay."""
    stopwatch = Stopwatch()
    # Each stage of a save or of a snapshot is one step of its sequence of calls.
    stopwatch.watch(Calls, "run", lambda _, sequence, *reply: KINDS.get(sequence.gi_code.co_filename))
    stopwatch.watch(Learner, "training_state", lambda _: "snapshots")  # Evaluations ask for these too.
    for name in "save_if_due", "save_alone", "_commit", "_save_with_replay":
        stopwatch.watch(Checkpoints, name, lambda *_: "saves")
    stopwatch.watch(Collection, "close", stopwatch.end)

    stop = {"stop.seconds": seconds, "stop.env_steps": 2_000_000, "stop.eval_return": None}
    with tempfile.TemporaryDirectory(dir=OUT) as run:  # The usual temporary folder may be in memory.
        result = apex.train(preset, dict(settings, seed=seed) | stop, out=run, local=True, quiet=True)
        size = sum(file.stat().st_size for file in (result.out / "checkpoints").rglob("*") if file.is_file())
    spent = stopwatch.seconds
    whole = stopwatch.ended - stopwatch.began
    return {
        "% of the run": 100 * (spent["snapshots"] + spent["saves"]) / whole,
        "% with the last save": 100 * spent.total() / (whole + spent["last save"]),
        "run, s": whole,
        **{f"{kind}, s": spent[kind] for kind in ("snapshots", "saves", "last save")},
        "snapshots": stopwatch.calls["training_state"],
        "saves": stopwatch.calls["_commit"],
        "saves with replay": stopwatch.calls["_save_with_replay"],
        "checkpoints on disk, MB": size / 1e6,
        "steps": result.env_steps,
        "updates": result.updates,
    }
