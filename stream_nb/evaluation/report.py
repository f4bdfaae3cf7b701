"""One self-contained HTML page. The template escapes everything, and the page runs no script."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np

from stream_nb.evaluation.figures import coverage, headline
from stream_nb.evaluation.tally import Tally
from stream_nb.model.scoring.explanations import explain
from stream_nb.model.scoring.measures import Outcomes, joined
from stream_nb.model.scoring.tailoring import tailor

_MOST_CLASSES, _MOST_TERMS, _MOST_CONFUSIONS = 24, 8, 9
_FEWEST_IN_A_BIN = 5


class Series(NamedTuple):
    name: str
    style: str
    points: Sequence[tuple[float, float]]


class Axis(NamedTuple):
    title: str
    top: float
    pattern: str = "{:.0%}"

    @classmethod
    def reaching(cls, title: str, value: float, pattern: str) -> "Axis":
        """An axis whose fifths are round numbers."""
        unit = 10.0 ** math.floor(math.log10(max(value, 1e-2)))
        return cls(title, next(unit * step for step in (1, 1.5, 2.5, 5, 7.5, 10) if unit * step >= value), pattern)


def render(tally: Tally, summary: dict[str, Any], title: str, method: str) -> str:
    published, raw = joined(tally.published), joined(tally.raw)
    mistakes = [(pair, count) for pair, count in tally.confusions.most_common() if pair[1] not in (None, pair[0])]
    sizes = Counter[str]()
    for (truth, _), count in tally.confusions.items():
        sizes[truth] += count
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        title=title,
        method=method,
        summary=summary,
        headline=headline(summary),
        charts=[_learning_curve(published), _reliability(published, raw), _coverage(published)],
        confusions=[(*pair, count, count / sizes[pair[0]]) for pair, count in mistakes[:_MOST_CONFUSIONS]],
        telling=_telling(tally),
    )


def _learning_curve(outcomes: Outcomes) -> dict[str, Any]:
    wrong = np.cumsum(1 - outcomes.correct)
    ends = np.unique(np.linspace(0, len(wrong), min(41, 2 + len(wrong) // 50)).astype(np.int64))[1:]
    recent = np.diff(wrong[ends - 1], prepend=0) / np.diff(ends, prepend=0)
    return {
        "title": "Learning curve",
        "note": "The share of wrong answers, in the order of the file.",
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


def _name_of(term: dict[str, Any]) -> str:
    if "ngram" in term:
        return str(term["ngram"])
    return f"{term['feature']} = {term['value']}" if isinstance(term["value"], str) else str(term["feature"])


def _telling(tally: Tally) -> list[tuple[str, list[str]]]:
    """For the commonest answers, the n-grams and features that did most for them in recent events."""
    scorer = tally.model.build_scorer()
    support: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    answers = Counter[str]()
    for batch in tally.recent:
        tailored = tailor(scorer, batch, checked=False)
        for winner, explanation in zip(tailored.winners(), explain(scorer, batch, _MOST_TERMS), strict=True):
            if explanation:
                answers[name := tailored.names[winner]] += 1
                for term in explanation["terms"]:
                    if term.keys() & {"ngram", "value"}:  # Any other stands for a whole field.
                        support[name][_name_of(term)] += term["log_odds"]
    return [
        (label, [term[:60] for term, total in Counter(support[label]).most_common(_MOST_TERMS) if total > 0])
        for label, _ in answers.most_common(_MOST_CLASSES)
    ]
