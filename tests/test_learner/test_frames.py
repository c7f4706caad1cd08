"""Frames travel once, compressed or not, and the learner's batches are those of plain stacking."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from actors.recording.recorder import Recorder
from building import SCALAR, row
from learner.devices.transfer import Transfer
from learner.feeds.block import Source, merge
from learner.staging import Staged
from replay_service.data import codec
from replay_service.data.layout import Layout
from replay_service.data.leaf import Leaf
from replay_service.data.spec import Spec
from replay_service.data.views import Views
from replay_service.data.window import Window
from replay_service.stats.series import Series
from replay_service.storage.table import Table

SHAPE = (1, 5, 6)
SEQUENCES = Window(0.5, n_step=2, length=4, burn_in=3, stride=2)
WINDOWS = [Window(0.5), Window(0.5, n_step=3), Window(0.5, n_step=7), SEQUENCES]


def layout_of(window, views, compressed=False, shape=SHAPE, dtype="uint8"):
    leaf = Leaf(kind="box", shape=shape, dtype=dtype)
    spec = Spec(observation=(leaf,), action=SCALAR.action, views=views)
    return Layout(Views(spec), window, piece=3, compressed=compressed)


def filled(layout, lengths, capacity, seed=0, image_share=1.0):
    """A table that was given episodes of noise, piece by piece."""
    table = Table({"default": layout}, capacity, ("uniform",), np.random.default_rng(seed), image_share)
    recorder = Recorder({"default": layout}, table.add, capacity)
    leaf = layout.views.sources["obs"]
    rng = np.random.default_rng(seed)
    for episode, length in enumerate(lengths):
        for step in range(length + 1):
            obs = rng.integers(0, 2 if leaf.dtype == "bool" else 256, (1, *leaf.shape)).astype(leaf.dtype)
            labels = row(0, step, end="terminated" if step == length else None, episode=episode)
            recorder.add({"default": labels | {"obs": obs}})
            recorder.cut()
    return table


def staged_tensors(layout, lengths, capacity):
    """Two batches of five, from two shards. The samples and the block are pickled, as on Ray."""
    samples = {
        Source(shard, 0): filled(layout, lengths, capacity, shard).sample((count,))
        for shard, count in enumerate([7, 3])
    }
    block = merge(pickle.loads(pickle.dumps(samples)), (5,), 0.4, np.random.default_rng(0))
    policies = {"default": SimpleNamespace(views=layout.views)}
    return Staged(pickle.loads(pickle.dumps(block)), policies, Transfer(torch.device("cpu")), False).tensors()


def report(table):
    table.report(stats := {})
    return stats


@given(
    window=st.sampled_from(WINDOWS),
    stack=st.sampled_from([{}, {"frames": 1}, {"frames": 2}, {"frames": 4}]),
    own=st.sampled_from([{}, {"brightness": "toy_pictures:brightness"}]),
    compressed=st.booleans(),
    dtype=st.sampled_from(["uint8", "bool", "uint16", "float32"]),
    lengths=st.lists(st.integers(1, 14), min_size=1, max_size=4),
    capacity=st.sampled_from([4, 11, 100]),
)
def test_batches_are_those_of_plain_stacking(window, stack, own, compressed, dtype, lengths, capacity):
    images = layout_of(window, stack | own, compressed, dtype=dtype)
    vectors = layout_of(window, stack | own, shape=(30,), dtype=dtype)  # A shard stacks these itself.
    assert not vectors.framed
    found, wanted = (staged_tensors(layout, lengths, capacity) for layout in (images, vectors))
    for ours, plain in zip(found, wanted, strict=True):
        assert ours.shape in (plain.shape, (*plain.shape[:-1], *SHAPE))
        np.testing.assert_array_equal(ours.numpy().reshape(plain.shape), plain.numpy(), strict=True)


def test_a_sample_carries_each_frame_once_and_one_blank():
    for window, most in (Window(0.5, n_step=3), 4 + 3), (SEQUENCES, 3 + 3 + 4 + 2):
        in_one_piece = replace(layout_of(window, {"frames": 4}), piece=100)
        table = filled(in_one_piece, [30], 100)
        for count, rows in (1, most), (200, 31):
            frames = table.sample((count,)).frames["default"]["obs"]
            assert len(np.unique(frames, axis=0)) == len(frames) <= rows + 1


def test_the_bytes_reported_are_those_of_the_images_that_are_still_held():
    table = filled(layout_of(Window(0.5, n_step=3), {"frames": 4}, compressed=True), [9, 30, 2, 17], 20)
    store = table.stores["default"]
    held = np.array([image for image in store._rows.columns["obs"] if isinstance(image, bytes)], object)
    assert len(held) == len(store._rows)
    arrays = store._rows.live_bytes + store._anchors.live_bytes
    assert report(table)[Series("replay_bytes", "default")] == arrays + codec.held_bytes(held)


def test_noise_takes_no_more_than_the_plan_allows_for():
    for side in 5, 84, 300:
        leaf = Leaf(kind="box", shape=(3, side, side), dtype="uint8")
        noise = np.random.default_rng(0).integers(256, size=(1, *leaf.shape), dtype=np.uint8)
        assert leaf.nbytes < codec.held_bytes(codec.compress(noise)) <= codec.most_bytes(leaf)


def test_images_that_outgrow_their_memory_push_the_oldest_steps_out_and_those_are_counted():
    layout = layout_of(Window(0.5), {}, compressed=True, shape=(1, 40, 40))
    table = filled(layout, [100], 100, image_share=0.25)
    images = table.stores["default"].images
    assert 0.9 * images.limit < images.nbytes <= images.limit
    assert report(table)[Series("replay_steps_crowded_out_total", "default")] == 100 - table.steps > 70
    assert set(table.sample((500,)).batches["default"]["step"]) == set(range(100 - table.steps, 100))
