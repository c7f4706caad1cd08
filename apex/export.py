"""Writes a policy as one ONNX file that needs no apex-rl, and checks it against the agent."""

import copy
import importlib.util
import io
import json
import logging
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actors.agent import Agent
from actors.outside.spaces import written_spaces
from apex.checkpoint.manifest import Manifest
from apex.folder.files import publish
from apex_plumbing.packages import how_to_install
from apex_plumbing.sections import ConfigError
from learner.networks.vector_scale import WIDEST_BOUND
from learner.policy import Policy
from replay_service.data.entities import places
from replay_service.data.leaf import Leaf
from replay_service.data.spec import ACTION_MASK, Columns
from replay_service.data.views import BUILT_IN

_MASK = ACTION_MASK.replace("/", ".")
_CHECKED_STEPS = 20
_CHECKED_ENVS = 3
_TOLERANCE = 1e-4  # For an action, this is a share of its range. For the state, it is absolute.


class _OneStep(nn.Module):
    """`Agent.act` as a pure function. Each `memory` input `x` comes out again as `next_x`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.views = views = policy.views.for_acting()
        self.given = {name.replace("/", "."): leaf for name, leaf in views.spec.leaves.items()}
        if "last_rewards" in views.inputs:
            self.given["reward"] = views.sources["reward"]
        parts = views.spec.action_parts or [views.spec.action]
        self.actions = {".".join(["action", *map(str, leaf.path)]): leaf for leaf in parts}
        blank = views.blank(1)
        self.memory = {_history(name): blank[name] for name in views.stacked}
        if policy.state_size:
            self.memory["state"] = np.zeros((1, policy.state_size), np.float32)

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        views = self.views
        found = dict(zip([*self.given, *self.memory], values, strict=True))

        def push(name: str, newest: Tensor) -> Tensor:
            found[_history(name)] = torch.cat([found[_history(name)][:, 1:], newest[:, None]], dim=1)
            return found[_history(name)]

        inputs = {}
        for name in views.inputs:
            if name == "last_actions":
                inputs[name] = found[_history(name)]
            elif name == ACTION_MASK:
                inputs[name] = views.spec.legal(
                    {leaf: found[leaf.replace("/", ".")] for leaf in views.spec.leaves}
                )
            else:
                newest = found["reward" if name == "last_rewards" else name.replace("/", ".")]
                inputs[name] = push(name, newest) if name in views.stacked else newest
        state = found.get("state", values[0].new_zeros((values[0].shape[0], 0)))
        action, found["state"], _ = self.policy.decide(self.policy.preprocess(inputs), state, None)
        if "last_actions" in inputs:
            push("last_actions", action if action.is_floating_point() else action + 1)
        decoded = self.policy.decode(action)
        parts = zip(self.actions.values(), views.spec.cut_action(decoded) or [decoded], strict=True)
        return *(part.to(getattr(torch, leaf.dtype)) for leaf, part in parts), *(
            found[name] for name in self.memory
        )


def origin_of(run: Path, manifest: Manifest, policy: str) -> dict[str, Any]:
    """What a file says of its run and its score. Of the run's path it has only the folder's name."""
    folder = run.resolve()
    folder = folder.parents[1] if folder.parent.name == "checkpoints" else folder
    about = {
        "name": folder.name,
        "env": manifest.settings()["env"]["id"],
        "algorithm": manifest.algo.get("name"),
    }
    about |= {"policy": policy} | manifest.model_dump(include={"seed", "env_steps", "updates"})
    return {"run": about, "score": manifest.model_dump(include={"eval_return", "eval_metric"})}


def export(policy: Policy, out: Path, origin: Mapping[str, Any] = {}) -> str:
    """Write `out`, and return a description of its inputs and outputs. `origin` goes into its metadata."""
    spec = policy.views.spec
    own = [f"the view {name} ({path})" for name, path in spec.views.items() if name not in BUILT_IN]
    own += [f"the connector {path}" for path in spec.connectors]
    if own:
        raise ConfigError(
            f"{' and '.join(own)} is numpy code, which ONNX cannot hold; use apex.load_agent instead"
        )
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise ConfigError(f"export needs the `onnx` extra: {how_to_install('onnx')}")

    step = _OneStep(policy).eval()
    rng = np.random.default_rng(0)
    example = _random_inputs(step, rng) | _first_memory(step)
    outputs = [*step.actions, *(f"next_{name}" for name in step.memory)]
    about = {f"{name}_space": space for name, space in written_spaces(spec).items()} | dict(origin)
    model = _convert(step, example, outputs, about)
    _check(step, model, rng)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        publish(out, model)
    except OSError as error:
        raise ConfigError(f"cannot write {out}: {error.strerror}") from None
    lines = [
        f"wrote {out}, which matches the agent on {_CHECKED_STEPS} steps of {_CHECKED_ENVS} environments"
    ]
    lines += [
        f"input   {name}: {values.dtype} {['N', *values.shape[1:]]}".replace("'", "")
        for name, values in example.items()
    ]
    return "\n".join([*lines, f"outputs {', '.join(outputs)}"])


def _convert(step: _OneStep, example: Columns, outputs: list[str], about: Mapping[str, Any]) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch = torch.export.Dim("N")
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            program = torch.onnx.export(
                copy.deepcopy(step),  # Tracing leaves fake tensors in the module.
                tuple(map(torch.from_numpy, example.values())),
                input_names=list(example),
                output_names=outputs,
                dynamic_shapes=(({0: batch},) * len(example),),
                dynamo=True,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ConfigError(f"torch cannot write this network as ONNX: {error.__cause__ or error}") from error
    assert program is not None
    model = program.model_proto
    for name, value in about.items():
        model.metadata_props.add(key=name, value=json.dumps(value))
    if step.views.spec.is_mask_optional:
        _make_mask_optional(model.graph, example)
    return bytes(model.SerializeToString())


def _make_mask_optional(graph: Any, example: Columns) -> None:
    """An input that has an initializer may be left out. Its one row of ones then stands for all N."""
    from onnx import helper, numpy_helper

    for node in graph.node:
        node.input[:] = ["each_mask" if name == _MASK else name for name in node.input]
    next(given for given in graph.input if given.name == _MASK).type.tensor_type.shape.dim[0].dim_param = "M"
    graph.initializer.append(numpy_helper.from_array(np.ones_like(example[_MASK][:1]), _MASK))
    graph.initializer.append(numpy_helper.from_array(np.array([1]), "mask_width"))
    graph.node.insert(0, helper.make_node("Shape", [next(iter(example))], ["mask_rows"], end=1))
    graph.node.insert(1, helper.make_node("Concat", ["mask_rows", "mask_width"], ["mask_shape"], axis=0))
    graph.node.insert(2, helper.make_node("Expand", [_MASK, "mask_shape"], ["each_mask"]))


def _check(step: _OneStep, model: bytes, rng: np.random.Generator) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # It would remark on an input that may be left out.
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    agent = Agent(step.policy)
    memory = _first_memory(step)
    spec = agent.spec
    low, high = spec.action.bounds()
    tolerance = _TOLERANCE * (high - low) if spec.action.kind == "box" else 0
    for index in range(_CHECKED_STEPS):
        given = _random_inputs(step, rng)
        if "reward" in given and not index:
            given["reward"][:] = 0
        outputs = session.run(None, given | memory)
        parts = len(step.actions)
        action = np.hstack([part.reshape(_CHECKED_ENVS, -1) for part in outputs[:parts]])
        memory = dict(zip(memory, outputs[parts:], strict=True))
        obs = spec.nest({name: given[name.replace("/", ".")] for name in spec.leaves})
        mask = given[_MASK] if spec.mask else None
        expected = spec.flatten_action(agent.act(obs, given.get("reward"), mask=mask)).reshape(action.shape)
        if (np.abs(action.astype(float) - expected) > tolerance).any():
            raise ConfigError(
                f"the ONNX model chose {action} and the agent {expected}, so it was not written"
            )
        remembered = {_history(name): values for name, values in agent.memory().items()}
        for name, values in memory.items():
            if not np.allclose(values, remembered[name], atol=_TOLERANCE):
                raise ConfigError(f"the ONNX model's {name} differs from the agent's, so it was not written")


def _history(name: str) -> str:
    return f"frames.{name.replace('/', '.')}" if name.startswith("obs") else name


def _first_memory(step: _OneStep) -> Columns:
    return {name: np.repeat(zeros, _CHECKED_ENVS, axis=0) for name, zeros in step.memory.items()}


def _random_inputs(step: _OneStep, rng: np.random.Generator) -> Columns:
    return {name: _random_values(leaf, _CHECKED_ENVS, rng) for name, leaf in step.given.items()}


def _random_values(leaf: Leaf, count: int, rng: np.random.Generator) -> np.ndarray:
    if leaf.kind == "set":
        most = leaf.shape[0]
        rows = np.ones((count, *leaf.shape), leaf.dtype)
        for part, at in places(leaf):
            rows[..., at] = _random_values(part, count * most, rng).reshape(count, most, -1)
        return rows * (np.arange(most) <= rng.integers(most, size=(count, 1)))[..., None]
    low, high = leaf.bounds()
    bounded = high - low < WIDEST_BOUND
    spread = rng.uniform(np.where(bounded, low, -2), np.where(bounded, high, 2), (count, leaf.size))
    spread = spread if np.dtype(leaf.dtype).kind == "f" else spread.round()
    return np.asarray(spread.clip(low, high), leaf.dtype).reshape(count, *leaf.shape)
