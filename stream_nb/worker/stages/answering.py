"""The stage that turns queries into predictions."""

from collections.abc import Mapping, Sequence
from itertools import repeat

import numpy as np

from stream_nb.errors import InvalidEvent
from stream_nb.events.formats import format_for
from stream_nb.events.formats.json import Json
from stream_nb.events.formats.output_columns import Each, Same, Structs
from stream_nb.events.settings import Serving
from stream_nb.model.kernels import Flags, Ints
from stream_nb.serving.live_model import LiveModel
from stream_nb.serving.predictor import Predicted, Predictor, QuerySource
from stream_nb.transport.base import Messages, Records, Topic
from stream_nb.worker.runtime.dead_letters import dead_letters_for, record_size
from stream_nb.worker.runtime.group_stage import GroupStage
from stream_nb.worker.runtime.stage import Context, Turns

# The scorer is locked for at most this many queries at a time, so labels get their turn.
_SLICE = 2000
_CATCHING_UP_SECONDS = 0.02
_TOO_LARGE = InvalidEvent("with the query's key and headers, its prediction is too large for Kafka", "too_large")
_NO_KEY = InvalidEvent("the query has no key, and the topic for its prediction takes no record without one", "no_key")


class Answering(GroupStage):
    pace = 0.002

    def __init__(self, context: Context, topics: Mapping[str, Topic], live: LiveModel) -> None:
        settings = context.settings
        transactional = settings.kafka.delivery == "exactly-once"
        self._queries, self._predictions = str(settings.topics.queries), str(settings.topics.predictions)
        super().__init__("answering", context, topics, [self._queries], transactional=transactional)
        self._live, self._reviews = live, settings.topics.reviews
        self.progress.outputs = [name for name in (self._predictions, self._reviews) if name]
        self._format = format_for(settings.serving.events.format, settings.model.limits)
        self._follow(settings.serving)

    def _follow(self, serving: Serving) -> None:
        """`[output]` says which parts of a record are read, and how predictions are written."""
        self.settings = settings = self.settings.with_serving(serving)
        self._reader, self._avro = settings.query_reader(only_columns=True), None
        if serving.output.format and settings.registry:
            from stream_nb.serving.avro_predictions import AvroPredictions  # noqa: PLC0415 - it needs an extra

            self._avro = AvroPredictions(settings.registry)

    def session(self) -> Turns:
        while self._live.predictor is None:  # A replica joins the group only once it has caught up.
            self.progress.blocked_by = "it is still catching up with the labels"
            if not self.running():
                return
            yield _CATCHING_UP_SECONDS
        self._predictor: Predictor = self._live.predictor
        yield from super().session()

    def transform(self, records: Records) -> list[Messages]:
        began, batches = self.clock.monotonic(), []
        for part in records.slices(_SLICE):
            batches += self._answer(part)
        self.metrics.answering_seconds.observe(self.clock.monotonic() - began)
        self.metrics.query_age_seconds.observe(max(0, self.clock.time() - records.at(0, "timestamp") / 1000))
        return batches

    def _answer(self, records: Records) -> list[Messages]:
        if self._predictor.serving is not self.settings.serving:
            self._follow(self._predictor.serving)
        parsed = self._reader.parse(records)
        queries = records.take(parsed.rows)
        sources = Structs(QuerySource, Same(self._queries), Each(queries["partition"]), Each(queries["offset"]))
        ids = self._reader.ids(records, parsed.rows, parsed.events, self.settings.serving.events.id)
        predicted = self._predictor.predict(parsed, sources, ids)
        aside = (predicted.reasons > 0) & bool(self._reviews)
        values, lengths = self._encode(predicted, aside)
        headers = queries["headers"] if any(queries["headers"]) else None
        messages = Messages(self._predictions, queries["key"], values, headers)
        key_bytes = sum(map(len, filter(None, messages.keys)))
        if not headers:
            messages = messages._replace(known_size=key_bytes + int(lengths.sum()))

        unfit = dict.fromkeys(self._oversized(messages, key_bytes + int(lengths.max(initial=0))), _TOO_LARGE)
        if self.needing_keys:
            topics = self._topics_for(aside)
            keyless = (row for row, key in enumerate(messages.keys) if key is None)
            unfit |= {row: _NO_KEY for row in keyless if topics[row] in self.needing_keys}
        published = np.ones(len(values), np.bool_)
        published[list(unfit)] = False
        faults = parsed.faults + [(parsed.rows[row], fault) for row, fault in unfit.items()]
        self.metrics.count_predictions(predicted.reasons[published])
        batches = [
            messages.take(topic, np.flatnonzero(published & rows))
            for topic, rows in ((self._predictions, ~aside), (self._reviews, aside))
            if topic and (published & rows).any()
        ]
        return batches + dead_letters_for(self, records, faults)

    def _encode(self, predicted: Predicted, aside: Flags) -> tuple[list[bytes], Ints]:
        """Each prediction, and its length."""
        if self._avro:
            values = self._avro.encode_all(predicted.predictions(), self._topics_for(aside))
        elif isinstance(self._format, Json) and (rows := predicted.json_rows()):
            return rows.each()
        else:
            values = self._format.encode_all(predicted.predictions())
        return values, np.fromiter(map(len, values), np.int64, len(values))

    def _topics_for(self, aside: Flags) -> list[str]:
        return [str(self._reviews) if review else self._predictions for review in aside.tolist()]

    def _oversized(self, messages: Messages, most_bytes: int) -> Sequence[int]:
        """No key and value together have more than `most_bytes`."""
        if not messages.headers and most_bytes + record_size(None, None) <= self.record_limit:
            return []
        sizes = map(record_size, messages.keys, messages.values, messages.headers or repeat(None))
        return [row for row, size in enumerate(sizes) if size > self.record_limit]
