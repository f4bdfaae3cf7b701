"""A model's memory of its latest labels, with the counts and the blend that are worked out from it."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from stream_nb.model.calibration.sample import Entries
from stream_nb.model.kernels import Ints
from stream_nb.model.recent.blend import Blend
from stream_nb.model.recent.fit import fit_blend
from stream_nb.model.recent.memory import Dated, Memory
from stream_nb.model.scoring.measures import Outcomes
from stream_nb.model.scoring.recent import RecentCounts
from stream_nb.model.scoring.scorer import Scorer

# A change is suspected once errors pass the expected ones by this many, after an allowance for each label.
_SURPRISING_ERRORS, _ALLOWANCE = 12.0, 0.1


class DriftFollower:
    """`positions` are those of the fields that have recent counts."""

    def __init__(self, positions: Sequence[int]) -> None:
        self.memory = Memory()
        self.blend: Blend | None = None
        self._positions = positions
        # Made when a scorer needs them, and then kept up to date until the next fit. Scorers read them.
        self._counts: RecentCounts | None = None
        self._uncounted: Dated | None = None
        self._surplus_errors = 0.0

    def remember(self, entries: Entries, times: Ints, labels: Sequence[str]) -> None:
        """It changes nothing that a scorer reads. Call `count` before the next scorer is used."""
        dated = self.memory.add(entries, times, labels)
        if self._counts and self._counts.has_room(dated.entries.bags, len(dated.times), len(labels)):
            self._uncounted = dated
        else:
            self._counts = None

    def forget(self, hashes: Ints, labels: Sequence[str]) -> None:
        """Take out the events with these content hashes and labels, whatever their times."""
        if not self.memory.is_empty:
            self.memory.forget(hashes, labels)
            self._counts = None

    def count(self) -> None:
        """Add what was last remembered to the counts, in time that grows with that alone."""
        if self._uncounted and self._counts:
            times, entries = self._uncounted
            self._counts.add(entries.bags, entries.classes, entries.weights, times)
        self._uncounted = None

    def counts(self, classes: int) -> RecentCounts | None:
        """None if the blend gives them no weight."""
        if not self.blend or not self.blend.recent:
            return None
        if (self._counts is None or self._counts.classes < classes) and (labels := self.memory.standing()):
            self._counts = RecentCounts(labels.entries.bags, self._positions, labels.times, classes)
            self._counts.fill(labels.entries.bags, labels.entries.classes)
        return self._counts

    def test(self, predicted: Outcomes) -> None:
        """Note how well some labels were predicted before they were learned."""
        self._surplus_errors = max(
            0.0, self._surplus_errors + (predicted.confidence - predicted.correct - _ALLOWANCE).sum()
        )

    @property
    def is_surprised(self) -> bool:
        return self._surplus_errors > _SURPRISING_ERRORS

    def forget_blend(self) -> None:
        self.blend, self._surplus_errors = None, 0.0

    def refit(self, unblended: Scorer, classes: int) -> None:
        if len(unblended.bias) > 1 and (labels := self.memory.standing()):
            counts = RecentCounts(labels.entries.bags, self._positions, labels.times, classes)
            self.blend, self._counts = fit_blend(unblended, labels, counts), counts

    def state(self, labels: Sequence[str]) -> dict[str, Any]:
        return {"memory": self.memory.state(labels), "blend": msgspec.to_builtins(self.blend)}

    def add_state(self, state: dict[str, Any], classes: Mapping[str, int], labels: Sequence[str]) -> None:
        """The blend stays as it is."""
        if memory := state.get("memory"):
            self.memory.add_state(memory, classes, labels)
            self._counts = None


def without_memory(state: dict[str, Any]) -> dict[str, Any]:
    """A model's state, as if no label had had a time."""
    return state | {"memory": None, "blend": None}
