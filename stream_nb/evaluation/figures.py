"""The figures of an evaluation, as plain values."""

from collections import Counter
from typing import Any

import numpy as np

from stream_nb.errors import InvalidFile
from stream_nb.evaluation.tally import Tally
from stream_nb.model.scoring.measures import Outcomes, joined

THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999)


def figures(tally: Tally) -> dict[str, Any]:
    """An event whose class was not yet known is wrong, and has no probability to judge."""
    if not any(len(part.loss) for part in tally.published):
        raise InvalidFile("nothing could be scored: no event came after its class had been learned")
    published, raw, accepted = (joined(tally.published), joined(tally.raw), np.concatenate(tally.accepted))
    events = tally.confusions.total()
    return {
        "events": events,
        "events_of_unknown_classes": events - len(published.loss),
        "classes": len({truth for truth, _ in tally.confusions}),
        "calibrated": tally.model.calibrator is not None,
        "accuracy": float(published.correct.sum() / events),
        "macro_f1": _macro_f1(tally.confusions),
        "auc": tally.auc(),
        "log_loss": float(published.loss.mean()),
        "calibration_error": published.calibration_error(),
        "raw_log_loss": float(raw.loss.mean()),
        "raw_calibration_error": raw.calibration_error(),
        "accepted": len(accepted) / events,
        "error_among_accepted": float(1 - accepted.mean()) if len(accepted) else None,
        "thresholds": [coverage(published, threshold) for threshold in THRESHOLDS],
    } | ({"tenants": _by_tenant(tally, published)} if tally.events_by_tenant else {})


def _by_tenant(tally: Tally, published: Outcomes) -> list[dict[str, Any]]:
    """Most events first. The tenant None stands for the events that have none."""
    places = {name: place for place, name in enumerate(tally.events_by_tenant)}
    codes = np.array([places[name] for name in tally.tenants], np.int64)
    scored, right, loss = (np.bincount(codes, each, len(places)) for each in (None, published.correct, published.loss))
    return [
        {
            "tenant": name,
            "events": events,
            "accuracy": float(right[places[name]] / events),
            "log_loss": float(loss[places[name]] / scored[places[name]]) if scored[places[name]] else None,
        }
        for name, events in tally.events_by_tenant.most_common()
    ]


def coverage(outcomes: Outcomes, threshold: float) -> dict[str, Any]:
    kept = outcomes.confidence >= threshold
    error = float(1 - outcomes.correct[kept].mean()) if kept.any() else None
    return {"threshold": threshold, "coverage": float(kept.mean()), "error": error}


def _macro_f1(confusions: Counter[tuple[str, str | None]]) -> float:
    mentions = Counter[str | None]()
    for pair, count in confusions.items():
        for name in pair:
            mentions[name] += count
    scores = [2 * confusions[name, name] / count for name, count in mentions.items() if name is not None]
    return sum(scores) / len(scores)


def headline(summary: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Each measure's name, its value, and its value before calibration."""

    def share(value: float | None) -> str:
        return "n/a" if value is None else f"{value:.2%}"

    def number(value: float | None) -> str:
        return "n/a" if value is None else f"{value:.4f}"

    if "tenants" in summary:
        summary = summary | {"raw_log_loss": None, "raw_calibration_error": None}
    return [
        ("Accuracy", share(summary["accuracy"]), ""),
        ("Macro F1", number(summary["macro_f1"]), ""),
        ("AUC", number(summary["auc"]), ""),
        ("Log loss", number(summary["log_loss"]), number(summary["raw_log_loss"])),
        ("Calibration error", number(summary["calibration_error"]), number(summary["raw_calibration_error"])),
        ("Accepted", share(summary["accepted"]), ""),
        ("Error among accepted", share(summary["error_among_accepted"]), ""),
    ]
