"""The change of coordinates in which the covariance that all classes share is the identity."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.model.kernels import Floats
from stream_nb.model.tables.moments import VectorMoments

Singles = NDArray[np.float32]

_LEAST_SHRINKAGE = 1e-6
# Under this share of its mean square, a number's variance is only the error of rounding.
_LEAST_VARIANCE = 2.0**-40
# In standard deviations. Only a retraction that has no label can leave a value this far out.
_FARTHEST = 1e9
_BLOCK = 256
_THREADS_LOCK = threading.RLock()


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController  # noqa: PLC0415 - only such a field needs it

    return ThreadpoolController()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """BLAS divides its sums among its threads, so their number would show in the last bits."""
    with _THREADS_LOCK, _thread_pools().limit(limits=1, user_api="blas"):
        yield


class Whitening(NamedTuple):
    """A vector x becomes `inverse_factor @ ((x - centre) * scales)`. Its methods need `one_thread`.

    The whitened covariance holds `per_label` times the outer product of each label's gap from its class's mean.
    """

    centre: Floats
    scales: Floats
    inverse_factor: Singles
    per_label: float

    def whiten(self, grid: Floats) -> Floats:
        scaled = np.clip((grid - self.centre) * self.scales, -_FARTHEST, _FARTHEST).astype(np.float32)
        out = np.empty(grid.shape)
        for start in range(0, len(self.centre), _BLOCK):  # The factor is a lower triangle.
            stop = start + _BLOCK
            out[:, start:stop] = scaled[:, :stop] @ self.inverse_factor[start:stop, :stop].T
        return out

    def slopes(self, whitened: Floats) -> Floats:
        """For each row z, the gradient of `z @ whiten(x)` in x."""
        return (whitened.astype(np.float32) @ self.inverse_factor) * self.scales


def fit_whitening(moments: VectorMoments) -> Whitening:
    """Of (1 - s) W + s T, where W is the pooled covariance of n labels in C classes, and s = d / (d + n - C).

    T is the diagonal of W, with one more label's worth of the overall variance. A number that has never varied is
    left out, and d counts the others.
    """
    sums, products = moments.class_sums(), moments.product_sums()
    classes = sorted(np.flatnonzero(moments.counts > 0), key=lambda c: (moments.counts[c], sums[c].tobytes()))
    counts, sums = moments.counts[classes].astype(np.float64), sums[classes]
    labels, freedom = max(counts.sum(), 1), counts.sum() - len(counts)
    centre, mean_squares = sums.sum(axis=0) / labels, products.diagonal() / labels
    variances = mean_squares - centre**2
    varies = variances > _LEAST_VARIANCE * np.abs(mean_squares)

    weighted_means = sums / np.sqrt(counts)[:, None]
    products -= weighted_means.T @ weighted_means
    target = (np.maximum(products.diagonal(), 0) + variances) / (freedom + 1)
    scales = varies / np.sqrt(np.where(varies, target, 1))
    shrinkage = max(varies.sum() / max(varies.sum() + freedom, 1), _LEAST_SHRINKAGE)
    per_label = (1 - shrinkage) / freedom if freedom else 0.0
    products *= scales * per_label
    products *= scales[:, None]
    products[np.diag_indices(len(scales))] += np.where(varies, shrinkage, 1)
    inverse_factor = np.zeros(products.shape)
    try:
        _invert_factor(products, inverse_factor)
    except np.linalg.LinAlgError:  # A retraction has overtaken its label, so only the variances are used.
        return Whitening(centre, scales, np.identity(len(scales), np.float32), 0.0)
    return Whitening(centre, scales, inverse_factor.astype(np.float32), per_label)


def _invert_factor(matrix: Floats, out: Floats) -> None:
    """Write the inverse of its Cholesky factor, by halves. SciPy's routines would hold the GIL, and stall answers."""
    if len(matrix) <= _BLOCK // 2:
        out[:] = np.tril(np.linalg.inv(np.linalg.cholesky(matrix)))
        return
    top, bottom = slice(len(matrix) // 2), slice(len(matrix) // 2, None)
    _invert_factor(matrix[top, top], out[top, top])
    corner = matrix[bottom, top] @ out[top, top].T
    _invert_factor(matrix[bottom, bottom] - corner @ corner.T, out[bottom, bottom])
    out[bottom, top] = -out[bottom, bottom] @ (corner @ out[top, top])
