"""The pool of past versions in a checkpoint: one file for each."""

from actors.opponents.pool import Member, PastVersion, Pool
from apex.checkpoint.folder import Draft, Saved
from apex.checkpoint.manifest import SavedPool, SavedVersion
from replay_service.messages import Weights


def write_pool(draft: Draft, pool: Pool) -> SavedPool:
    versions = []
    for number, member in pool.members.items():
        by_place = enumerate(member.version.weights.values())
        draft.write(f"past-{number}", {str(place): weights.arrays for place, weights in by_place})
        versions.append(SavedVersion(number=number, rating=member.rating, score=member.score))
    return SavedPool(versions=versions, rating=pool.rating)


def read_pool(saved: Saved, stored: SavedPool, size: int) -> Pool:
    members = []
    for entry in stored.versions:
        weights = {
            name: Weights(0, arrays) for name, arrays in saved.by_policy(f"past-{entry.number}").items()
        }
        members.append(Member(PastVersion(entry.number, weights), entry.rating, entry.score))
    return Pool(size, members, stored.rating)
