"""One self-contained HTML page. The template escapes everything, and the page runs no script."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import markupsafe
import msgspec
import numpy as np
import tomli_w

from stream_nb.evaluation.figures import coverage, headline, number, published, share, uncalibrated
from stream_nb.evaluation.tally import Tally
from stream_nb.evaluation.telling import telling_terms, telling_words
from stream_nb.events.settings import Serving
from stream_nb.model.model import Model
from stream_nb.model.scoring.measures import Outcomes
from stream_nb.snapshots.naming import settings_name

_MOST_TERMS, _MOST_CONFUSIONS = 8, 9
_FEWEST_IN_A_BIN = 5
_MEANINGS = {
    "too_few_labels": "The model, or a rival class, has few labels",
    "unknown_input": "It is unlike anything learned",
    "missing_field": "It lacks something that the model relies on",
    "low_confidence": "The probability is under the threshold",
}


class Series(NamedTuple):
    name: str
    style: str
    points: Sequence[tuple[float, float]]


class Axis(NamedTuple):
    title: str
    top: float
    pattern: str = "{:.0%}"

    @classmethod
    def reaching(cls, title: str, value: float, pattern: str) -> Axis:
        """An axis whose fifths are round numbers."""
        unit = 10.0 ** math.floor(math.log10(max(value, 1e-2)))
        return cls(title, next(unit * step for step in (1, 1.5, 2.5, 5, 7.5, 10) if unit * step >= value), pattern)


def render(tally: Tally, serving: Serving, summary: dict[str, Any], title: str, method: str) -> str:
    """All but the learning curve is of the settled events."""
    settled, shown, names = tally.settled, summary.get("settled", summary), list(tally.classes)
    sizes = {row["class"]: row["events"] for row in shown["by_class"]}
    wrong = settled[(settled["answer"] != settled["truth"]) & (settled["answer"] >= 0)]
    mistakes = Counter(zip(wrong["truth"].tolist(), wrong["answer"].tolist(), strict=True)).most_common()
    judged = settled if settled["known"].any() else tally.scored
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"share": share, "number": number, "name": _breakable, "count": "{:,}".format}
    return environment.from_string(template).render(
        title=title,
        method=method,
        summary=summary,
        shown=shown,
        meanings=_MEANINGS,
        headline=headline(summary),
        classes=sorted(shown["by_class"], key=lambda row: 2 if row["recall"] is None else row["recall"]),
        taken_for={names[truth]: names[answer] for (truth, answer), _ in reversed(mistakes)},
        telling=_telling(tally),
        charts=[
            _learning_curve(published(tally.scored)),
            _reliability(published(judged), uncalibrated(judged)),
            _coverage(published(judged)),
        ],
        confusions=[(names[a], names[b], n, n / sizes[names[a]]) for (a, b), n in mistakes[:_MOST_CONFUSIONS]],
        settings_name=settings_name(tally.model.settings, serving),
        config=_config(tally.model, serving),
    )


def _breakable(name: str) -> markupsafe.Markup:
    """A class's name, which may then wrap between its words, as in card_payment_fee or cardPaymentFee."""
    return markupsafe.Markup("<wbr>").join(re.split(r"(?<=[_./:|])|(?<=[a-z])(?=[A-Z])", name))


def _telling(tally: Tally) -> dict[str, list[str]]:
    """Counts give the best words. Whatever else tells shows in the explanations of the last events."""
    model = tally.model
    words = telling_words(model, _MOST_TERMS)
    if any(words.values()) and not any(field.takes == "numbers" for field in model.settings.fields.values()):
        return words
    terms = telling_terms(model, tally.recent, _MOST_TERMS)
    return {name: terms.get(name) or words.get(name, []) for name in words.keys() | terms.keys()}


def _config(model: Model, serving: Serving) -> str:
    """From the settings and not from the file, so that no secret can be in it."""

    def given(table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        return {key: given(value) for key, value in table.items() if value not in (None, "", {})}

    of_model = msgspec.to_builtins(model.settings)
    tables = {"events": serving.events, "model": of_model | {"limits": None, "tenants": None}, "review": serving.review}
    return tomli_w.dumps(given(msgspec.to_builtins(tables | {"tenants": of_model["tenants"]})), indent=2)


def _learning_curve(outcomes: Outcomes) -> dict[str, Any]:
    wrong = np.cumsum(1 - outcomes.correct)
    ends = np.unique(np.linspace(0, len(wrong), min(41, 2 + len(wrong) // 50)).astype(np.int64))[1:]
    recent = np.diff(wrong[ends - 1], prepend=0) / np.diff(ends, prepend=0)
    return {
        "title": "Learning curve",
        "note": "The share of wrong answers, from the first event on.",
        "x": Axis.reaching("events scored", len(wrong), "{:,.0f}"),
        "y": Axis.reaching("error", float(recent.max()), "{:.1%}"),
        "series": [
            Series("since the point before", "second", list(zip(ends, recent, strict=True))),
            Series("so far", "first", list(zip(ends, wrong[ends - 1] / ends, strict=True))),
        ],
    }


def _reliability(published: Outcomes, raw: Outcomes) -> dict[str, Any]:
    def points(outcomes: Outcomes) -> list[tuple[float, float]]:
        bins = zip(*outcomes.reliability(), strict=True)
        return [(claimed / size, right / size) for size, claimed, right in bins if size >= _FEWEST_IN_A_BIN]

    return {
        "title": "Reliability",
        "note": "Below the diagonal, the model claims more than it delivers.",
        "x": Axis("probability of the top label", 1),
        "y": Axis("how often it was right", 1),
        "series": [
            Series("perfect", "guide", [(0, 0), (1, 1)]),
            Series("before calibration", "second", points(raw)),
            Series("as published", "first", points(published)),
        ],
    }


def _coverage(outcomes: Outcomes) -> dict[str, Any]:
    rows = [coverage(outcomes, threshold) for threshold in np.quantile(outcomes.confidence, np.linspace(0, 0.95, 39))]
    return {
        "title": "Coverage against error",
        "note": "What accepting only the most confident answers would cost and buy.",
        "x": Axis("answers accepted", 1),
        "y": Axis.reaching("error among them", max(row["error"] for row in rows), "{:.1%}"),
        "series": [Series("as published", "first", [(row["coverage"], row["error"]) for row in rows])],
    }
