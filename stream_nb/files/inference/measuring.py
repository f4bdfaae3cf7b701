"""Measure on the sample whether a field, or the recent memory, is worth having."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.errors import LimitReached
from stream_nb.events.parser import Parser
from stream_nb.events.paths import Event
from stream_nb.events.settings import EventSettings
from stream_nb.files.inference.fields import Candidate
from stream_nb.files.inference.tables import Table
from stream_nb.model.calibration.fit import field_trials
from stream_nb.model.classes import Targets
from stream_nb.model.columns.batch import Batch
from stream_nb.model.kernels import Floats
from stream_nb.model.model import Model
from stream_nb.model.scoring.measures import Outcomes, joined, outcomes
from stream_nb.model.settings import ModelSettings

_MOST_EVENTS = 8000
# It pays if it lowers the log loss by this share, by this much, and by this many standard errors.
_LEAST_GAIN, _LEAST_NATS, _STANDARD_ERRORS = 0.02, 0.005, 2.0
# The memory is tried at this many moments, each time on this many events that come this many after the last label.
_MOMENTS, _EVENTS_A_MOMENT, _DELAY = 24, 80, 10


class Gain(NamedTuple):
    """The same events, without something and with it."""

    before: Outcomes
    after: Outcomes
    masses: Floats

    def _mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.masses))

    @property
    def pays(self) -> bool:
        gains = self.before.loss - self.after.loss
        error = np.sqrt(((self.masses * (gains - self._mean(gains))) ** 2).sum()) / self.masses.sum()
        return bool(
            self._mean(gains) > max(_LEAST_GAIN * self._mean(self.before.loss), _STANDARD_ERRORS * error, _LEAST_NATS)
        )

    def __str__(self) -> str:
        loss, accuracy = ([self._mean(each[at]) for each in (self.before, self.after)] for at in (2, 1))
        return f"log loss from {loss[0]:.3f} to {loss[1]:.3f}, and accuracy from {accuracy[0]:.1%} to {accuracy[1]:.1%}"


def _prepare(tables: Sequence[Table], events: Sequence[Event], settings: EventSettings) -> tuple[Model, Batch, Targets]:
    model = Model(ModelSettings(fields={table.name: table.settings() for table in tables}))
    parsed = Parser(model.settings, settings, labelled=True).parse(events)
    return model, parsed.batch, parsed.targets


def choose_fields(
    needed: list[Table], candidates: Sequence[Candidate], events: Sequence[Event], settings: EventSettings
) -> tuple[list[Table], list[str]]:
    """The fields to have, and a note on each candidate that is not among them."""
    if not candidates:
        return needed, []
    some = random.Random(0).sample(events, min(len(events), _MOST_EVENTS))
    model, batch, targets = _prepare([*needed, *(candidate.table for candidate in candidates)], some, settings)
    try:
        model.learn(batch, targets)
        sample = model.sample.entries()
    except LimitReached:
        sample = None
    if not sample or not (with_only := field_trials(model.build_scorer(), sample)):
        return needed or [candidates[0].table], []
    chosen, notes = {table.name: table for table in needed}, []
    best, masses = with_only(chosen)
    for table, replaces in candidates:
        others = {name: other for name, other in chosen.items() if name != replaces}
        gain = Gain(best, with_only([*others, table.name])[0], masses)
        if gain.pays or not chosen:
            versus = "Beside the same without `expand`," if replaces in chosen else "On the sample"
            chosen, best = others | {table.name: table._replace(comment=f"{versus} this takes {gain}.")}, gain.after
        else:
            notes.append(f"Tried a field {table.name} of kind {table.kind}. It does not clearly pay: it takes {gain}.")
    return list(chosen.values()), notes


def gain_from_memory(tables: Sequence[Table], events: Sequence[Event], settings: EventSettings) -> Gain | None:
    """The events must be in the order of their times. None if there are too few to tell."""
    model, batch, targets = _prepare(tables, events, settings)
    before, after, learned = list[Outcomes](), list[Outcomes](), 0
    step = max(batch.size // (_MOMENTS + 1), _DELAY + _EVENTS_A_MOMENT)
    for moment in range(step, batch.size - _DELAY, step):
        try:
            model.learn(batch.part(learned, moment), targets.part(learned, moment))
        except LimitReached:
            break
        learned, tested = moment, (moment + _DELAY, min(moment + _DELAY + _EVENTS_A_MOMENT, batch.size))
        model.refit_if_due()
        if model.calibrator:
            blended = model.build_scorer()
            plain = blended.reweighted(model.calibrator.laid_out(blended.classes.names, blended.fields))
            truth = targets.part(*tested).columns(blended.classes.names)
            for scorer, found in ((plain, before), (blended, after)):
                found.append(outcomes(scorer.probabilities(batch.part(*tested))[truth >= 0], truth[truth >= 0]))
    count = sum(len(part.loss) for part in before)
    return Gain(joined(before), joined(after), np.ones(count)) if count else None
