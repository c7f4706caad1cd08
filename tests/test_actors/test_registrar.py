"""Which module a plain id is saved with."""

import importlib
import sys

import gymnasium as gym
import pytest

from actors.envs.making.registrar import with_module

CARTPOLE = "'gymnasium.envs.classic_control:CartPoleEnv'"


@pytest.mark.parametrize(("files", "expected"), [
    ({"mine.py": f"import gymnasium\ngymnasium.register('Mine-v0', {CARTPOLE})"}, "mine:Mine-v0"),
    (
        {"mine.py": f"from gymnasium import register as add\nfor id in ['Mine-v0']: add(id, {CARTPOLE})"},
        "mine:Mine-v0",
    ),
    (
        {"mine/__init__.py": "import gymnasium\nfor n in [0]: gymnasium.register(f'Mine-v{n}', 'mine.a:A')"},
        "mine:Mine-v0",
    ),
    (
        {
            "mine.py": "import mine_ids  # It calls register('Mine-v0').",
            "mine_ids.py": f"import gymnasium\ndef add(): gymnasium.register('Mine-v0', {CARTPOLE})\nadd()",
        },
        "mine_ids:Mine-v0",
    ),
])  # fmt: skip
def test_a_plain_id_is_saved_with_the_module_that_registers_it(tmp_path, monkeypatch, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        importlib.import_module("mine")
        assert (with_module("Mine-v0"), with_module("CartPole-v1")) == (expected, "CartPole-v1")
    finally:
        del gym.registry["Mine-v0"], sys.modules["mine"]
        sys.modules.pop("mine_ids", None)
