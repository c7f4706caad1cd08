"""A dataset that has been checked to its end, and is divided among the shards in chunks."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from apex.alarm import alarm
from apex.datasets.dataset import Dataset
from apex.datasets.rows import recorded_rows
from replay_service.data.layout import Layout
from replay_service.data.roster import DEFAULT_POLICY
from replay_service.data.rows import Piece
from replay_service.data.spec import Columns, select
from replay_service.messages import Chunk

_MOST_EPISODES = 256  # The most in one chunk, since the driver does nothing else while it reads them.


class Recordings:
    """Reads every episode once, to check it, and keeps only their lengths.

    The items of all episodes are numbered in order, and each shard has an equal run of them. So a single
    long episode is spread too, and a shard's part can be read without the others'.

    Args:
        seconds: the most that reading one episode may take.
        check: called after each episode. It stops the reading by raising.

    Attributes:
        mean_return: the mean return of the episodes.
    """

    def __init__(
        self,
        dataset: Dataset,
        layout: Layout,
        shards: int,
        seconds: float,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self.dataset = dataset
        self._layout = layout
        lengths: list[int] = []
        steps = 0
        paid = 0.0
        with alarm(seconds, lengths.__len__):
            for rows in self._rows(range(dataset.episodes)):
                check()
                lengths.append(len(rows["step"]) - 1)
                steps += lengths[-1]
                paid += float(rows["reward"].sum(dtype=np.float64))
                if steps > dataset.steps:  # Memory was planned for no more.
                    break
        if steps != dataset.steps:
            raise dataset.refusal(
                f"is damaged or cut off: its metadata has total_steps={dataset.steps}, "
                f"and up to episode {len(lengths) - 1} there are {steps} rewards"
            )
        self.mean_return = paid / dataset.episodes
        self._lengths = np.array(lengths)
        self._first_items = np.append(0, np.cumsum(-(-self._lengths // layout.window.stride)))
        ends = [int(self._first_items[-1]) * shard // shards for shard in range(shards + 1)]
        self._parts = [range(*pair) for pair in itertools.pairwise(ends)]

    def steps(self, shard: int) -> int:
        """The number of steps in a shard's part."""
        part = self._parts[shard]
        return self._steps_before(part.stop) - self._steps_before(part.start)

    def chunks(self, shard: int, items: int) -> Iterator[Chunk]:
        """A shard's part, in chunks of at most `items`. Only one episode and one chunk are in memory."""
        part = self._parts[shard]
        if not part:
            return
        numbers = range(self._episode_of(part[0]), self._episode_of(part[-1]) + 1)
        pieces: list[Piece] = []
        room = items
        for number, rows in zip(numbers, self._rows(numbers), strict=True):
            if len(rows["step"]) - 1 != self._lengths[number]:
                raise self.dataset.refusal(f"has changed since the run started, in episode {number}")
            first, end = self._first_items[number : number + 2].tolist()
            # The episode's items that lie in this part, counted from its own first.
            left = range(max(part.start, first) - first, min(part.stop, end) - first)
            while left:
                taken, left = left[:room], left[room:]
                pieces.append(self._piece(rows, taken))
                room -= len(taken)
                if not room or len(pieces) == _MOST_EPISODES:
                    yield self._chunk(pieces)
                    pieces = []
                    room = items
        if pieces:
            yield self._chunk(pieces)

    def _rows(self, numbers: range) -> Iterator[Columns]:
        views = self._layout.views
        episodes = self.dataset.read(numbers, with_masks=views.spec.mask is not None)
        for number, episode in zip(numbers, episodes, strict=True):
            try:
                rows = recorded_rows(views, episode, number)
            except ValueError as error:
                raise self.dataset.refusal(f"cannot be used: in episode {number}, {error}") from None
            yield rows

    def _episode_of(self, item: int) -> int:
        return int(np.searchsorted(self._first_items, item, side="right")) - 1

    def _steps_before(self, item: int) -> int:
        episode = self._episode_of(item)
        within = (item - self._first_items[episode]) * self._layout.window.stride
        return int(self._lengths[:episode].sum() + within)

    def _piece(self, rows: Columns, items: range) -> Piece:
        """Some of an episode's items, with the rows that they read."""
        window = self._layout.window
        anchor = np.arange(items.start, items.stop) * window.stride
        after = (len(rows["step"]) - 1 - anchor).astype(np.int32)
        first = max(int(anchor[0]) - self._layout.behind, 0)
        anchors = {
            "anchor": anchor - first,
            "after": np.minimum(after, window.ahead),
            "steps": np.minimum(after, window.stride),
        }
        return Piece(select(rows, slice(first, anchor[-1] + window.ahead + 1)), anchors)

    def _chunk(self, pieces: Sequence[Piece]) -> Chunk:
        rows = _joined([piece.rows for piece in pieces])
        anchors = _joined([piece.anchors for piece in pieces])
        sizes = np.array([len(piece.rows["step"]) for piece in pieces])
        counts = [len(piece.anchors["anchor"]) for piece in pieces]
        anchors["anchor"] += np.repeat(np.cumsum(sizes) - sizes, counts)
        if self._layout.state_size:  # No policy chose these actions, so none had a state.
            anchors["state"] = np.zeros((sum(counts), self._layout.state_size), np.float32)
        return Chunk({DEFAULT_POLICY: Piece(rows, anchors)}, sum(counts))


def _joined(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
