"""Every number in a config has limits, which are stated, and checked before anything is built."""

import json
import re
import shutil
import types
import typing

import pytest
from pydantic import TypeAdapter
from typer.testing import CliRunner

import apex
from actors.envs.making.factory import EnvFactory
from apex.cli.main import app
from apex_plumbing.sections import Section
from building import ROOT, summary
from learner.registry import BUILT_IN, find_algorithm


def holds_numbers(annotation):
    if typing.get_origin(annotation) in (typing.Union, types.UnionType, typing.Annotated, tuple, list):
        return any(map(holds_numbers, typing.get_args(annotation)))
    return annotation in (int, float)


def numeric_fields(section, prefix=""):
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from numeric_fields(field.annotation, f"{name}.")
        elif holds_numbers(field.annotation):
            yield prefix + name, field


NUMBERS = [(None, *found) for found in numeric_fields(apex.Config)] + [
    (name, *found) for name in BUILT_IN for found in numeric_fields(find_algorithm(name).Settings, "algo.")
]


def limits_of(field):
    """The JSON schema of the number itself, and whether the key takes a list of them."""
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    choices = [choice.get("items", choice) for choice in schema.get("anyOf", [schema])]
    [number] = [choice for choice in choices if choice.get("type") in ("integer", "number")]
    return number, schema.get("type") == "array"


@pytest.fixture
def nothing_is_built(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(EnvFactory, "__init__", lambda *_: pytest.fail("an environment was built"))


def command(line):
    result = CliRunner().invoke(app, line.split())
    return result.exit_code, result.output


def test_the_walk_finds_numbers_of_every_form():
    keys = {key for _, key, _ in NUMBERS}
    assert keys >= {"seed", "actors.count", "algo.hidden", "algo.temperature", "algo.lstm", "stop.seconds"}


@pytest.mark.parametrize(("algo", "key", "field"), NUMBERS, ids=[f"{algo}-{key}" for algo, key, _ in NUMBERS])
def test_a_number_past_either_limit_is_refused_before_an_environment_is_built(
    nothing_is_built, algo, key, field
):
    number, is_list = limits_of(field)
    most = number["maximum"]
    least = number.get("minimum", number.get("exclusiveMinimum"))
    given = {"env.id": "CartPole-v1"} | ({"algo.name": algo} if algo else {})
    for value in 2 * most, 1e200, -2 * abs(least) - 1:
        with pytest.raises(apex.ConfigError, match=f"^{key}: should be") as refusal:
            apex.load_config(None, given | {key: [value] if is_list else value})
        if value > 0:
            stated = re.search(r"less than or equal to ([\d.]+)", str(refusal.value))[1]
            assert float(stated) == float(most)


def test_the_docs_state_every_limit():
    page = (ROOT / "docs/settings.md").read_text()
    stated = set()
    for key, limit in re.findall(r"^\| `([\w.]+)` .*at most ([\d,.e^]+)[^|]*\|$", page, re.M):
        base, _, power = limit.replace(",", "").partition("^")
        stated.add((key, float(base) ** int(power or 1)))
    limits = {(key, float(limits_of(field)[0]["maximum"])) for _, key, field in NUMBERS}
    assert stated == limits


@pytest.mark.parametrize(("line", "said"), [
    ("train env.id=CartPole-v1 actors.envs=1e9", "actors.envs: should be less than or equal to 100000"),
    ("train env.id=CartPole-v1 algo.epochs=1e9", "algo.epochs: should be less than or equal to"),
    ("train env.id=CartPole-v1 views.frames=1e9", "views.frames: the number of rows should be from 1 to"),
    ("train cartpole views.last_actions=1e9", "views.last_actions: the number of rows should be from 1 to"),
    (f"config cartpole algo.hidden=[{'8,' * 2000}]", "algo.hidden: Tuple should have at most 1000 items"),
    ("eval . --episodes 1000000000", "--episodes: should be less than or equal to 100000"),
    (f"eval . --seed {10**40}", "--seed: should be less than or equal to"),
    ("scale . actors.count=1_000_000_000", "actors.count: should be less than or equal to 10000"),
], ids=lambda text: text[:40])  # fmt: skip
def test_the_command_exits_2_at_a_limit_and_leaves_nothing(nothing_is_built, tmp_path, line, said):
    status, output = command(line)
    assert (status, said in output, list(tmp_path.iterdir())) == (2, True, []), output


def test_a_stored_run_whose_value_is_past_a_limit_but_only_means_all_still_opens(tmp_path):
    run = shutil.copytree(ROOT / "tests/released/0.1.0/stored/ppo", tmp_path / "run")

    def widened(text):
        text = re.sub(r"minibatch_size: \d+", "minibatch_size: 1000000000", text)
        return re.sub(r"max_steps: \d+", f"max_steps: {10**30}", text)

    (run / "config.yaml").write_text(widened((run / "config.yaml").read_text()))
    for path in run.glob("checkpoints/*/manifest.json"):
        manifest = json.loads(path.read_text())
        manifest["algo"]["minibatch_size"] = 10**9
        manifest["eval"]["max_steps"] = 10**30
        if manifest["training"]:
            manifest["training"]["config"] = widened(manifest["training"]["config"])
        path.write_text(json.dumps(manifest))

    assert command(f"eval {run} --episodes 1")[0] == 0
    before = summary(run)
    with pytest.warns(UserWarning, match="(algo.minibatch_size|eval.max_steps) was 1000.*now its limit"):
        result = apex.resume(run, local=True, quiet=True)
    assert (result.updates, result.eval_return) == (before["updates"], before["eval_return"])
