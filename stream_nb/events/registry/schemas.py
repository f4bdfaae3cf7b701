"""Read and write framed values by their schemas, which are fetched once each."""

import importlib
import time
from collections.abc import Callable, Iterable

from stream_nb.errors import InvalidEvent, InvalidSetting, Unavailable
from stream_nb.events.registry.client import Registered, RegistryClient, RegistrySettings, UnusableSchema
from stream_nb.events.registry.codec import Codec
from stream_nb.model.limits import Limits

HEADER_BYTES = 5
# A registry's replica may be a moment behind the one that a producer has just registered with.
_ASK_AGAIN_SECONDS = 1.0
_BELIEVED_MISSING_SECONDS, _MOST_BELIEVED_MISSING = 60.0, 10_000


def header_for(schema_id: int) -> bytes:
    return schema_id.to_bytes(HEADER_BYTES)


class Schemas:
    """For one thread. If `strict`, a schema that cannot be had is waited for, as labels need: it may yet appear."""

    def __init__(self, settings: RegistrySettings, limits: Limits, *, strict: bool) -> None:
        try:
            for module in ("fastavro", "google.protobuf", "google.type", "grpc_tools"):
                importlib.import_module(module)
        except ImportError:
            raise InvalidSetting("[registry] needs the registry extra: pip install 'stream_nb[registry]'") from None
        self.client, self._limits, self._strict = RegistryClient(settings), limits, strict
        # Both by header.
        self.codecs: dict[bytes, Codec] = {}
        self._missing: dict[bytes, str] = {}
        self._forget_missing_at = 0.0

    def fetch(self, headers: Iterable[bytes]) -> None:
        """Afterwards each is in `codecs`, or has a `fault`. Raises `Unavailable`."""
        if time.monotonic() > self._forget_missing_at or len(self._missing) > _MOST_BELIEVED_MISSING:
            self._missing, self._forget_missing_at = {}, time.monotonic() + _BELIEVED_MISSING_SECONDS
        failed = self._try([header for header in headers if header not in self.codecs and header not in self._missing])
        if failed and not self._strict:
            time.sleep(_ASK_AGAIN_SECONDS)
            failed = self._try(failed)
        self._missing |= failed

    def _try(self, headers: Iterable[bytes]) -> dict[bytes, str]:
        """Returns what is wrong with those that cannot be had."""
        failed = {}
        for header in sorted(headers):
            schema_id = int.from_bytes(header)
            try:
                self.codecs[header] = self._codec(schema_id)
            except UnusableSchema as error:
                if self._strict and schema_id not in self.client.settings.skip_ids:
                    raise Unavailable(
                        f"{error}: check registry.url or, to skip its records, add {schema_id} to registry.skip_ids"
                    ) from None
                failed[header] = str(error)
        return failed

    def fault(self, header: bytes) -> InvalidEvent:
        return InvalidEvent(self._missing[header], "unknown_schema")

    def _codec(self, schema_id: int) -> Codec:
        schema = self.client.schema(schema_id)
        try:
            return _codec_for(schema, self._limits)
        except Unavailable, MemoryError:
            raise
        except Exception as error:  # Each library has its own, and plain ones too.
            raise UnusableSchema(f"schema {schema_id} cannot be used ({str(error)[:200]!r})") from None


def _codec_for(schema: Registered, limits: Limits) -> Codec:
    from stream_nb.events.registry import avro, json_schema, protobuf  # noqa: PLC0415 - they need the extra

    kinds: dict[str, Callable[[Registered, Limits], Codec]]
    kinds = {"AVRO": avro.Avro, "PROTOBUF": protobuf.Protobuf, "JSON": json_schema.JsonSchema}
    return kinds[schema.kind](schema, limits)
