"""What the learner needs from whatever brings its batches."""

from collections import Counter
from collections.abc import Mapping
from typing import Protocol

from apex_plumbing.links import Links
from learner.feeds.block import Allocate, Block, Source
from replay_service.messages import Feedback


class Feed:
    """Fetches batches from the shards. Each flow has a feed of its own.

    Attributes:
        is_fresh: a batch is trained on before the policy changes in any way, so it cannot be fetched early.
        queued: by policy, the steps that wait for a full batch.
        with_one_step: the learner sets this while it wants `Block.one_step`. Blocks under way still lack it.
    """

    is_fresh = False
    with_one_step = False

    def __init__(self) -> None:
        self.queued = Counter[str]()

    def next(self, versions: Mapping[str, int], feedback: Mapping[Source, Feedback]) -> list[Block]:
        """A block for each policy that can have one, or for all of them together."""
        raise NotImplementedError

    def schedule(self, env_steps: int) -> None:
        """Move any scheduled setting to its value after `env_steps` steps."""

    def take_dropped(self) -> Counter[str]:
        """By policy, the steps given up since this was last asked."""
        return Counter()


class FeedSpec(Protocol):
    """What a feed is made from."""

    def make(self, links: Links, seed: int, allocate: Allocate) -> Feed: ...
