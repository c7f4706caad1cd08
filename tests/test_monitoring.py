"""The files for Prometheus and Grafana, against promtool and a real Prometheus. Grafana itself is not run."""

import itertools
import json
import math
import re
import subprocess
import threading
import time
from urllib.parse import urlencode

import pytest

from apex.config import yaml_text
from apex.metrics.definitions import DEFINITIONS, family_of
from apex.reporting.prometheus import Exporter
from building import ROOT
from processes import APEX, eventually, free_port, get, needs, started
from replay_service.stats.series import Series

DEPLOY = ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/apex.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]


def read(name):
    return yaml_text.parse((DEPLOY / name).read_text(), name)


def rules():
    return [rule for group in read("prometheus/alerts.yml")["groups"] for rule in group["rules"]]


@needs("promtool")
@pytest.mark.parametrize("words", ["check config prometheus.yml", "test rules alerts_test.yml"])
def test_promtool_passes_the_config_and_the_alerts_cases(words):
    done = subprocess.run(
        ["promtool", *words.split()], cwd=DEPLOY / "prometheus", capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_is_tested_firing_and_silent_and_is_in_the_manual():
    cases = [case for test in read("prometheus/alerts_test.yml")["tests"] for case in test["alert_rule_test"]]
    names, manual = [rule["alert"] for rule in rules()], (ROOT / "docs/metrics.md").read_text()
    assert {(case["alertname"], bool(case["exp_alerts"])) for case in cases} == set(
        itertools.product(names, [True, False])
    )
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_alerts_and_panels_name_only_metrics_that_are_defined():
    text = " ".join(QUERIES + [rule["expr"] for rule in rules()])
    names = re.findall(r"apex_(\w+)(?![\w(])", text)
    for stem, choices in re.findall(r"apex_(\w+)\(([\w|]+)\)", text):
        names += [stem + choice for choice in choices.split("|")]
    assert {"learner_kl", "actors_wanted"} <= set(names)
    assert {family_of(name)[0] for name in names} <= set(DEFINITIONS)


def test_panels_fill_the_grid_without_overlapping():
    boxes = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(box["y"] + y, box["x"] + x) for box in boxes for y in range(box["h"]) for x in range(box["w"])]
    assert sorted(cells) == list(itertools.product(range(boxes[-1]["y"] + boxes[-1]["h"]), range(24)))
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(boxes)


def test_compose_prometheus_and_grafana_agree_on_names_and_paths():
    services, config = read("compose.yaml")["services"], read("prometheus/prometheus.yml")
    (source,) = read("grafana/provisioning/datasources/prometheus.yml")["datasources"]
    (provider,) = read("grafana/provisioning/dashboards/apex.yml")["providers"]
    assert config["scrape_configs"][0]["static_configs"] == [{"targets": ["head:9464", "127.0.0.1:9464"]}]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0].rpartition(':')[2]}"
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]
    assert f"./grafana/dashboards:{provider['options']['path']}:ro" in services["grafana"]["volumes"]


def test_a_failed_run_waits_for_a_scrape_that_holds_its_last_report():
    exporter = Exporter("127.0.0.1", None)
    exporter.show({Series("learner_not_finite_total"): 0})
    next(early := exporter.collect())
    exporter.show({Series("learner_not_finite_total"): 1})
    (waiting := threading.Thread(target=exporter.linger)).start()
    waiting.join(0.1)
    list(early)
    waiting.join(0.1)
    assert waiting.is_alive()
    eventually(lambda: list(exporter.collect()) and not waiting.is_alive(), 10)


DIVERGING = """
import os
from learner.algorithms.sac import SAC

class Diverging(SAC):
    def update(self, batch):
        priorities, metrics = super().update(batch)
        return priorities, metrics | {"loss": metrics["loss"] / (not os.path.exists("diverge"))}
"""
RUN = [
    *("env.id=toy_games:Cues", "env.kwargs={box: true, length: 3}", "agents.policies={a: first, b: second}"),
    *("algo.name=diverging:Diverging", "algo.priority=td", "algo.hidden=[16]", "learner.batch_size=32"),
    *("replay.shards=2", "replay.capacity=400", "replay.warmup=100", "replay.samples_per_insert=2"),
    *("eval.every_steps=200", "metrics.every_seconds=0.2", "stop.seconds=250"),
]


@pytest.mark.slow
@needs("prometheus", "promtool")
def test_every_query_of_the_dashboard_has_data_from_a_real_run_and_its_divergence_raises_the_alert(tmp_path):
    ours, theirs = free_port(), free_port()
    instance, config = f"127.0.0.1:{ours}", read("prometheus/prometheus.yml")
    config["scrape_configs"] = [{"job_name": "apex", "static_configs": [{"targets": [instance]}]}]
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    (tmp_path / "diverging.py").write_text(DIVERGING)
    prometheus = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    train = [APEX, "train", *RUN, f"metrics.port={ours}", "--local", "--out", "run"]

    def ask(path, **given):
        return json.loads(get(theirs, f"/api/v1/{path}?{urlencode(given)}"))["data"]

    def filled(text):
        values = {"$instance": instance, "$policy": ".*", "$__rate_interval": "1m"}
        return re.sub(r"\$[a-z_]+", lambda found: values[found[0]], text)

    def has_data(query):
        found = ask("query", query=filled(query))["result"]
        return bool(found) and all(math.isfinite(float(series["value"][1])) for series in found)

    def firing():
        return [a["labels"]["alertname"] for a in ask("alerts")["alerts"] if a["state"] == "firing"]

    with (
        started([*prometheus, f"--web.listen-address=127.0.0.1:{theirs}"], tmp_path),
        started(train, tmp_path) as run,
    ):
        eventually(lambda: has_data("rate(apex_replay_steps_evicted_total[1m]) > 0"))
        empty, deadline = QUERIES, time.monotonic() + 30
        while (empty := [query for query in empty if not has_data(query)]) and time.monotonic() < deadline:
            time.sleep(0.5)
        assert empty == []

        choices = {}
        for variable in DASHBOARD["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            choices[variable["name"]] = ask(f"label/{label}/values", **{"match[]": filled(series)})
        assert choices == {"instance": [instance], "policy": ["first", "second"]}
        lint = subprocess.run(
            ["promtool", "check", "metrics"], input=get(ours, "/metrics"), capture_output=True, timeout=30
        )
        assert (lint.returncode, lint.stdout + lint.stderr) == (0, b"")
        assert firing() == []

        (tmp_path / "diverge").touch()
        assert run.wait(60) == 1
        assert eventually(firing, 30) == ["ApexLossNotFinite"]
