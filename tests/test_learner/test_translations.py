"""Every operation that XLA or numpy stands in for, held against torch on edge values."""

import re
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from edge_cases import CASES, NAMES, Case, edges, f32, f64, i64, table, u8
from learner.compiling import acting, numpy_operations, rewrites, tracer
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


_ARITHMETIC = "x + y; x - y; x / y; x / 41; x + 0.5; 1 - x; -x; x.relu(); x.clamp(1, 2.5)"
_CASTS = "x.long(); x.int(); x.byte(); x.bool(); x.float(); x.double(); torch.cat([x, y], 0)"
NUMPY_CASES = {
    "curves": Case("x.exp(); x.tanh(); x.logaddexp(y); x.clamp(min=0); x.clamp(max=0)", [edges(f32)] * 2),
    "rows": Case(
        """x.argmax(1); x.sum(1); x.sum(1, keepdim=True); x.addcmul(x, x, value=0.5); torch.cat([x, x])
        x @ y; torch.addmm(z, x, y); x.add(2, alpha=3); x.sub(z, alpha=2); F.layer_norm(x, [4], z, z)""",
        [table(3, 4), table(4, 4, odd=()), table(4, odd=())],
        1e-4,
        1e-2,
    ),
    "sums of uint8": Case("x.sum(1); x.argmax(1); x.exp()", [table(3, 4, dtype=u8)]),
    **{
        f"{left} with {right}": Case(f"{_ARITHMETIC}; {_CASTS}", [table(64, dtype=left), edges(right, (64,))])
        for left, right in [(f32, f32), (f64, f32), (i64, f32), (u8, u8), (i64, i64), (u8, i64)]
    },
    "casts": Case(_CASTS, [edges(f32)] * 2),
}


def replay_of(case, inputs):
    def decide(obs, state, rng):
        return obs["x"], state, update_of(case)(list(obs.values()))

    return acting._Replay(SimpleNamespace(preprocess=dict, decide=decide), columns(inputs), np.zeros(0))


def columns(inputs):
    return {name: values.numpy() for name, values in zip("xyz", inputs, strict=False)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NUMPY_CASES)
def test_numpy_gives_what_torch_gives_and_as_quietly(name):
    case, wrong = NUMPY_CASES[name], {}
    draws = list(drawn(name, case))
    replay = replay_of(case, draws[0][0])
    for inputs, expected in draws:
        found = {call: torch.from_numpy(values) for call, values in replay.run(columns(inputs), None).items()}
        wrong |= differences(case, inputs, found, expected)
    assert not wrong, "\n".join(wrong.values())


def test_every_operation_in_numpy_has_a_case():
    tapes = [
        tracer.trace(update_of(case), next(drawn(name, case))[0])[0] for name, case in NUMPY_CASES.items()
    ]
    seen = {step.operation.partition(".")[0] for tape in tapes for step in tape.steps}
    assert numpy_operations.OPERATIONS.keys() - seen == set()


@pytest.mark.parametrize("call", [
    "x.div(2, rounding_mode='floor')", "x.argmax()", "torch.addmm(x, x, x, beta=2)", "x.clone().addmm_(x, x)",
    "F.layer_norm(x, [3])", "F.layer_norm(x[None], [3], x[0], x[0])", "x.bfloat16().float()", "x.sum()",

])  # fmt: skip
def test_a_form_of_an_operation_that_numpy_lacks_is_left_to_torch(call):
    with pytest.raises(acting.CannotCompile):
        replay_of(Case(call, []), [torch.ones(3, 3)])
