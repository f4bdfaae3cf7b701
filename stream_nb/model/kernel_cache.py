"""Key Numba's cache on the source of the whole package.

By itself Numba looks only at a kernel's own file, so it would go on running old code after a
change to a step or a constant that the kernel takes from another.
"""

import contextlib
import functools
import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numba.core import caching, config, event

log = logging.getLogger(__name__)


@functools.cache
def _package_hash() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class _StampedByPackage:
    def get_source_stamp(self) -> str:
        return _package_hash()


class InChosenFolder(_StampedByPackage, caching.UserProvidedCacheLocator):  # type: ignore[misc]
    """In NUMBA_CACHE_DIR."""


class BesideSource(_StampedByPackage, caching.InTreeCacheLocator):  # type: ignore[misc]
    """In __pycache__."""


class InUserFolder(_StampedByPackage, caching.UserWideCacheLocator):  # type: ignore[misc]
    """In the user's own cache folder."""


@contextlib.contextmanager
def keyed_on_package() -> Iterator[None]:
    """Applies to the functions that are decorated inside it, and to no other library's."""
    before = config.CACHE_LOCATOR_CLASSES
    locators = (InChosenFolder, BesideSource, InUserFolder)
    config.CACHE_LOCATOR_CLASSES = ",".join(f"{__name__}.{locator.__name__}" for locator in locators)
    try:
        yield
    finally:
        config.CACHE_LOCATOR_CLASSES = before


class _FirstCompilation(event.Listener):  # type: ignore[misc]
    """Logs once that the wait is for the compiler. Numba tells it only of what is not in the cache."""

    has_logged = False

    def on_start(self, started: Any) -> None:
        if not self.has_logged and started.data["dispatcher"].py_func.__module__.startswith("stream_nb."):
            self.has_logged = True
            log.info("compiling kernels. That takes some seconds, once after each install or upgrade")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())
