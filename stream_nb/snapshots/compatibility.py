"""Whether a snapshot is what other settings would have made of the same records."""

import dataclasses
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from stream_nb.errors import InvalidSetting, LimitReached, SnapshotError
from stream_nb.events.settings import EventSettings, Serving
from stream_nb.model.recent.follower import without_memory
from stream_nb.model.settings import ModelSettings
from stream_nb.snapshots.format import Snapshot, Stored


def reopen(stored: Stored, model: ModelSettings, serving: Serving) -> Snapshot:
    """To go on learning under these settings. Raises `InvalidSetting`."""
    snapshot = _with_times_from(stored, serving.events.time).open(model)
    snapshot.serving = serving_for(stored, serving)
    return snapshot


def _with_times_from(stored: Stored, path: str | None) -> Stored:
    """Times that were read elsewhere cannot be compared with these, so the recent memory starts again."""
    if stored.serving.events.time == path:
        return stored
    return dataclasses.replace(stored, state=without_memory(stored.state))


def serving_for(stored: Stored, serving: Serving) -> Serving:
    """These settings, but a model that was counted with any weight goes on taking any."""
    if serving.events.weight is None and stored.serving.events.weight == serving.events.weight_path:
        return replace(serving, events=replace(serving.events, weight=serving.events.weight_path))
    return serving


def require_compatible(stored: Stored, model: ModelSettings, events: EventSettings) -> None:
    """Raises `InvalidSetting`. Paths and the rules for events bind only a model read from a topic."""
    theirs, coverage = stored.settings, stored.coverage
    found = theirs.counting_differences(model, paths=coverage is not None)
    if coverage is not None:
        pairs = {
            f"events.{key}": (getattr(stored.serving.events, key), getattr(events, key))
            for key in ("format", "envelope", "label")
        }
        pairs["events.weight"] = (stored.serving.events.weight_path, events.weight_path)
        if stored.serving.events.weight is None and "invalid_weight" in coverage.rejected:
            pairs["events.weight"] = (None, events.weight)  # Labels that were turned away would now be learned.
        for key in ("event_bytes", "event_depth", "event_features"):
            before, after = getattr(theirs.limits, key), getattr(model.limits, key)
            if after < before or "too_large" in coverage.rejected:
                pairs[f"model.limits.{key}"] = (before, after)
        model = model.following(theirs)
        narrower = model.classes is not None and set(model.classes) <= set(theirs.classes or ())
        if "unknown_class" in coverage.rejected and not narrower:
            pairs["model.classes"] = (theirs.classes, model.classes)
        if "unknown_class" in coverage.rejected and not model.aliases.keys() <= {
            *theirs.aliases,
            *(theirs.classes or ()),
        }:
            pairs["model.aliases"] = (
                theirs.aliases,
                model.aliases,
            )  # Labels that were turned away would now be learned.
        found += [f"{key} is {a!r}, not {b!r}" for key, (a, b) in pairs.items() if a != b]
    if (stored.state.get("tenants") or {}).get("ceilings") and model.limits.tenant_bytes > theirs.limits.tenant_bytes:
        found.append(
            f"model.limits.tenant_bytes is {theirs.limits.tenant_bytes}, and a tenant has labels left out under that"
        )
    if found:
        raise InvalidSetting("it was built with other settings: " + "; ".join(found))


def merge(snapshots: Iterable[tuple[str, Stored]], note: Callable[[str], None]) -> Snapshot:
    """Add up named snapshots, under the first one's scoring settings."""
    others = iter(snapshots)
    first_name, first = next(others)
    merged = first.open()
    merged.unfinished = None
    for name, stored in others:
        try:
            require_compatible(stored, first.settings, first.serving.events)
            merged.merge(_with_times_from(stored, first.serving.events.time).state, stored.coverage, stored.set_aside)
        except (InvalidSetting, LimitReached, SnapshotError) as error:
            raise SnapshotError(f"cannot merge {name} into {first_name}: {error}") from None
        merged.serving = serving_for(stored, merged.serving)
        if stored.settings != first.settings:
            note(f"{name} has other settings for scoring than {first_name}, whose own are kept.")
    return merged
