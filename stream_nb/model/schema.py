"""Check columns of values and pack them into a batch. Whether an event is valid depends on the settings alone."""

from collections.abc import Mapping, Sequence
from typing import Any

from stream_nb.errors import InvalidEvent
from stream_nb.model.columns.batch import Batch
from stream_nb.model.columns.tenants import pack_tenants
from stream_nb.model.rules import NEWEST_RULES
from stream_nb.model.settings import ModelSettings

# By field, and then by path.
Columns = Mapping[str, Mapping[str, Any]]


class Schema:
    """It holds no state. A batch has a column for each of `fields`, which are in the order of their names."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings.or_rules(NEWEST_RULES)
        self.rules = self.settings.rules or NEWEST_RULES
        self.fields = sorted(settings.fields.items())

    def pack(self, columns: Columns, tenants: Any = None) -> Batch:
        """`tenants` is a column too. Raises `InvalidEvent` if any row is bad."""
        packed = []
        for name, field in self.fields:
            try:
                packed.append(field.pack(columns[name], self.settings.limits))
            except InvalidEvent as error:
                raise InvalidEvent(f"field {name}: {error}", error.reason) from None
        if len(packed) > 1 and len({len(column.offsets) for column in packed}) > 1:  # Kernels check no bounds.
            raise InvalidEvent("the fields' columns differ in length")
        return Batch(len(packed[0].offsets) - 1, packed, None if tenants is None else pack_tenants(tenants))

    def unpack(self, rows: Sequence[Sequence[Any]]) -> Batch:
        """From the result of `Batch.plain_rows`."""
        empty = self.pack({name: dict.fromkeys(self.settings.paths(name), ()) for name, _ in self.fields})
        columns = [column.from_plain([row[at] for row in rows]) for at, column in enumerate(empty.columns)]
        return Batch(len(rows), columns)
