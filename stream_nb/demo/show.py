"""The demo: a real worker learns, answers, is killed, resumes, and takes a correction."""

import contextlib
import json
import random
import shlex
import tempfile
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from stream_nb.config import Config
from stream_nb.demo.processes import LocalBroker, WorkerProcess, free_port, wait_for
from stream_nb.errors import InvalidFile, StreamNBError
from stream_nb.events.formats import format_for
from stream_nb.events.parser import Parser
from stream_nb.events.paths import Event, field_paths, place, project, value_at
from stream_nb.files.inference.config import Choices, infer_config
from stream_nb.model.labels import label_text
from stream_nb.model.model import Model
from stream_nb.snapshots.location import read_snapshot
from stream_nb.snapshots.summary import summarise
from stream_nb.transport import client_for
from stream_nb.transport.base import Messages

MOST_EVENTS = 20_000
_FEWEST_EVENTS, _MOST_QUERIES, _MOST_LABELS = 20, 200, 5000
_CONFIG = """
[kafka]
bootstrap_servers = "{address}"
group = "demo"
instance_id = "demo"
[topics]
labels = "demo.labels"
queries = "demo.queries"
predictions = "demo.predictions"
dead_letters = "demo.dead-letters"
# feedback = "demo.feedback"
[feedback]
partitions = 1
[snapshots]
every_seconds = 0.2
[output]
top = "all"
"""

Say = Callable[[str], None]


