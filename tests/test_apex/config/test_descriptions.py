"""Each setting is described beside its field. The reference page and the command both read it from there."""

import re
import textwrap

import pytest
from typer.testing import CliRunner

import settings_page
from apex.cli.main import app
from apex.config.descriptions import all_settings
from building import ROOT


def config_help(*words):
    done = CliRunner().invoke(app, ["config", "--help", *words], catch_exceptions=False)
    return done.exit_code, done.output


def test_the_settings_page_is_current():
    assert settings_page.PAGE.read_text() == settings_page.page(), "run: python tools/settings_page.py"


def test_every_setting_says_what_it_means():
    undescribed = [setting.key for setting in all_settings() if not re.match(r"\S", setting.description)]
    assert undescribed == []


def test_help_on_a_key_is_what_the_manual_shows():
    status, output = config_help("algo.n_step")
    assert status == 0
    assert "Default: 3; R2D2 5; SAC 1; XQC 2\n" in output
    assert f"$ apex config --help algo.n_step\n{output}```" in (ROOT / "docs/configuration.md").read_text()


@pytest.mark.parametrize(("words", "said"), [
    ("learner.batch_size", "Default: 128; PPO 2048; R2D2 32\n"),
    ("learner.batch_size algo.name=ppo", "Default: 2048\n"),
    ("cartpole-ppo algo.hidden", "Default: [64, 64]\n"),
    ("algo.lstm", "algo.lstm (PPO)\n"),
    ("algo.lstm", "algo.lstm (R2D2)\n"),
    ("replay.warmup", "It does not apply to PPO."),
    ("stop", "\n\nstop.eval_return\n"),
    ("views.frames", "views\n"),
    ("env.id", "it must be given"),
    ("", "Usage:"),
    ("cartpole", "Usage:"),
])  # fmt: skip
def test_help_covers_sections_and_follows_the_algorithm(words, said):
    status, output = config_help(*words.split())
    assert status == 0
    assert said in output or said in " ".join(output.split())


@pytest.mark.parametrize(("words", "said"), [
    ("replay.alpah", "unknown key replay.alpah. Did you mean replay.alpha?"),
    ("every_seconds", "Did you mean checkpoint.every_seconds or metrics.every_seconds?"),
    ("zzz", "The sections are env, algo,"),
    ("algo.tau algo.name=dqn", "it belongs to SAC"),
    ("algo.lr algo.name=a3c", "algo.name: should be"),
])  # fmt: skip
def test_help_on_an_unknown_key_names_the_near_ones(words, said):
    status, output = config_help(*words.split())
    assert (status, said in output) == (2, True), output


def test_help_describes_the_keys_of_a_users_algorithm(tmp_path, monkeypatch):
    source = '''
        import enum
        import pydantic
        import apex

        class Shape(enum.Enum):
            flat = "flat"
            steep = "steep"

        class Settings(apex.AlgoSettings):
            gamma: float = 0.9
            bonus: float = pydantic.Field(0.5, ge=0, lt=2)
            """The reward for a new state."""
            shape: Shape | None = Shape.flat
            goals: list[int] = pydantic.Field(description="Where to go.")

        class Curious(apex.Algorithm):
            Settings = Settings
            Policy = apex.Policy
    '''
    (tmp_path / "curious.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    status, output = config_help("algo", "algo.name=curious:Curious")
    assert status == 0
    for said in (
        "algo.gamma The discount factor. Default: 0.9",
        "algo.bonus The reward for a new state. Default: 0.5 Values: a number (at least 0, below 2)",
        "algo.shape Default: flat Values: flat or steep, or null",
        "algo.goals Where to go. Default: none; it must be given Values: a list, each a whole number",
    ):
        assert said in " ".join(output.split())
