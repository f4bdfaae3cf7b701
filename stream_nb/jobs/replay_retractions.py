"""Take out of a replay the retractions whose labels lie before its start.

They would cancel other events' counts. They are kept beside the model, so that merging it with
the earlier part of the topic still gives one pass over the whole.
"""

from collections.abc import Callable

import numpy as np

from stream_nb.events.parser import Parser
from stream_nb.events.paths import Event
from stream_nb.model.kernels import Ints
from stream_nb.model.labels import MAX_WEIGHT
from stream_nb.model.model import Model
from stream_nb.serving.label_reader import SLICE, LabelReader
from stream_nb.transport.base import Client
from stream_nb.transport.reading import read_between


def set_aside_unmatched(client: Client, reader: LabelReader, on_batch: Callable[[], None]) -> int:
    """Read the replay's range again, to pair retractions with labels. Returns how many had none."""
    model, coverage = reader.model, reader.coverage
    starts = {partition: spans[0][0] for partition, spans in coverage.spans.items()}
    identities, weights, retractions = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], dict[int, Event]()
    for polled, _ in read_between(client, coverage.topic, starts, coverage.next_offsets):
        on_batch()
        for records in polled.slices(SLICE):
            parsed = reader.parse(records)
            identities.append(model.identities(parsed.batch, parsed.targets))
            weights.append(parsed.targets.weights)
            for at in np.flatnonzero(weights[-1] < 0).tolist():
                retractions[int(identities[-1][at])] = parsed.events[at]
    distinct, positions = np.unique(np.concatenate(identities), return_inverse=True)
    net: Ints = np.zeros(len(distinct), np.int64)
    np.add.at(net, positions, np.concatenate(weights))
    unmatched, excess = distinct[net < 0].tolist(), -net[net < 0]
    parser = Parser(model.settings, reader.snapshot.serving.events, labelled=True)
    aside, reversal = Model(model.settings), Model(model.settings)
    if model.tenants:
        aside.erase(model.tenants.store.erased)
        reversal.erase(model.tenants.store.erased)
    for start in range(0, len(unmatched), SLICE):
        parsed = parser.parse([retractions[identity] for identity in unmatched[start : start + SLICE]])
        left = excess[start : start + SLICE]
        while left.any():
            step = np.minimum(left, MAX_WEIGHT)
            reversal.learn(parsed.batch, parsed.targets._replace(weights=step))
            aside.learn(parsed.batch, parsed.targets._replace(weights=-step))
            left = left - step
    if unmatched:
        model.merge(reversal.state())
        reader.snapshot.set_aside = aside.state()
    return reversal.all_labels
