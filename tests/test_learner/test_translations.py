"""Every operation that XLA stands in for, held against torch on edge values."""

import re
import zlib

import numpy as np
import pytest
import torch

from edge_cases import CASES, NAMES
from learner.compiling import rewrites, tracer
from learner.compiling.loops import for_each
from learner.compiling.tape import flattened, leaves
from learner.compiling.xla.operations import OPERATIONS, name_of
from learner.compiling.xla.program import XlaProgram

pytestmark = pytest.mark.filterwarnings("ignore:var.*degrees of freedom")

DRAWS = 24
REFUSALS = (RuntimeError, IndexError, ValueError, ZeroDivisionError)


@pytest.fixture(autouse=True)
def flushed_denormals():
    """As in a learner."""
    torch.set_flush_denormal(True)
    yield
    torch.set_flush_denormal(False)


def update_of(case):
    calls = {call: compile(call, call, "eval") for call in re.split(r"\s*[;\n]\s*", case.calls) if call}

    def update(inputs):
        names = NAMES | dict(zip("xyz", inputs, strict=False))
        found = {call: leaves(eval(code, names)) for call, code in calls.items()}
        return {f"{call} [{n}]": part for call, parts in found.items() for n, part in enumerate(parts)}

    return update


def drawn(name, case):
    """Each draw of the inputs, with what torch makes of it, or None if it raises an error."""
    rng, update = np.random.default_rng(zlib.crc32(name.encode())), update_of(case)
    for seed in range(DRAWS):
        inputs = [draw(rng) for draw in case.inputs]
        torch.default_generator.manual_seed(seed)
        try:
            yield inputs, update(inputs)
        except REFUSALS:
            yield inputs, None


def tape_of(name, case):
    inputs = next(inputs for inputs, expected in drawn(name, case) if expected)
    return tracer.rehearse(update_of(case), inputs, OPERATIONS)


def differences(case, inputs, found, expected):
    """By call, the first few elements that differ."""
    lines = {}
    for call, right in expected.items():
        got = found[call]
        assert (got.dtype, got.shape) == (right.dtype, right.shape), call
        is_float = right.is_floating_point()
        wrong = ~torch.isclose(got, right, case.rtol, case.atol, equal_nan=True) if is_float else got != right
        if wrong.any():
            given = [(part[wrong][:4] if part.shape == wrong.shape else part).tolist() for part in inputs]
            lines[call] = f"{call} is {got[wrong][:4].tolist()}, not {right[wrong][:4].tolist()}, on {given}"
    return lines


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * case.slow) for name, case in CASES.items()]
)
def test_xla_gives_what_torch_gives_and_raises_where_it_raises(name):
    case, wrong = CASES[name], {}
    program = XlaProgram(tape_of(name, case), 1, 1)
    for seed, (inputs, expected) in enumerate(drawn(name, case)):
        block = [values[None] for values in inputs]
        torch.default_generator.manual_seed(seed)
        if expected is None:
            with pytest.raises(REFUSALS, match="The update is compiled"):
                program.run(block, 0, 1)
        else:
            found = {call: values[0] for call, values in program.run(block, 0, 1).items()}
            wrong |= differences(case, inputs, found, expected)
    assert not wrong, "\n".join(wrong.values())


def test_every_translation_and_rewrite_has_a_quick_case(monkeypatch):
    rewritten = set()
    monkeypatch.setattr(tracer, "rewrite_of", lambda step: rewritten.add(step) or rewrites.rewrite_of(step))
    tapes = [tape_of(name, case) for name, case in CASES.items() if not case.slow]
    assert OPERATIONS.keys() - {name_of(step) for tape in tapes for step, _ in flattened(tape.steps)} == set()
    assert rewrites._OWN.keys() - rewritten == set()


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_bad_index_in_a_later_update_is_an_error_and_its_weights_are_never_written(in_a_loop):
    weights = torch.zeros(4)

    def step(index):
        return (weights.scatter_add_(0, index.view(-1), torch.ones(index.numel())).sum(),)

    def update(inputs):
        return {"sum": (for_each(step, inputs[0]) if in_a_loop else step(inputs[0]))[0]}

    block = [torch.tensor([[0, 1], [2, 3], [0, 4], [1, 1]])]
    program = XlaProgram(tracer.rehearse(update, [block[0][0]], OPERATIONS), 4, 1)
    program.run(block, 0, 2)
    with pytest.raises(IndexError, match="in scatter_add, an index is out of range: it must be from 0 to 3"):
        program.run(block, 2, 4)
    assert weights.tolist() == [1, 1, 1, 1]
