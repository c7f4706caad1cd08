"""Holds a simulated run to the rules of docs/faults.md on what it keeps: whole states, and saved agents."""

import hashlib

from apex.checkpoint.folder import Saved

MOST_LOST_CALLS = 4  # Of a slow learner, each of which takes over a second.
OWN_FILES = [
    "notes.txt",
    "checkpoints/latest/data-copy/agent.safetensors",
    "checkpoints/mine/data-0/agent.txt",
]


def digest(weights, state):
    """Of all that has been learnt. The random generator moves on between updates too."""
    arrays = sorted((weights | state).items())
    return hashlib.sha1(b"".join(v.tobytes() for name, v in arrays if not name.startswith("rng/"))).digest()


def digest_of_learner(learner):
    weights, state = learner.training_state()["default"]
    return digest(weights.arrays, state)


def digest_of_checkpoint(saved):
    return digest(saved.by_policy("agent")["default"], saved.by_policy("learner")["default"])


def opened(folder):
    return Saved(folder) if (folder / "manifest.json").exists() else None


def terms(manifest):
    return manifest.env, manifest.eval.max_steps


class Keeping:
    """It hears of all that learners and checkpoints do, over all of a run's resumes.

    What it finds wrong is raised by `check`, since the run would take an error for a fault of its own.
    """

    def __init__(self, run, interval):
        self._run = run
        self._interval = interval
        self._problems = []
        self._moments = set()  # The digest of every state that a learner has had.
        self._replies = {}  # By a reply's id, the reply and the digest of the state that it left.
        self._own_files = []
        self._bests = []  # The manifests of the best agents that no other has beaten.

    def start_process(self, schedule):
        self._schedule = schedule
        self._heard = []  # The digests that this driver has heard of, since it last built a learner.
        self._last_commit = None

    def leave_own_files(self):
        self._own_files = [self._run / name for name in OWN_FILES]
        for path in self._own_files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()

    def built(self, learner):
        state = digest_of_learner(learner)
        if opened(self._run / "checkpoints/latest"):
            self._check_state(state, "a new learner")
        self._heard = []
        self._moments.add(state)

    def learnt(self, learner, progress):
        state = digest_of_learner(learner)
        self._moments.add(state)
        self._replies[id(progress)] = progress, state

    def heard(self, progress):
        if progress.updates:
            self._heard.append(self._replies[id(progress)][1])

    def committing(self, folder, new):
        old = (saved := opened(folder)) and saved.manifest
        if old and folder.name == "latest":
            is_later = new.updates >= old.updates and new.env_steps >= old.env_steps
            self._expect(is_later, "an earlier agent replaced the latest")
        if old and folder.name == "best":
            self._expect(terms(new) == terms(old), "an agent replaced a best one of other terms")
            self._expect(
                new.eval_return >= old.eval_return - 1e-9, "an agent that is no better became the best"
            )
            self._bests = [best for best in self._bests if best != old]

    def committed(self, folder):
        saved = Saved(folder)
        self._expect(digest_of_checkpoint(saved) in self._moments, f"{folder.name} is not of one moment")
        if folder.name == "latest":
            self._last_commit = self._schedule.world.time
        if folder.name == "best":
            self._bests.append(saved.manifest)

    def check_last_save(self, saved, has_lost_learner):
        state = digest_of_checkpoint(saved)
        self._check_state(state, "the last save")
        self._expect(has_lost_learner or self._heard[-1:] in ([], [state]), "the last save is old")

    def check(self, ending):
        assert not self._problems, self._problems
        assert all(path.exists() for path in self._own_files), "a user's file was removed"
        latest = opened(self._run / "checkpoints/latest")
        bests = [saved for folder in self._run.glob("checkpoints/best*") if (saved := opened(folder))]
        for saved in bests:
            saved.content("agent")
            assert saved.manifest.updates <= latest.manifest.updates, (
                "the latest agent is older than a best one"
            )
        if ending != "killed":  # A kill may come between a commit and the news of it.
            assert all(best in [saved.manifest for saved in bests] for best in self._bests), (
                "a best agent is gone"
            )
        self._bests = [saved.manifest for saved in bests]
        if ending == "killed" and self._schedule.done == ["kill"] and self._last_commit is not None:
            lost = self._schedule.world.time - self._last_commit
            assert lost <= self._interval + 5, f"a kill set the run back by {lost:.0f} s"

    def _check_state(self, state, whose):
        self._expect(state in self._moments, f"the state of {whose} is not of one moment")
        lost = self._heard[::-1].index(state) if state in self._heard else len(self._heard)
        is_recent = lost <= MOST_LOST_CALLS or not self._schedule.is_learner_slow
        self._expect(is_recent, f"{whose} was set back by {lost} slow calls")

    def _expect(self, condition, problem):
        if not condition:
            self._problems.append(problem)
