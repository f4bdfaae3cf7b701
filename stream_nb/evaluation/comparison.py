"""Two models' answers to the same labels, paired."""

import math
from typing import Any

import numpy as np
from scipy import special

from stream_nb.errors import InvalidFile
from stream_nb.evaluation.figures import is_right
from stream_nb.evaluation.tally import Scored, Tally
from stream_nb.model.kernels import Floats, Ints
from stream_nb.serving.decisions import ACCEPTED

_BLOCKS, _FALSE_DISCOVERIES = 40, 0.05


class Comparison:
    """Only the labels that both took are compared."""

    def __init__(self, first: Tally, second: Tally) -> None:
        _, ours, theirs = np.intersect1d(first.scored["position"], second.scored["position"], return_indices=True)
        order = np.argsort(ours)
        self._pair, self._names = (
            (first.scored[ours[order]], second.scored[theirs[order]]),
            (list(first.classes), list(second.classes)),
        )
        self._unpaired = [len(tally.scored) - len(order) for tally in (first, second)]
        if not (self._pair[0]["known"] & self._pair[1]["known"]).any():
            raise InvalidFile("nothing could be compared: no label came after both configs had learned its class")

    def figures(self) -> dict[str, Any]:
        first, second = self._pair
        start = 3 * len(first) // 4
        return {
            "events": len(first),
            "only_in": self._unpaired,
            "disagreements": int(self._disagree().sum()),
            "only_right": [int((is_right(a) & ~is_right(b)).sum()) for a, b in (self._pair, self._pair[::-1])],
            "differences": _differences(first, second),
            "settled": {"events": len(first) - start, "differences": _differences(first[start:], second[start:])},
            "moved": self._moved(),
        }

    def _disagree(self) -> Any:
        """Answers that are both right agree, though an alias may spell them differently."""
        numbers = {name: number for number, name in enumerate(self._names[0])}
        as_first = np.array([*(numbers.get(name, -2) for name in self._names[1]), -1])
        first, second = self._pair
        both_right = is_right(first) & is_right(second)
        return (is_right(first) != is_right(second)) | ((first["answer"] != as_first[second["answer"]]) & ~both_right)

    def _moved(self) -> list[dict[str, Any]]:
        """The classes whose recall differs by more than chance, by sign tests under Benjamini and Hochberg's rule."""
        truths, (ours, theirs) = self._pair[0]["truth"], map(is_right, self._pair)
        columns = (None, ours, theirs, ours & ~theirs, theirs & ~ours)
        events, before, after, lost, won = (np.bincount(truths, column).astype(np.int64) for column in columns)
        tested = np.flatnonzero(events)
        chances = np.minimum(1, 2 * special.bdtr(np.minimum(won, lost)[tested], (won + lost)[tested], 0.5))
        order = np.argsort(chances)
        passing = np.flatnonzero(chances[order] <= _FALSE_DISCOVERIES * np.arange(1, len(order) + 1) / len(order))
        moved = tested[order[: passing.max(initial=-1) + 1]].tolist()
        return [
            {
                "class": self._names[0][c],
                "events": int(events[c]),
                "recall": [float(n[c] / events[c]) for n in (before, after)],
            }
            for c in sorted(moved, key=lambda c: -abs(won[c] - lost[c]) / events[c])
        ]

    def disagreements(self, most: int) -> dict[int, list[dict[str, Any]]]:
        """By position, both answers to some of the latest labels on which they differ: those where one was surest.

        Half are ones that only the first got right, and half only the second, if there are enough.
        """
        (first, second), rows = self._pair, np.flatnonzero(self._disagree())
        rows = rows[-max(len(rows) // 4, 4 * most) :]
        ours, theirs = is_right(first[rows]), is_right(second[rows])
        gaps, ranks = np.abs(first["loss"][rows] - second["loss"][rows]), np.zeros(len(rows))
        for kind, later in ((ours, 0), (theirs, 0), (~ours & ~theirs, len(rows))):
            ranks[kind] = later + np.argsort(np.argsort(-gaps[kind], kind="stable"))
        return {
            int(first["position"][row]): [
                {"answer": [*names, None][scored["answer"][row]], "probability": float(scored["confidence"][row])}
                for scored, names in zip(self._pair, self._names, strict=True)
            ]
            for row in rows[np.argsort(ranks, kind="stable")[:most]].tolist()
        }


def _differences(first: Scored, second: Scored) -> dict[str, dict[str, Any]]:
    """Each measure is a ratio of two sums over events."""
    both_known, ones = first["known"] & second["known"], np.ones(len(first))

    def terms(scored: Scored) -> dict[str, tuple[Any, Any]]:
        accepted = scored["reason"] == ACCEPTED
        return {
            "accuracy": (is_right(scored), ones),
            "log_loss": (scored["loss"] * both_known, both_known),
            "accepted": (accepted, ones),
            "error_among_accepted": (accepted & ~is_right(scored), accepted),
        }

    ours, theirs = terms(first), terms(second)
    return {key: _difference(ours[key], theirs[key]) for key in ours}


def _difference(*ratios: tuple[Any, Any]) -> dict[str, Any]:
    """The two ratios, the second less the first, and a 95% interval for that."""
    values = [float(above.sum() / below.sum()) if below.any() else None for above, below in ratios]
    if values[0] is None or values[1] is None:
        return {"values": values, "difference": None, "interval": None}
    ours, theirs = ((above - value * below) / below.sum() for (above, below), value in zip(ratios, values, strict=True))
    difference, margin = values[1] - values[0], _margin(theirs - ours)
    return {
        "values": values,
        "difference": difference,
        "interval": None if margin is None else [difference - margin, difference + margin],
    }


def _margin(influences: Floats) -> float | None:
    """For a sum of these. Errors may come in runs, so it is the wider of that for single events and for blocks."""
    if (count := len(influences)) < 2:
        return None
    blocks: Ints = np.arange(count) * min(_BLOCKS, count) // count
    margins = (
        special.stdtrit(len(parts) - 1, 0.975) * math.sqrt(len(parts) * parts.var(ddof=1))
        for parts in (influences, np.bincount(blocks, influences))
    )
    return float(max(margins))
