"""One log record a line, for people or as JSON."""

import datetime
import json
import logging

from stream_nb.cli.terminal import printable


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
