"""Calibrated log loss of the default text settings, and of their neighbours, on every text set."""

import numpy as np

from benchmarks.datasets import TEXT_SETS, shuffled, split
from benchmarks.quality import ours
from benchmarks.reporting import header, row
from stream_nb import Bernoulli, Complement, Multinomial

CANDIDATES = {
    "the defaults": Multinomial(),
    "`n = 1`": Multinomial(n=1),
    "`n = [1, 3]`": Multinomial(n=(1, 3)),
    "`once = false`": Multinomial(once=False),
    "`alpha = 1`": Multinomial(alpha=1),
    "`alpha = 0.3`": Multinomial(alpha=0.3),
    "`alpha = 0.03`": Multinomial(alpha=0.03),
    '`mode = "token"`, otherwise the same': Multinomial(mode="token", n=(1, 2), once=True, alpha=0.1),
    '`mode = "codepoint"`, `n = [2, 4]`': Multinomial(mode="codepoint", n=(2, 4), once=True, alpha=0.1),
    '`kind = "bernoulli"`': Bernoulli(),
    '`kind = "complement"`': Complement(),
}


def run(options):
    names = (*TEXT_SETS, "tatoeba_langid")
    header("Settings", *names)
    for title, field in CANDIDATES.items():
        splits = ([split(shuffled(name, seed)) for seed in range(1 if name == names[-1] else 2)] for name in names)
        row(title, *(np.mean([ours({"text": field}, *pair)[1].loss.mean() for pair in pairs]) for pairs in splits))
