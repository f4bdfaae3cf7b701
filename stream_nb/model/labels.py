"""A label's text, which names its class, its weight, and the one order in which classes are listed."""

import math
import re
from typing import Any

from stream_nb.errors import InvalidEvent, brief

Label = str | int | float | bool

MAX_LABEL_LENGTH = 256
MAX_WEIGHT = 1_000_000
_LARGEST = 10**309
_SURROGATE = re.compile("[\ud800-\udfff]")
_INTEGER = re.compile(r"-?[0-9]{1,300}")


def unwrap(value: Any) -> Any:
    """Turn a NumPy scalar into the Python value that it holds."""
    return value.item() if getattr(value, "shape", None) == () else value


def scalar_text(value: object) -> str | None:
    """Spell a value so that 1, 1.0 and "1" agree. None if it is no finite scalar."""
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value) if abs(value) < _LARGEST else None
    value = unwrap(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(int(value)) if abs(value) < _LARGEST else None
    return repr(value) if isinstance(value, float) and math.isfinite(value) else None


def label_text(label: object) -> str:
    """The name of a label's class. Raises `InvalidEvent` if it cannot be a label."""
    if label is None:
        raise InvalidEvent("the label is missing or null", "invalid_label")
    text = scalar_text(label)
    if not text or len(text) > MAX_LABEL_LENGTH or _SURROGATE.search(text):
        raise InvalidEvent(
            f"a label must be a number, a boolean or 1 to {MAX_LABEL_LENGTH} characters of text, "
            f"got {brief(label) if not text and not isinstance(label, int) else 'another value'}",
            "invalid_label",
        )
    return text


def check_weight(weight: Any) -> int:
    weight = unwrap(weight)
    if type(weight) not in (int, float) or not abs(weight) <= MAX_WEIGHT or weight % 1:
        message = f"a weight must be a whole number within ±{MAX_WEIGHT}, got {brief(weight)}"
        raise InvalidEvent(message, "invalid_weight")
    return int(weight)


def natural_order(name: str) -> tuple[int, int, str]:
    """A sort key that puts integer-like names first, in numeric order."""
    return (0, int(name), name) if _INTEGER.fullmatch(name) else (1, 0, name)
