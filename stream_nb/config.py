"""Read the TOML config file into settings."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Any, get_args

import msgspec

from stream_nb.errors import InvalidSetting
from stream_nb.events.registry.client import RegistrySettings
from stream_nb.events.settings import Serving
from stream_nb.model.fields.registry import KINDS
from stream_nb.model.settings import ModelSettings, TenantSettings
from stream_nb.serving.decisions import require_threshold_classes
from stream_nb.transport.settings import KafkaSettings
from stream_nb.worker.settings import Snapshots, WorkerSettings

_SERVING_TABLES = Serving.__struct_fields__
_BROKER_TABLES = tuple(set(WorkerSettings.__struct_fields__) - {"model", "serving"})
_REFERENCE = re.compile(r"\$(\$?)\{([^}]*)\}")
_MOST_BYTES = 2**22


def read_text(path: str | Path) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InvalidSetting(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeError as error:
        raise InvalidSetting(f"{path}: is not TOML in UTF-8: {error}") from None
    if len(text) > _MOST_BYTES:
        raise InvalidSetting(f"{path}: a config may have at most {_MOST_BYTES} characters")
    return text


class Tables:
    """Each table is read when asked for, so a command with no broker needs none of its secrets.

    Every method raises `InvalidSetting`, with the source and the key in the message.
    """

    def __init__(self, text: str, source: str, known: list[str]) -> None:
        self._source = source
        try:
            self._tables = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise self._error(f"is not TOML in UTF-8: {error}") from None
        for name in self._tables.keys() - known:
            raise self._error(f"{name} is not a table of the config{_suggestion(name, known)}")

    def kafka(self) -> KafkaSettings:
        """With `${file:...}` read afresh."""
        return self._convert(self._expanded(["kafka"]).get("kafka", {}), KafkaSettings, "kafka")

    def registry(self) -> RegistrySettings | None:
        table = self._expanded(["registry"]).get("registry")
        return None if table is None else self._convert(table, RegistrySettings, "registry")

    def _expanded(self, names: Any) -> dict[str, Any]:
        return {name: self._expand(self._tables[name], name) for name in names if name in self._tables}

    def _expand(self, value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: self._expand(inner, f"{key}.{name}") for name, inner in value.items()}
        if isinstance(value, list):
            return [self._expand(inner, key) for inner in value]
        if isinstance(value, str):
            return _REFERENCE.sub(lambda found: found[0][1:] if found[1] else self._look_up(found[2], key), value)
        return value

    def _look_up(self, reference: str, key: str) -> str:
        """`NAME`, `NAME:-default` or `file:PATH`."""
        if reference.startswith("file:"):
            try:
                return Path(reference[5:]).read_text("utf-8").rstrip("\r\n")
            except OSError, UnicodeError:
                raise self._error(f"{key} needs {reference[5:]}, which cannot be read as text") from None
        name, has_default, default = reference.partition(":-")
        if has_default:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise self._error(f"{key} needs the environment variable {name}, which is not set")
        return os.environ[name]

    def _convert[Table](self, table: Any, kind: type[Table], where: str) -> Table:
        """Strings may stand for numbers, since the environment holds nothing else."""
        try:
            return msgspec.convert(table, kind, strict=False)
        except msgspec.ValidationError as error:
            message, _, at = str(error).partition(" - at `$")
            key = (where + at.rstrip("`")).strip(".")
            prefix = f"{key}." if key else ""
            if isinstance(error.__cause__, InvalidSetting):
                raise self._error(prefix + message) from None
            if found := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", message):
                problem = "is required"
                if found[1] == "contains unknown":
                    problem = "is not a setting" + _suggestion(found[2], _keys_of(kind, at.rstrip("`")))
                raise self._error(f"{prefix}{found[2]} {problem}") from None
            raise self._error(f"{key}: {message[0].lower()}{message[1:].replace('`', '')}") from None

    def _error(self, message: str) -> InvalidSetting:
        return InvalidSetting(f"{self._source}: {message}")


class Config(Tables):
    def __init__(self, path: str | Path) -> None:
        super().__init__(read_text(path), str(Path(path)), ["model", "tenants", *_SERVING_TABLES, *_BROKER_TABLES])
        self.serving = self._convert(self._expanded(_SERVING_TABLES), Serving, "")
        self.model = self._model()
        self._check_paths()
        if isinstance(thresholds := self.serving.review.threshold, dict):
            for old in thresholds.keys() & self.model.aliases.keys():
                raise self._error(f"review.threshold names {old!r}, which model.aliases renames: use the new name")
        if (classes := self.model.named_classes) is not None:
            try:
                require_threshold_classes(self.serving.review, classes)
            except InvalidSetting as error:
                raise self._error(str(error)) from None
        for key, value in (
            ("review.target_error", self.serving.review.target_error),
            ("events.time", self.serving.events.time),
        ):
            if value is not None and self.model.calibration == "none":
                raise self._error(f'{key} needs a model.calibration other than "none"')

    def worker(self) -> WorkerSettings:
        tables = self._expanded(_BROKER_TABLES) | {"model": self.model, "serving": self.serving}
        return self._convert(tables, WorkerSettings, "")

    def worker_for_labels(self) -> WorkerSettings:
        """For a command that reads the labels topic because it was given no file."""
        if not {"kafka", "topics"} <= self._tables.keys():
            raise self._error("has no [kafka] and [topics] to read labels from, so give a FILE")
        return self.worker()

    def storage_options(self) -> dict[str, Any]:
        return self._convert(self._expanded(["snapshots"]).get("snapshots", {}), Snapshots, "snapshots").options

    def _model(self) -> ModelSettings:
        table = self._expanded(["model"]).get("model")
        fields = table.get("fields") if isinstance(table, dict) else None
        if not isinstance(table, dict) or not isinstance(fields, dict) or not fields:
            raise self._error('needs a field, such as [model.fields.text] with kind = "multinomial"')
        for name, field in fields.items():
            kind = field.get("kind") if isinstance(field, dict) else None
            if not isinstance(kind, str) or kind not in KINDS:
                raise self._error(f"model.fields.{name}.kind must be one of {', '.join(KINDS)}, got {kind!r}")
            fields[name] = self._convert(field, KINDS[kind], f"model.fields.{name}")
        if "tenants" in table:
            raise self._error("model.tenants is not a setting: write [tenants] as a table of its own")
        if (tenants := self._expanded(["tenants"]).get("tenants")) is not None:
            table["tenants"] = self._convert(tenants, TenantSettings, "tenants")
        return self._convert(table, ModelSettings, "model")

    def _check_paths(self) -> None:
        events = self.serving.events
        if self.model.tenants and self.model.tenants.path in (events.label, events.weight_path):
            raise self._error("tenants.path must differ from events.label and events.weight")
        for name in self.model.fields:
            for path in self.model.paths(name):
                if not path:
                    raise self._error(f"model.fields.{name}.path must be a dotted path, got {path!r}")
                if events.envelope == "debezium" and path.partition(".")[0] in ("$headers", "$timestamp"):
                    raise self._error(
                        f"model.fields.{name} cannot read {path}: a row's next change would not retract it"
                    )
                for role, read_at in (("label", events.label), ("weight", events.weight_path)):
                    if f"{read_at}.".startswith(f"{path}."):
                        raise self._error(
                            f"model.fields.{name} would read the event's {role}: change its path or events.{role}"
                        )


def _keys_of(kind: Any, path: str) -> list[str]:
    for step in filter(None, path.split(".")):
        inner = next(field.type for field in msgspec.structs.fields(kind) if field.name == step)
        kind = (get_args(inner) or [inner])[0]
    return list(kind.__struct_fields__)


def _suggestion(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name.lower(), known, 1)
    return f"; did you mean {close[0]}?" if close else ""
