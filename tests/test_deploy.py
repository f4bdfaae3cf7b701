"""The files in deploy/. Tests that need a real tool are skipped where it is not on the PATH."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.parse
from pathlib import Path

import pytest
import yaml

from stream_nb.config import Config
from stream_nb.demo.processes import Child, free_port, wait_for
from tests.commands import write
from tests.rig import LOOPBACK, tickets

DEPLOY = Path(__file__).parents[1] / "deploy"


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def expressions():
    rules = yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())["groups"][0]["rules"]
    panels = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())["panels"]
    return [rule["expr"] for rule in rules], [target["expr"] for panel in panels for target in panel["targets"]]


def test_the_compose_workers_config_loads_and_its_topics_are_created(monkeypatch):
    services = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]
    for name, value in services["worker-a"]["environment"].items():
        monkeypatch.setenv(name, value)
    settings = Config(DEPLOY / "compose/worker.toml").worker()
    assert re.findall(r"--topic (\S+)", services["topics"]["command"][0]) == settings.topics.names()
    assert (
        f"INSIDE://{settings.kafka.bootstrap_servers}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    )
    assert all(port.startswith("127.0.0.1:") for service in services.values() for port in service.get("ports", ()))


def test_the_kubernetes_config_loads_and_the_autoscaler_watches_its_queries(tmp_path, monkeypatch):
    for name in ("ca.pem", "username", "password"):
        write(tmp_path / name, "x")
    monkeypatch.setenv("POD_NAME", "stream-nb-0")
    text = (DEPLOY / "kubernetes/worker.toml").read_text().replace("/run/secrets/stream-nb", str(tmp_path))
    settings = Config(write(tmp_path / "worker.toml", text)).worker()
    trigger = next(yaml.safe_load_all((DEPLOY / "kubernetes/autoscaling.yaml").read_text()))["spec"]["triggers"][0][
        "metadata"
    ]
    assert (trigger["bootstrapServers"], trigger["consumerGroup"], trigger["topic"]) == (
        *(settings.kafka.bootstrap_servers, settings.kafka.group, settings.topics.queries),
    )


def test_the_entrypoint_gives_numba_a_writable_copy_of_the_kernels(tmp_path):
    (tmp_path / "built/model").mkdir(parents=True)
    write(tmp_path / "built/model/kernel.nbi", "")
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
        "STREAM_NB_KERNELS": tmp_path / "built",
        "TMPDIR": tmp_path,
    }
    assert "version" in output("sh", DEPLOY / "entrypoint.sh", "--version", env=environment)
    assert (tmp_path / "stream-nb-kernels/model/kernel.nbi").exists()


def test_compose_accepts_the_file():
    printed = output(
        tool("docker-compose"),
        "-f",
        DEPLOY / "compose/compose.yaml",
        "config",
        env=os.environ | {"GRAFANA_PASSWORD": "x"},
    )
    for service in yaml.safe_load(printed)["services"].values():
        assert all(
            Path(volume["source"]).is_file() for volume in service.get("volumes", ()) if volume["type"] == "bind"
        )


def test_kustomize_builds():
    built = {
        each["kind"]: each for each in yaml.safe_load_all(output(tool("kubectl"), "kustomize", DEPLOY / "kubernetes"))
    }
    volumes = built["StatefulSet"]["spec"]["template"]["spec"]["volumes"]
    assert volumes[0]["configMap"]["name"] == built["ConfigMap"]["metadata"]["name"]
    assert {"Service", "PodDisruptionBudget", "ScaledObject"} < built.keys()


def test_promtool_accepts_the_config_and_the_alerts_fire():
    output(tool("promtool"), "check", "config", DEPLOY / "compose/prometheus.yaml")
    assert "SUCCESS" in output(tool("promtool"), "test", "rules", DEPLOY / "monitoring/alerts_test.yaml")


def test_systemd_accepts_the_unit(tmp_path):
    unit = (
        (DEPLOY / "systemd/stream-nb@.service")
        .read_text()
        .replace("/opt/stream-nb/bin", str(Path(sys.executable).parent))
    )
    printed = output(tool("systemd-analyze"), "verify", write(tmp_path / "stream-nb@mail.service", unit))
    assert "stream-nb" not in printed


def busy_worker(rig):
    rig.send("labels", [*tickets(100), b"junk"])
    worker = rig.start()
    rig.send("labels", tickets(50, seed=2))
    worker.wait_for_labels(150)
    rig.ask()
    wait_for(lambda: "stream_nb_lag_records{" in worker.get("/metrics")[1], "lag to be measured")
    return worker


def test_every_metric_that_is_named_anywhere_exists_and_is_documented(rig):
    served = busy_worker(rig).get("/metrics")[1]
    manual = (DEPLOY.parent / "docs/operations.md").read_text()
    samples = set(re.findall(r"^(\w+)", served, re.MULTILINE))
    assert set(re.findall(r"(?:stream_nb|process)_\w+", str(expressions()))) <= samples
    families = {name for name in re.findall(r"# TYPE stream_nb_(\w+)", served) if not name.endswith("_created")}
    assert {name for name in families if f"`{name}`" not in manual} == set()


def test_a_real_prometheus_scrapes_a_worker_and_every_panel_has_data(rig, tmp_path):
    program, worker, address = tool("prometheus"), busy_worker(rig), f"127.0.0.1:{free_port()}"
    config = yaml.safe_load((DEPLOY / "compose/prometheus.yaml").read_text())
    config["global"]["scrape_interval"], config["rule_files"] = ("300ms", [str(DEPLOY / "monitoring/alerts.yaml")])
    config["scrape_configs"][0]["static_configs"] = [{"targets": [worker.address]}]
    arguments = [f"--config.file={write(tmp_path / 'p.yaml', yaml.dump(config))}", f"--web.listen-address={address}"]

    def result(expression):
        query = expression.replace("$job", "stream-nb").replace("$__rate_interval", "1m")
        with LOOPBACK.open(f"http://{address}/api/v1/query?" + urllib.parse.urlencode({"query": query})) as response:
            return json.load(response)["data"]["result"]

    with Child([program, *arguments], tmp_path / "prometheus.log") as prometheus:
        prometheus.wait_for_log("Server is ready")
        alerts, panels = expressions()
        for expression in panels:
            wait_for(lambda e=expression: result(e.removesuffix(" > 0")), expression, 60)
        assert result("stream_nb_labels_learned")[0]["value"][1] == "150"
        assert not any(map(result, alerts))
