"""One log record a line, for people or as JSON."""

import datetime
import json
import logging
import sys
from typing import Literal

from stream_nb.cli.terminal import complain, printable

_COMPILER = "stream_nb.model.kernel_cache"


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        level, message = record.levelname.lower(), record.getMessage()
        trace = f"\n{self.formatException(record.exc_info)}" if record.exc_info else ""
        if not self._as_json:
            return f"{moment:%Y-%m-%d %H:%M:%S}Z {level:7} {printable(message)}{trace}"
        time = moment.isoformat(timespec="milliseconds")
        return json.dumps({"time": time, "level": level, "logger": record.name, "message": message + trace})


def configure_logs(log_format: str = "text", *, verbose: bool = False) -> None:
    """The clients' debug level is never turned on: it holds events and passwords."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("stream_nb").setLevel(logging.INFO)
    client = logging.getLogger("kafka")
    client.setLevel(logging.INFO if verbose else logging.WARNING)
    client.addHandler(logging.NullHandler())
    client.propagate = verbose


class _Note(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        complain(f"{message[0].upper()}{message[1:]}.")


def show_compiling(where: Literal["on a terminal", "in the log"]) -> None:
    log, in_the_log = logging.getLogger(_COMPILER), where == "in the log"
    log.handlers, log.propagate = [_Note()] if sys.stderr.isatty() and not in_the_log else [], in_the_log
    log.setLevel(logging.INFO)
