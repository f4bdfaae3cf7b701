"""What says most for each class."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from stream_nb.model.columns.batch import Batch
from stream_nb.model.model import Model
from stream_nb.model.scoring.explanations import Explanation, explain
from stream_nb.model.scoring.tailoring import tailor

_LONGEST = 60
# More are asked for than are shown, since some only repeat others.
_TIMES_MORE = 5


def telling_words(model: Model, most: int) -> dict[str, list[str]]:
    """From the counts of n-grams and categories. Characters are passed over if a field of words has the same text."""
    settings, scored = model.settings, defaultdict[int, list[tuple[float, str]]](list)
    modes = {field.name: getattr(field.settings, "mode", None) for field in model.fields}
    in_words = {settings.paths(name) for name, mode in modes.items() if mode in ("word", "token")}
    for field in model.fields:
        if modes[field.name] not in ("codepoint", "byte") or settings.paths(field.name) not in in_words:
            for number, words in field.telling(_TIMES_MORE * most).items():
                scored[number] += words
    numbers = model.classes.numbers
    return {name: _distinct(sorted(scored[numbers[name]], reverse=True), most) for name in model.class_names()}


def _distinct(scored: Iterable[tuple[float, str]], most: int) -> list[str]:
    """Leave out a phrase that holds a word which is listed already, and a word that is in such a phrase."""
    kept: list[str] = []
    for _, text in scored:
        words = set(text.split())
        repeats = any(words <= (others := set(other.split())) or others <= words for other in kept)
        has_punctuation = any(word.isascii() and not any(map(str.isalnum, word)) for word in words - {"="})
        if len(kept) < most and not repeats and words and not has_punctuation:
            kept.append(text[:_LONGEST])
    return kept


def telling_terms(model: Model, batches: Iterable[Batch], most: int) -> dict[str, list[str]]:
    """By answer, the terms that did most for it in these events. It serves for numbers, and for text in buckets."""
    scorer, support = model.build_scorer(), defaultdict[str, dict[str, float]](lambda: defaultdict(float))
    for batch in batches:
        tailored = tailor(scorer, batch, checked=False)
        for winner, explanation in zip(tailored.winners(), explain(scorer, batch, most), strict=True):
            for term in explanation["terms"] if explanation else ():
                if term.keys() & {"ngram", "value"}:  # Any other stands for a whole field.
                    support[tailored.names[winner]][_name_of(term)] += term["log_odds"]
    return {
        name: [term[:_LONGEST] for term, total in Counter(terms).most_common(most) if total > 0]
        for name, terms in support.items()
    }


def _name_of(term: Explanation) -> str:
    if "ngram" in term:
        return str(term["ngram"])
    return f"{term['feature']} = {term['value']}" if isinstance(term["value"], str) else str(term["feature"])