def show(events: list[Event], source: str | None, choices: Choices, say: Say, *, serve: bool) -> None:
    """`source` names the user's file. Everything happens in a temporary folder. With `serve` it never returns."""
    tables = infer_config(events, source or "the demo", choices).tables
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-nb-demo-")))
        broker = stack.enter_context(LocalBroker(folder))
        config = folder / "worker.toml"
        config.write_text(_CONFIG.format(address=broker.address) + tables, "utf-8")
        origin = f"from {source}" if source else "synthetic support tickets"
        say(f"A private broker is running on {broker.address}. The events are {origin}.")
        say("Starting `stream-nb run`. Its first start compiles kernels, which takes a while.")
        demo = _Demo(stack, config, say)
        queries, labels = demo.split(events, source)
        demo.connect()
        answers = demo.learn(queries, labels[: len(labels) * 3 // 4])
        demo.crash(labels[len(labels) * 3 // 4 :])
        corrected = demo.correct(queries, answers)
        demo.compare(labels + corrected)
        if serve:
            demo.serve(queries[0], own_data=bool(source))


class _Demo:
    def __init__(self, stack: contextlib.ExitStack, config: Path, say: Say) -> None:
        self._stack, self._config, self._say = stack, config, say
        self._worker = stack.enter_context(WorkerProcess(config, "--create-topics"))
        self._settings = settings = Config(config).worker()
        self._paths, self._fields = settings.serving.events, field_paths(settings.model)
        self._format = format_for("json", settings.model.limits)
        self._asked = self._sent = 0

    def split(self, events: list[Event], source: str | None) -> tuple[list[Event], list[Event]]:
        """Events to ask about, which are never learned, and events to learn."""
        self._worker.wait_until_ready()
        parsed = Parser(self._settings.model, self._paths, labelled=True).parse(events)
        if parsed.faults:
            self._say(f"Leaving out {len(parsed.faults):,} events that do not fit, such as: {parsed.faults[0][1]}")
        usable = [event for event, weight in zip(parsed.events, parsed.targets.weights, strict=True) if weight == 1]
        if len(usable) < _FEWEST_EVENTS:
            raise InvalidFile(f"{source} has {len(usable)} usable events, and the demo needs {_FEWEST_EVENTS}")
        if source:
            random.Random(0).shuffle(usable)
        held = min(_MOST_QUERIES, len(usable) // 4)
        return usable[-held:], usable[:-held][:_MOST_LABELS]

    def connect(self) -> None:
        client, topic = client_for(self._settings.kafka), str(self._settings.topics.predictions)
        with client.cluster() as cluster:
            partitions = cluster.describe([topic])[topic].partitions
        self._producer = self._stack.enter_context(client.producer())
        self._consumer = self._stack.enter_context(client.consumer())
        self._consumer.assign({(topic, partition): 0 for partition in range(partitions)})

    def learn(self, queries: list[Event], labels: list[Event]) -> list[dict[str, Any]]:
        self._step(f"1. Labels stream in. The same {len(queries)} unseen events are asked about each time.")
        self._say("     labels  accuracy  for review")
        for total in sorted({max(1, len(labels) // share) for share in (256, 64, 16, 4, 1)}):
            self._send_labels(labels[self._sent : total])
            self._settled_answer(queries[0], self._sent)
            answers = self._ask(queries)
            right = sum(answer["label"] == self._label(query) for query, answer in zip(queries, answers, strict=True))
            reviews = sum(answer["decision"] == "review" for answer in answers)
            bar = "#" * round(30 * right / len(queries))
            self._say(f"   {total:8,}  {right / len(queries):8.1%}  {reviews / len(queries):10.1%}  {bar}")
        self._say("")
        for query, answer in list(zip(queries, answers, strict=True))[:3]:
            self._say(f"   {self._shown(query):72} -> {answer['label']} {answer['probability']:.3f}")
        return answers

    def crash(self, labels: list[Event]) -> None:
        self._step(f"2. {len(labels):,} more labels are sent, and the worker gets kill -9 halfway.")
        self._send_labels(labels[: len(labels) // 2])
        self._worker.kill()
        self._send_labels(labels[len(labels) // 2 :])
        self._say(f"   Its last snapshot holds {self._snapshot()['labels_learned']:,} of {self._sent:,} labels.")
        # Feedback is turned on only now: noida-db mishandles a transaction that a kill cuts short.
        self._config.write_text(self._config.read_text("utf-8").replace("# feedback", "feedback", 1), "utf-8")
        self._settings = Config(self._config).worker()
        self._worker.start()
        self._worker.wait_until_ready()
        self._say("   Restarted, it has read on from that snapshot's offsets.")

    def correct(self, queries: list[Event], answers: list[dict[str, Any]]) -> list[Event]:
        """Returns the event that the feedback taught."""
        self._step("3. An answer is corrected by feedback that carries only an id.")
        pairs = zip(queries, answers, strict=True)
        query, _ = min(pairs, key=lambda pair: pair[1]["probabilities"].get(self._label(pair[0]), 1))
        label, before = self._label(query), self._settled_answer(query, self._sent)
        verdict = "right, but the least sure" if before["label"] == label else "wrong"
        self._say(f"   {self._shown(query)}")
        self._say(
            f"   before    {before['label']} ({verdict}); P({label}) = {before['probabilities'].get(label, 0):.3f}"
        )
        feedback: Event = {}
        place(feedback, self._paths.id, before["id"])
        place(feedback, self._paths.label, label)
        self._send(str(self._settings.topics.feedback), [feedback])
        self._say(f"   feedback  {json.dumps(feedback, ensure_ascii=False)}")
        after = self._settled_answer(query, self._sent + 1)
        self._say(f"   after     {after['label']}; P({label}) = {after['probabilities'][label]:.3f}")
        return [query]

    def compare(self, events: list[Event]) -> None:
        self._step("4. The worker gets SIGTERM, and its snapshot is compared with one pass over the events.")
        if self._worker.stop():
            self._worker.require_alive()
        model, snapshot = Model(self._settings.model), self._snapshot()
        parsed = Parser(model.settings, self._paths, labelled=True).parse(events)
        model.learn(parsed.batch, parsed.targets)
        self._say(f"   worker    {snapshot['digest']}  {snapshot['labels_learned']:,} labels")
        self._say(f"   one pass  {model.digest()}  {model.labels_learned:,} labels")
        if snapshot["digest"] != model.digest():
            raise StreamNBError("the digests differ")
        self._say("   The digests are equal: no label was lost, and none counted twice.")

    def serve(self, example: Event, *, own_data: bool) -> None:
        self._step("5. The worker starts again, with an HTTP port. From another terminal, try your own text:")
        address = f"127.0.0.1:{free_port()}"
        with self._config.open("a", encoding="utf-8") as config:
            config.write(f'\n[http]\nlisten = "{address}"\npredict = true\n')
        self._worker.start()
        self._worker.wait_until_ready()
        query = project(example, self._fields) if own_data else {"text": "Hello, my invoice was charged twice."}
        self._say("")
        self._say(f"   curl {address}/predict -d {shlex.quote(json.dumps(query | {self._paths.explain: 3}))}")
        self._say("")
        self._say("   Ctrl-C stops it.")
        self._worker.process.wait()
        self._worker.require_alive()

    def _step(self, title: str) -> None:
        self._say("")
        self._say(title)

    def _snapshot(self) -> dict[str, Any]:
        return summarise(read_snapshot(str(self._config.parent / self._settings.snapshots.location)))

    def _label(self, event: Event) -> str:
        return label_text(value_at(event, self._paths.label))

    def _shown(self, event: Event) -> str:
        return textwrap.shorten(" ".join(str(value_at(event, path)) for path in self._fields), 72, placeholder=" ...")

    def _send(self, topic: str, events: Sequence[Event]) -> None:
        self._producer.send(Messages(topic, [None] * len(events), list(map(self._format.encode, events))))
        self._producer.flush()

    def _send_labels(self, events: Sequence[Event]) -> None:
        self._send(self._settings.topics.labels, events)
        self._sent += len(events)

    def _ask(self, events: Sequence[Event]) -> list[dict[str, Any]]:
        ids = [f"Q-{self._asked + number}" for number in range(1, len(events) + 1)]
        queries = [project(event, self._fields) for event in events]
        for query, name in zip(queries, ids, strict=True):
            place(query, self._paths.id, name)
        self._asked += len(ids)
        self._send(str(self._settings.topics.queries), queries)
        answers: dict[str, Any] = {}

        def all_answered() -> bool:
            self._worker.require_alive()
            answers.update((answer["id"], answer) for answer in map(json.loads, self._consumer.poll(0.1)["value"]))
            return all(name in answers for name in ids)

        wait_for(all_answered, "predictions")
        return [answers[name] for name in ids]

    def _settled_answer(self, event: Event, labels: int) -> dict[str, Any]:
        """An answer from a model that has learned this many labels, and been refitted on them."""
        self._worker.wait_for_log(f"saved a snapshot of {labels} labels")
        return self._ask([event])[0]
