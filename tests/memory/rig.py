"""The rig on a broker in memory. Workers take some turns whenever a test looks at one of them, or at a topic."""

import contextlib
import logging

from prometheus_client import generate_latest

from stream_nb.cli.kafka import run
from stream_nb.config import Config
from stream_nb.demo.processes import wait_for
from stream_nb.snapshots.location import Location
from stream_nb.transport import confluent, kafka_python
from stream_nb.worker.metrics import Metrics
from stream_nb.worker.resuming import Start
from stream_nb.worker.stages.reporting import Reporting
from tests.memory.broker import Broker
from tests.memory.client import MemoryClient
from tests.memory.replica import Replica
from tests.rig import Observed, Rig

ROUNDS = 4


class MemoryWorker(Observed, logging.Handler):
    def __init__(self, rig, config, arguments):
        super().__init__()
        self._rig, self.log = rig, ""
        options = run.make_context("run", list(map(str, [config, *arguments]))).params
        settings = Config(config).worker()
        location = Location(settings.snapshots.location, settings.snapshots.options, settings.snapshots.keep)
        self.replica = Replica(rig.broker, settings, location, Metrics(settings.topics, rig.broker.clock))
        self.replica.metrics.ready.set_function(lambda: self.replica.worker.why_not_ready() is None)
        with self._logging():
            start = Start(options["seed"], options["at"], options["accept_gap"])
            self.replica.start(start, create=options["create_topics"])

    def emit(self, record):
        self.log += record.getMessage() + "\n"

    @contextlib.contextmanager
    def _logging(self):
        logger = logging.getLogger("stream_nb")
        logger.setLevel(logging.INFO)
        logger.handlers, logger.propagate = [self], False
        try:
            yield
        finally:
            logger.handlers, logger.propagate = [], True

    def take_a_round(self):
        with self._logging():
            self.replica.take_a_round()

    def require_alive(self):
        assert self.replica.worker, self.replica.refusal

    def get(self, path):
        self._rig.let_workers_run()
        if path == "/metrics":
            return 200, generate_latest(self.replica.metrics.registry).decode()
        worker = self.replica.worker
        problem = {"/readyz": worker.why_not_ready, "/healthz": worker.why_unhealthy}[path]()
        return 503 if problem else 200, f"{problem or 'ok'}\n"

    def report(self):
        """Leave the note that `status` reads."""
        Reporting(self.replica.worker.context, self.replica.worker.status).turn()

    def wait_for_log(self, text):
        wait_for(lambda: self._rig.let_workers_run() or text in self.log or self.require_alive(), repr(text))

    def wait_until_ready(self):
        self.wait_for_log("caught up with")

    def refusal(self):
        wait_for(lambda: self._rig.let_workers_run() or self.replica.worker is None, "the worker to give up")
        return str(self.replica.refusal)

    def stop(self):
        with self._logging():
            self.replica.stop()
        return 1 if self.replica.refusal else 0

    def kill(self):
        with self._logging():
            self.replica.kill()


class MemoryRig(Rig):
    """Commands reach its broker too: it takes the place of both clients."""

    def __init__(self, folder, monkeypatch):
        self.broker = Broker()
        monkeypatch.setattr(kafka_python, "KafkaPythonClient", lambda settings, _: MemoryClient(settings, self.broker))
        monkeypatch.setattr(confluent, "ConfluentClient", kafka_python.KafkaPythonClient)
        monkeypatch.chdir(folder)
        super().__init__("memory:9092", "kafka-python", folder)

    def launch(self, *arguments, replica="a", **changes):
        self._workers.append(worker := MemoryWorker(self, self.config(replica, **changes), arguments))
        self._stack.callback(worker.kill)
        return worker

    def let_workers_run(self):
        for _ in range(ROUNDS):
            for worker in self._workers:
                worker.take_a_round()
            self.broker.clock.sleep(0.1)

    def read(self, role):
        self.let_workers_run()
        return super().read(role)

    def uncommitted(self, role="queries"):
        self.let_workers_run()
        return super().uncommitted(role)

    def snapshot(self, location="state"):
        self.let_workers_run()
        return super().snapshot(location)

    def delete(self, role):
        self.broker.delete(self.topic(role))

    def delete_before(self, role, partition, offset):
        self.broker.log((self.topic(role), partition)).first = offset
