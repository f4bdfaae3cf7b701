"""Naive Bayes whose statistics equal one pass over its events, bit for bit."""

import importlib
from typing import TYPE_CHECKING, Any

from stream_nb.errors import InvalidEvent, InvalidSetting, LimitReached, SnapshotError, StreamNBError

if TYPE_CHECKING:
    from stream_nb.events.settings import Review
    from stream_nb.model.settings import Bernoulli, Binned, Categorical, Complement, Gaussian, Limits, Multinomial
    from stream_nb.python.estimator import NaiveBayes, load
    from stream_nb.python.splitting import ngrams

__all__ = [
    "Bernoulli",
    "Binned",
    "Categorical",
    "Complement",
    "Gaussian",
    "InvalidEvent",
    "InvalidSetting",
    "LimitReached",
    "Limits",
    "Multinomial",
    "NaiveBayes",
    "Review",
    "SnapshotError",
    "StreamNBError",
    "load",
    "ngrams",
]

_HOMES = {
    "NaiveBayes": "python.estimator",
    "load": "python.estimator",
    "ngrams": "python.splitting",
    "Review": "events.settings",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import on first use, so that the command line starts without Numba or river."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}.{_HOMES.get(name, 'model.settings')}")
        return getattr(module, name)

    def __dir__() -> list[str]:
        return __all__
