import tracemalloc

import pytest

from stream_nb import (
    Bernoulli,
    Binned,
    Categorical,
    Gaussian,
    InvalidEvent,
    InvalidSetting,
    LimitReached,
    Limits,
    Multinomial,
    NaiveBayes,
)

NUMBERS = range(50)


@pytest.mark.parametrize(
    ("field", "limit", "values", "labels"),
    [
        (Multinomial(n=1), "ngrams", [f"w{n}" for n in NUMBERS], "a" * 50),
        (Bernoulli(n=1), "ngrams", [f"w{n}" for n in NUMBERS], "a" * 50),
        (Multinomial(), "classes", ["w"] * 50, [f"c{n}" for n in NUMBERS]),
        (Gaussian(), "features", [{f"f{n}": n} for n in NUMBERS], "a" * 50),
        (Categorical(), "categories", list(NUMBERS), "a" * 50),
        (Binned(), "categories", list(NUMBERS), "a" * 50),
    ],
)
def test_a_full_model_stops_at_the_event_that_does_not_fit(field, limit, values, labels):
    full, expected = (NaiveBayes({"x": field}, limits=Limits(**{limit: 20})), NaiveBayes({"x": field}))
    with pytest.raises(LimitReached, match=f"model.limits.{limit}, 20") as stopped:
        full.learn_many({"x": values}, list(labels))
    assert stopped.value.learned == 20
    full.learn_one({"x": values[0]}, labels[0])
    with pytest.raises(LimitReached):
        full.learn_one({"x": values[20]}, labels[20])
    expected.learn_many({"x": [*values[:20], values[0]]}, [*labels[:20], labels[0]])
    assert full.digest == expected.digest
    assert full.predict_proba_one({"x": values[30]}) == expected.predict_proba_one({"x": values[30]})


def test_long_ngrams_count_against_the_limit_by_their_size():
    model = NaiveBayes({"x": Multinomial(mode="token")}, limits=Limits(ngrams=100))
    with pytest.raises(LimitReached) as stopped:
        model.learn_many({"x": [str(n) * 1000 for n in range(10)]}, ["a"] * 10)
    assert stopped.value.learned == 6


def test_one_event_cannot_have_too_many_features():
    with pytest.raises(InvalidEvent, match="event_features"):
        NaiveBayes({"x": Gaussian()}).learn_one({"x": [0.0] * 10_001}, "a")


def test_a_label_with_no_given_prior_is_refused_in_python_and_never_answered_by_a_worker():
    model = NaiveBayes({"x": Multinomial()}, priors={"ham": 0.9, "spam": 0.1})
    with pytest.raises(InvalidEvent, match="'Spam' is not one of"):
        model.learn_many({"x": ["a", "b", "c"]}, ["ham", "Spam", "spam"])
    other = NaiveBayes({"x": Multinomial()})
    other.learn_many({"x": ["a", "b", "c"]}, ["ham", "Spam", "spam"])
    assert model.merge(other).digest == other.digest
    assert model.predict_proba_one({}) == pytest.approx({"ham": 0.9, "spam": 0.1})


def test_explaining_a_long_text_takes_no_row_of_classes_for_each_ngram():
    model = NaiveBayes({"x": Multinomial(n=1)}, calibration="none")
    model.learn_many([f"w{n}" for n in range(1000)], range(1000))
    text = " ".join(f"w{n}" for n in range(50_000))
    model.explain_one({"x": "w1"})
    tracemalloc.start()
    assert model.explain_one({"x": text})["terms"][0]["ngram"] == "w0"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Multinomial(alpha=0), "alpha must be above 0, got 0"),
        (lambda: Multinomial(alpha=float("inf")), "alpha must be from"),
        (lambda: Multinomial(n=1025), "n must be a whole number from 1 to 1024"),
        (lambda: Multinomial(n=(3, 1)), "n must be a rising range"),
        (lambda: Multinomial(mode="words"), "mode must be one of"),
        (lambda: Bernoulli(once=False), "once must be true"),
        (lambda: Binned(edges=[1, 1]), "edges must be finite numbers in rising order"),
        (lambda: NaiveBayes(priors={"a": 0.5, "b": 0.500002}), "add up to 1"),
        (lambda: NaiveBayes(priors={"a": 1, "b": 0}), "priors.b must be above 0"),
        (lambda: NaiveBayes(priors="proportional"), "no text field"),
        (lambda: NaiveBayes({"x": Multinomial}), "a field such as"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(InvalidSetting, match=message):
        make()
