"""Run the `sh`, `python` and `sql` blocks of the README and the manual, and load their configs."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from chdb import session

from stream_nb.config import Config
from stream_nb.demo.processes import LocalBroker, WorkerProcess, free_port, wait_for
from stream_nb.transport import client_for
from tests.commands import write
from tests.gate import Gate
from tests.rig import overlaid, tickets, toml

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BASE = {
    "kafka": {"bootstrap_servers": "127.0.0.1:9092", "group": "g"},
    "topics": {"labels": "l", "queries": "q", "predictions": "p", "dead_letters": "d"},
    "model": {"fields": {"text": {"kind": "multinomial"}}},
}
# The topic that shows a page has worked, and something that a record there must hold.
RESULTS = {
    "README": ("history.predictions", b'"labels_learned":300'),
    "quickstart": ("history.predictions", b'"decision":"accept"'),
    "spam": ("mail.predictions", b'"explanation"'),
    "feedback": ("tickets.labels", b'"label":"delivery","weight":1'),
    "changing": ("history.predictions-shadow", b'"labels_learned":300'),
    "chain": ("tickets.prioritised", b'"query":{"label":"billing"}'),
}


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def write_examples():
    history = tickets(330)
    nested = [{"id": t["id"], "message": {"text": t["text"]}, "label": t["label"]} for t in history]
    write("history.jsonl", nested[:300])
    write("new.jsonl", nested[300:])
    write("history.csv", "message.text,label\n" + "".join(f'"{t["text"]}",{t["label"]}\n' for t in history))
    write(
        "priorities.csv",
        "text,label,priority\n" + "".join(f'"{t["text"]}",{t["label"]},{"Urgent" in t["text"]}\n' for t in history),
    )
    mail = [
        {
            "subject": t["text"][:20],
            "body": t["text"],
            "sender": {"spf": True},
            "label": "spam" if t["label"] == "bug" else "ham",
        }
        for t in history
    ]
    write("mail.jsonl", mail)


def wait_for_result(config, topic, wanted):
    client = client_for(Config(config).worker().kafka)
    with client.consumer() as consumer:
        consumer.assign({(topic, partition): 0 for partition in range(6)})
        wait_for(lambda: any(wanted in value for value in consumer.poll(0.2)["value"]), f"{wanted} in {topic}")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", "python")])
def test_a_page_works_as_written(page, cli, tmp_path, monkeypatch):
    write_examples()
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(LocalBroker(tmp_path))
        gate = stack.enter_context(contextlib.closing(Gate(broker.address, for_noida=True)))
        monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", gate.address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        names, workers, port = {}, {}, str(free_port())
        for language, code in blocks(page, "toml", "sh", "python", "sql"):
            if named := re.match(r"# (\w+\.toml)\n", code):
                write(named[1], code)
            elif language == "python":
                exec(code, names)
            elif language == "sql":
                with session.Session() as database:
                    printed = [database.query(statement, "TSV").bytes() for statement in code.split(";")[:-1]]
                assert printed[-1].decode().strip() + "\tbilling" in Path("counts.labels.tsv").read_text()
            for line in code.replace("9464", port).splitlines() if language == "sh" else ():
                words = shlex.split(line, comments=True)
                if words[:2] == ["stream-nb", "run"]:
                    workers[words[2]] = stack.enter_context(WorkerProcess(Path(words[2]), *words[3:]))
                    workers[words[2]].wait_until_ready()
                elif words[0] == "stream-nb" and not re.search("[>|$]", line):
                    cli(*words[1:])
                elif words[0] != "export":
                    subprocess.run(line, shell=True, check=True)
        if page in RESULTS:
            wait_for_result(next(iter(workers)), *RESULTS[page])
        for worker in workers.values():
            worker.require_alive()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml", "json")])
def test_a_pages_configs_and_events_load(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", "127.0.0.1:9092")
    for name in ("ca.pem", "client.pem", "client.key", "password.txt"):
        write(name, "x")
    for _, code in blocks(page, "toml"):
        assert client_for(Config(write("c.toml", toml(overlaid(BASE, tomllib.loads(code))))).worker().kafka)
    for _, code in blocks(page, "json"):
        assert all(json.loads(event) for event in re.split(r"\n(?=\{)", code))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = (PAGES[page].parent / file if file else PAGES[page]).read_text()
        assert not anchor or anchor in [
            title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", target, re.MULTILINE)
        ]
