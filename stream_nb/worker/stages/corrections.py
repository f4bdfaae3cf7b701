"""Tell new labels from corrections, which say nothing of how well new events are being predicted.

A correction is a label and a retraction with the same content. Either may come first.
"""

from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import NamedTuple

from stream_nb.model.kernels import Flags, Ints
from stream_nb.model.scoring.measures import Outcomes
from stream_nb.serving.live_model import Learned

# A label waits this long for a retraction, which may be in another partition.
WAIT_SECONDS = 1.0
# So many retractions wait for a label, however long.
_MOST_RETRACTIONS = 500_000


class _Waiting(NamedTuple):
    since: float
    hashes: Ints
    is_new: Flags
    predicted: Outcomes


class Corrections:
    def __init__(self) -> None:
        self._labels = deque[_Waiting]()
        # How many there are of each content, oldest first.
        self._retractions = OrderedDict[int, int]()

    def note(self, learned: Learned, now: float) -> None:
        """Each label or retraction counts once, whatever its weight."""
        hashes, targets, predicted = learned
        if predicted:
            self._labels.append(_Waiting(now, hashes, targets.weights > 0, predicted))
        for content in hashes[targets.weights < 0].tolist():
            self._retractions[content] = self._retractions.pop(content, 0) + 1
        while len(self._retractions) > _MOST_RETRACTIONS:
            self._retractions.popitem(last=False)

    def new_labels(self, now: float) -> Iterator[Outcomes]:
        """How well those that have waited long enough had been predicted."""
        while self._labels and now - self._labels[0].since >= WAIT_SECONDS:
            _, hashes, is_new, predicted = self._labels.popleft()
            if self._retractions:
                for row, content in enumerate(hashes.tolist()):
                    if is_new[row] and content in self._retractions:
                        is_new[row] = False
                        self._use_up(content)
            if is_new.any():
                yield Outcomes(*(column[is_new] for column in predicted))

    def _use_up(self, content: int) -> None:
        self._retractions[content] -= 1
        if not self._retractions[content]:
            del self._retractions[content]
