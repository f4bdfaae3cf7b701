"""A private broker and real workers, as child processes."""

import contextlib
import importlib.util
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from stream_nb.errors import StreamNBError


def wait_for[Result](condition: Callable[[], Result | None], what: str, seconds: float = 120) -> Result:
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise StreamNBError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return result


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Child:
    """A process whose output goes to a file. It can be started again, and is killed on exit."""

    def __init__(self, command: Sequence[str | Path], log: Path) -> None:
        self._command, self._log = list(map(str, command)), log
        self.start()

    def start(self) -> None:
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self._log.parent
            )

    @property
    def log(self) -> str:
        return self._log.read_text("utf-8", "replace")

    def require_alive(self) -> None:
        if self.process.poll() is not None:
            raise StreamNBError(f"{self._log.stem} exited with status {self.process.returncode}: {self.log[-2000:]}")

    def wait_for_log(self, text: str) -> None:
        def logged() -> bool:
            if not (found := text in self.log):
                self.require_alive()
            return found

        wait_for(logged, f"{self._log.stem} to log {text!r}")

    def stop(self) -> int:
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()


class WorkerProcess(Child):
    def __init__(self, config: Path, *arguments: str | Path) -> None:
        command = [sys.executable, "-m", "stream_nb", "run", config.absolute(), *arguments]
        super().__init__(command, config.with_suffix(".log"))

    def wait_until_ready(self) -> None:
        self.wait_for_log("caught up with")


class LocalBroker(Child):
    """noida-db, which speaks the Kafka protocol, on a free loopback port."""

    def __init__(self, folder: Path) -> None:
        package = importlib.util.find_spec("noida_db")
        if package is None or package.origin is None:
            raise StreamNBError("the local broker needs the demo extra of stream_nb: pip install noida-db")
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        command: list[str | Path] = [Path(package.origin).with_name("noida-db"), "start", "--only", "kafka"]
        command += ["--host", "127.0.0.1", "--kafka-port", str(self.port), "--data-dir", folder.absolute() / "broker"]
        super().__init__(command, folder / "broker.log")

    def start(self) -> None:
        super().start()
        wait_for(self._listening, "the local broker")

    def _listening(self) -> bool:
        self.require_alive()
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False
