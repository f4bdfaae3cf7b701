"""The figures of an evaluation, as plain values."""

from typing import Any

import numpy as np

from stream_nb.errors import InvalidFile, InvalidSetting, brief
from stream_nb.evaluation.tally import Scored, Tally
from stream_nb.model.kernels import Flags, Ints
from stream_nb.model.labels import natural_order
from stream_nb.model.scoring.measures import Outcomes
from stream_nb.serving.decisions import ACCEPTED, REASONS

THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999)
_POSITIVE_NAMES = {"spam", "junk", "fraud", "positive", "true", "yes", "1"}


def figures(tally: Tally, positive: str | None = None) -> dict[str, Any]:
    """Of every event and, under `settled`, of those after the cold start. `positive` names one of two classes."""
    scored = tally.scored
    if not scored["known"].any():
        raise InvalidFile("nothing could be scored: no event came after its class had been learned")
    names, sizes = list(tally.classes), np.bincount(scored["truth"], minlength=len(tally.classes))
    present = sorted(np.flatnonzero(sizes).tolist(), key=lambda number: natural_order(names[number]))
    positive = _positive({names[number]: sizes[number] for number in present}, positive)

    tenants = [(at, name) for name, at in tally.tenants.items() if not tally.has_erased(name)]

    def of(part: Scored) -> dict[str, Any]:
        return {
            "events": len(part),
            "events_of_unknown_classes": int((~part["known"]).sum()),
            **measures(part),
            **({} if positive is None else _of_two_classes(part, tally.classes[positive])),
            "thresholds": [coverage(published(part), threshold) for threshold in THRESHOLDS],
            "reviews": _by_reason(part),
            "by_class": _by_class(part, names, present),
        } | ({"tenants": _by_tenant(part, tenants)} if tally.tenants else {})

    whole = {"classes": len(present), "positive": positive, "calibrated": tally.model.calibrator is not None}
    return whole | {"auc": tally.auc()} | of(scored) | ({"settled": of(tally.settled)} if tally.has_cold_start else {})


def is_right(scored: Scored) -> Flags:
    return scored["answer"] == scored["truth"]  # type: ignore[no-any-return]


def published(scored: Scored) -> Outcomes:
    known = scored["known"]
    return Outcomes(scored["confidence"][known], is_right(scored)[known].astype(np.float64), scored["loss"][known])


def uncalibrated(scored: Scored) -> Outcomes:
    return Outcomes(*(scored[f"raw_{name}"][scored["known"]].astype(np.float64) for name in Outcomes._fields))


def mean(values: Any) -> float | None:
    return float(values.mean()) if len(values) else None


def measures(scored: Scored) -> dict[str, float | None]:
    right, accepted, (ours, raw) = (
        is_right(scored),
        scored["reason"] == ACCEPTED,
        (published(scored), uncalibrated(scored)),
    )
    events, answers, hits = _class_counts(scored, 0)
    mentioned = events + answers > 0
    return {
        "accuracy": mean(right),
        "macro_f1": mean(2 * hits[mentioned] / (events + answers)[mentioned]),
        "log_loss": mean(ours.loss),
        "calibration_error": ours.calibration_error() if len(ours.loss) else None,
        "raw_log_loss": mean(raw.loss),
        "raw_calibration_error": raw.calibration_error() if len(raw.loss) else None,
        "accepted": mean(accepted),
        "error_among_accepted": mean(~right[accepted]),
    }


def _class_counts(scored: Scored, classes: int) -> tuple[Ints, Ints, Ints]:
    """By class: its events, the answers that named it, and those that were right."""
    truths, answers = scored["truth"], scored["answer"]
    classes = max(classes, 1 + truths.max(initial=0), 1 + answers.max(initial=0))
    columns = (truths, answers[answers >= 0], truths[truths == answers])
    return tuple(np.bincount(column, minlength=classes) for column in columns)  # type: ignore[return-value]


