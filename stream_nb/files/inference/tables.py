"""A field's table in a config, as TOML and as settings."""

import json
import re
import tomllib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from stream_nb.model.fields.base import FieldSettings
from stream_nb.model.fields.registry import KINDS


class Table(NamedTuple):
    """`lines` are its other settings, as TOML."""

    name: str
    kind: str
    paths: Sequence[str]
    lines: Sequence[str] = ()
    comment: str = ""

    def toml(self) -> str:
        paths = self.paths
        shown = quoted(paths[0]) if len(paths) == 1 else "[\n" + "".join(f"  {quoted(p)},\n" for p in paths) + "]"
        heading = [f"# {self.comment}"] if self.comment else []
        return "\n".join(
            ["", *heading, f"[model.fields.{self.name}]", f'kind = "{self.kind}"', f"path = {shown}", *self.lines]
        )

    def settings(self) -> FieldSettings:
        keys = tomllib.loads("\n".join(self.lines)) | {"kind": self.kind, "path": list(self.paths)}
        return msgspec.convert(keys, KINDS[self.kind])


def quoted(text: str) -> str:
    """A TOML string that the config will not read as a reference to the environment."""
    return json.dumps(re.sub(r"\$\{[^}]*\}", r"$\g<0>", text), ensure_ascii=False).replace("\x7f", "\\u007f")
