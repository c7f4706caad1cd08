"""A finding's way from a run to its user."""

import re

from typer.testing import CliRunner

import apex
from apex.cli.main import app
from apex.metrics.diagnoses import KINDS
from building import ROOT, scrape, summary

SETTINGS = {"algo.hidden": [32], "replay.warmup": 64, "eval.every_steps": 300, "metrics.every_seconds": 0.05}


def run(out, toy, steps, **kwargs):
    given = SETTINGS | {"env.id": f"toys:{toy}", "env.kwargs": kwargs, "stop.env_steps": steps}
    return apex.train(None, given, out=out, local=True)


def said(capsys):
    captured = capsys.readouterr()
    return " ".join((captured.out + captured.err).split())


def gauges(out):
    return {key[1]: value for key, value in scrape(out).items() if key[0] == "apex_findings"}


def test_a_finding_is_in_the_display_the_status_the_summary_and_the_scrape(tmp_path, capsys):
    [finding] = run(tmp_path, "Unpaid", 300).findings
    assert finding["kind"] == "no_reward"
    assert said(capsys).count(f"finding: {finding['text']}") == 1
    assert finding["text"] in CliRunner().invoke(app, ["status", str(tmp_path)]).output
    assert summary(tmp_path)["findings"] == [finding]
    assert gauges(tmp_path) == dict.fromkeys(KINDS, 0) | {"no_reward": 1}


def test_a_finding_outlasts_a_resume_and_is_not_said_again(tmp_path, capsys):
    run(tmp_path, "Unpaid", 300)
    said(capsys)
    result = apex.resume(tmp_path, {"stop.env_steps": 600}, local=True)
    assert [finding["kind"] for finding in result.findings] == ["no_reward"]
    assert "finding: all" not in said(capsys)


def test_a_finding_goes_once_it_is_no_longer_true(tmp_path, capsys):
    run(tmp_path, "Unpaid", 300)
    result = apex.resume(tmp_path, {"stop.env_steps": 1500, "env.kwargs.pay": 1}, local=True)
    assert said(capsys).count("the finding no_reward no longer holds") == 1
    assert result.findings == summary(tmp_path)["findings"] == []
    assert not any(gauges(tmp_path).values())


def test_a_healthy_run_says_nothing(tmp_path, capsys):
    assert run(tmp_path, "Bit", 1200).findings == []
    assert "finding" not in said(capsys).replace(str(tmp_path), "")


def test_a_task_that_needs_a_memory_is_no_better_than_random_without_one(tmp_path):
    [finding] = run(tmp_path, "Bit", 1200, delay=1).findings
    assert finding["kind"] == "no_better_than_random"


def test_each_kind_has_its_section_in_the_guide():
    guide = (ROOT / "docs/not-learning.md").read_text()
    assert re.findall(r"^## `(\w+)`$", guide, re.MULTILINE) == list(KINDS)