def _positive(sizes: dict[str, int], given: str | None) -> str | None:
    """Of two classes, one with a name such as "spam", or else the rarer."""
    if given is not None and (len(sizes) != 2 or given not in sizes):
        raise InvalidSetting(f"--positive must name one of two classes, and the classes are {brief(list(sizes))}")
    if given is not None or len(sizes) != 2:
        return given
    return min(sizes, key=lambda name: (name.casefold() not in _POSITIVE_NAMES, sizes[name]))


def _of_two_classes(scored: Scored, positive: int) -> dict[str, Any]:
    others = scored[scored["truth"] != positive]
    flagged = others["answer"] == positive
    return {
        "negatives": len(others),
        "false_positives": int(flagged.sum()),
        "false_positive_rate": mean(flagged),
        "accepted_false_positive_rate": mean(flagged & (others["reason"] == ACCEPTED)),
        "true_positive_rate": mean(is_right(scored)[scored["truth"] == positive]),
    }


def _by_reason(scored: Scored) -> list[dict[str, Any]]:
    right, parts = is_right(scored), ((reason, scored["reason"] == code) for code, reason in enumerate(REASONS))
    return [
        {"reason": reason, "events": int(rows.sum()), "share": mean(rows), "accuracy": mean(right[rows])}
        for reason, rows in parts
        if reason
    ]


def _by_class(scored: Scored, names: list[str], present: list[int]) -> list[dict[str, Any]]:
    events, answers, hits = (column.tolist() for column in _class_counts(scored, len(names)))
    return [
        {
            "class": names[number],
            "events": events[number],
            "precision": hits[number] / answers[number] if answers[number] else None,
            "recall": hits[number] / events[number] if events[number] else None,
        }
        for number in present
    ]


def _by_tenant(scored: Scored, tenants: list[tuple[int, str | None]]) -> list[dict[str, Any]]:
    """Most events first. The tenant None stands for the events that have none."""
    known = scored["known"]
    columns = (None, is_right(scored), known, np.where(known, scored["loss"], 0))
    events, right, judged, loss = (np.bincount(scored["tenant"], column).tolist() for column in columns)
    present = [(at, name) for at, name in tenants if at < len(events) and events[at]]
    return [
        {
            "tenant": name,
            "events": events[at],
            "accuracy": right[at] / events[at],
            "log_loss": loss[at] / judged[at] if judged[at] else None,
        }
        for at, name in sorted(present, key=lambda pair: -events[pair[0]])
    ]


def coverage(outcomes: Outcomes, threshold: float) -> dict[str, Any]:
    kept = outcomes.confidence >= threshold
    return {"threshold": threshold, "coverage": mean(kept) or 0.0, "error": mean(1 - outcomes.correct[kept])}


def share(value: float | None, digits: int = 2) -> str:
    return "n/a" if value is None else f"{value:.{digits}%}"


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.4f}"


# Each measure's key, its title, and how it is shown.
MEASURES = (
    ("false_positive_rate", "False-positive rate", share),
    ("true_positive_rate", "True-positive rate", share),
    ("accuracy", "Accuracy", share),
    ("accepted", "Accepted", share),
    ("error_among_accepted", "Error among accepted", share),
    ("macro_f1", "Macro F1", number),
    ("auc", "AUC", number),
    ("log_loss", "Log loss", number),
    ("calibration_error", "Calibration error", number),
)


def headline(summary: dict[str, Any]) -> list[tuple[str, str, str, str]]:
    """Each measure's title, and its value once settled, over all events, and over those before calibration."""
    settled, raw = summary.get("settled", {}), {} if "tenants" in summary else summary
    return [
        (
            title,
            shown(settled[key]) if key in settled else "",
            shown(summary[key]),
            shown(raw[f"raw_{key}"]) if f"raw_{key}" in raw else "",
        )
        for key, title, shown in MEASURES
        if key in summary
    ]
