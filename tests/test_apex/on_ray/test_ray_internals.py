"""Ray's private names are in one file, and libraries' ranges end at the versions that were tested."""

import re
import tomllib

import pytest
import ray._private.node
from packaging.requirements import Requirement
from packaging.version import Version

import apex
from apex.runtime import ray_internals
from apex.runtime.private_ray import private_ray
from building import ROOT, SOURCES

PRIVATE = re.compile(
    r"\bray\.(_|core\.|scripts\b|[a-z_.]*\._[a-z])|from ray\S* import .*\b_|__ray_|__internal_"
    r"|\b_(node_ip_address|temp_dir|spill_on_unavailable)\b|RAY_ENABLE_WINDOWS|\bRAY_[a-z]|RAY_JOB_CONFIG"
)
RANGES = {
    requirement.name: requirement.specifier
    for requirement in map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
}


def test_only_one_file_uses_rays_private_names():
    users = [path.name for path in SOURCES if PRIVATE.search(path.read_text())]
    assert users == ["ray_internals.py"]


@pytest.mark.parametrize("name", ray_internals.NAMES)
def test_this_ray_has_each_of_them(name):
    assert ray_internals._find(name) is not None


def test_a_name_that_ray_has_lost_is_said_in_a_line_and_nothing_starts(monkeypatch, tmp_path):
    monkeypatch.delattr(ray._private.node.Node, "start_api_server")
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    said = r"^Ray [\d.]+ has no \S+start_api_server, which apex-rl needs: pip install 'ray>=\S+'$"
    with pytest.raises(apex.ConfigError, match=said), private_ray(1, tmp_path / "ray.log"):
        pass


NEWEST_TESTED = {"torch": "2.16.0", "jax": "0.12.2"}  # With the learner's tests. See CONTRIBUTING.md.


@pytest.mark.parametrize("library", ["ray", "torch", "jax", "tensorboard", "pettingzoo"])
def test_the_range_of_such_a_library_ends_at_the_tested_version(library):
    tested = Version(re.search(rf"^{library}==(\S+)", (ROOT / "constraints.txt").read_text(), re.M)[1])
    newest = Version(NEWEST_TESTED.get(library, str(tested)))
    assert tested in RANGES[library]
    assert newest in RANGES[library]
    assert f"{newest.major}.{newest.minor + 1}" not in RANGES[library]


def test_the_advice_names_the_range_that_is_declared():
    assert Requirement(ray_internals.TESTED).specifier == RANGES["ray"]
