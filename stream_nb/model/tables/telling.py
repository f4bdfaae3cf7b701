"""The keys that say most for each class."""

import numpy as np

from stream_nb.model.tables.counts import Counts

# A key's counts are smoothed with this many more, spread like the classes' totals.
_PRIOR_COUNT, _FEWEST = 4.0, 2


def telling_keys(table: Counts, most: int) -> dict[int, list[tuple[float, bytes]]]:
    """By class number, best first. A key scores the root of its count in the class, times its log-odds over the rest.

    The root keeps out both what is merely common and what has been seen twice.
    """
    ids, cells = table.nonzero()
    by_class = [(number, ranks[counts > 0], counts[counts > 0]) for number, ranks, counts in cells]
    everywhere = np.zeros(len(ids))
    for _, ranks, counts in by_class:
        everywhere[ranks] += counts
    found, total = {}, everywhere.sum()
    for number, ranks, counts in by_class:
        if 0 < (share := counts.sum() / max(total, 1)) < 1:
            own, rest = counts / share + _PRIOR_COUNT, (everywhere[ranks] - counts) / (1 - share) + _PRIOR_COUNT
            scores = np.sqrt(counts) * np.log(own / rest) * (counts >= _FEWEST) * (own > 2 * rest)
            best = np.argsort(-scores, kind="stable")[: min(most, np.count_nonzero(scores))]
            found[number] = list(zip(scores[best].tolist(), table.keys.listed(ids[ranks[best]]), strict=True))
    return found
