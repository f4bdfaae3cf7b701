"""Vector and hashed fields: Gaussians with one shared covariance."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from stream_nb import (
    Gaussian,
    Hashed,
    InvalidEvent,
    InvalidSetting,
    LimitReached,
    Limits,
    Multinomial,
    NaiveBayes,
    Vector,
)
from stream_nb.model.classes import pack_targets
from stream_nb.model.fields import discriminant
from stream_nb.model.model import Model
from stream_nb.model.scoring.field_scorer import LeftOut
from stream_nb.model.scoring.scorer import SharedScorer
from stream_nb.model.settings import ModelSettings
from tests.model.examples import learnable, trained
from tests.rig import tickets


def correlated(rows, seed=0, size=6, classes=3):
    """The classes differ in a direction where the numbers vary little together, and each varies much by itself."""
    generator, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    labels = np.arange(rows) % classes
    return fixed.normal(size=(classes, size))[labels] + generator.normal(size=(rows, size)) + generator.normal(
        0, 9, (rows, 1)
    ), labels


def fitted(values, labels, field=None, weights=None, **settings):
    model = NaiveBayes({"x": field or Vector()}, **settings)
    model.learn_many(values, labels, weights)
    return model


def distances(values, labels, queries, without=()):
    """Squared, to each class. The shrinkage and its target are those of all the values."""
    classes, size = labels.max() + 1, values.shape[1]
    freedom, kept = len(labels) - classes, np.setdiff1d(np.arange(len(labels)), without)

    def means_and_scatter(rows):
        means = np.array([values[rows][labels[rows] == label].mean(axis=0) for label in range(classes)])
        gaps = values[rows] - means[labels[rows]]
        return means, gaps.T @ gaps

    target = (means_and_scatter(slice(None))[1].diagonal() + values.var(axis=0)) / (freedom + 1)
    (means, scatter), shrinkage = means_and_scatter(kept), size / (size + freedom)
    precision = np.linalg.inv((1 - shrinkage) * scatter / freedom + shrinkage * np.diag(target))
    gaps = queries[:, None] - means
    return np.einsum("qci,ij,qcj->qc", gaps, precision, gaps)


@pytest.mark.parametrize(("rows", "size"), [(12, 6), (600, 6), (90, 300)])
def test_probabilities_are_those_of_the_formula(rows, size):
    (values, labels), queries = correlated(rows, size=size), correlated(20, seed=1, size=size)[0]
    expected = softmax(-distances(values, labels, queries) / 2, axis=1)
    np.testing.assert_allclose(
        fitted(values, labels, calibration="none").predict_proba_many(queries), expected, atol=2e-3
    )


@pytest.mark.parametrize("size", [4, 50])
def test_events_and_groups_are_left_out_of_the_mean_and_the_covariance(size):
    values, labels = correlated(60, size=size)
    copies, groups = 1 + np.arange(60) % 4 // 3, np.where(np.arange(60) < 21, labels, np.arange(60))
    model = fitted(values, labels, weights=copies)
    (scorer,), none = model._scorer().fields, np.zeros(60, np.int64)
    bags = scorer.bags(scorer.encode(model._many(values).columns[0]))
    found = scorer.left_out_evidence(bags, LeftOut(labels, copies, none, none, none, groups)).values
    source = np.repeat(np.arange(60), copies)
    for row in range(60):
        gone = np.flatnonzero(groups[source] == groups[row])
        (gaps,) = distances(values[source], labels[source], values[[row]], gone) / 2
        np.testing.assert_allclose(found[row], -50 * np.log1p((gaps - gaps.min()) / 50), atol=5e-3)


def test_it_uses_the_correlation_that_a_gaussian_field_cannot():
    history, (queries, truth) = correlated(900), correlated(900, seed=1)
    accuracy = [(fitted(*history, field).predict_many(queries) == truth).mean() for field in (Vector(), Gaussian())]
    assert accuracy[0] > 0.8 > 0.5 > accuracy[1]


def test_expanding_separates_a_class_that_is_in_two_places():
    generator = np.random.default_rng(0)
    values = generator.normal(size=(3000, 4))
    labels = values[:, 0] * values[:, 1] > 0
    plain, expanded = (fitted(values[:2000], labels[:2000], Vector(expand=size)) for size in (None, 128))
    assert (expanded.predict_many(values[2000:]) == labels[2000:]).mean() > 0.85
    assert (plain.predict_many(values[2000:]) == labels[2000:]).mean() < 0.6


def test_each_number_may_have_any_unit_and_a_constant_one_is_ignored():
    (values, labels), queries = correlated(300), correlated(50, seed=1)[0]
    expected, units = fitted(values, labels).predict_proba_many(queries), [1e-20, 3e-7, 1, 1000, 7e9, 1e25]
    np.testing.assert_allclose(fitted(values * units, labels).predict_proba_many(queries * units), expected, atol=1e-3)
    padded = fitted(np.insert(values, 2, 1234.567, axis=1), labels)
    np.testing.assert_allclose(padded.predict_proba_many(np.insert(queries, 2, -5, axis=1)), expected, atol=1e-5)


def test_sums_stay_exact_far_past_64_bits():
    values, weight = np.tile([[65535.5, -65535.25], [1.5, 60000.75]], (8000, 1)), 1_000_000
    model = fitted(values, ["a"] * len(values), weights=weight)
    planes = model._model().statistics()["fields"]["x"]["products"]
    found = [
        sum(int(np.frombuffer(raw, np.int64)[cell]) * Fraction(2) ** (16 * place) for place, raw in planes)
        for cell in range(3)
    ]
    exact = [[Fraction(number) for number in row] for row in values[:2].tolist()]
    assert found == [8000 * weight * sum(row[i] * row[j] for row in exact) for i, j in ((0, 0), (0, 1), (1, 1))]
    assert found[0] > 2**64
    halves = [fitted(values[start::2], ["a"] * 8000, weights=weight) for start in (0, 1)]
    assert halves[0].merge(halves[1]).digest == model.digest


def test_neither_threads_nor_the_size_of_batches_change_a_bit():
    (values, labels), queries, found = correlated(700, size=320), correlated(30, seed=1, size=320)[0], set()
    for threads, step in ((1, 700), (4, 700), (2, 7)):
        with threadpool_limits(threads):
            model = NaiveBayes({"x": Vector()})
            for at in range(0, 700, step):
                model.learn_many(values[at : at + step], labels[at : at + step])
            found.add((model.digest, model.predict_proba_many(queries).tobytes()))
    assert len(found) == 1


def test_every_way_to_give_vectors_gives_one_model():
    values, labels = correlated(40, size=3)
    rows, expected = values.tolist(), fitted(values, labels).digest
    for given in (
        rows,
        {"x": values},
        [{"x": row} for row in rows],
        [{"x": dict(enumerate(row))} for row in rows],
        pd.DataFrame({"x": list(values)}),
        pd.DataFrame(values, columns=["x.0", "x.1", "x.2"]),
        pa.table({"x": pa.array(rows)}),
        pa.table({"x": pa.array(rows, pa.list_(pa.float64(), 3))}),
    ):
        assert fitted(given, labels).digest == expected
    named = pd.DataFrame(values, columns=list("abc"))
    assert fitted(named[list("cab")], labels, Vector(path=["a", "b", "c"])).digest == expected
    assert fitted([{"x": row} for row in named[list("cab")].to_dict("records")], labels).digest == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1, 2], "expected 3 numbers, got 2"),
        ([], "expected 3 numbers, got 0"),
        (7, "expected an array of 3 numbers, got 7"),
        ([1, "two", 3], "expected a number, got 'two'"),
        ([[1], [2], [3]], "expected a number"),
        ([1, 2, float("inf")], "within ±1e\\+30, got inf"),
        ({"a": 1, "b": 2, "c": 3}, "'a' is not one of the vector's dimensions"),
    ],
)
def test_a_bad_vector_is_refused_and_changes_nothing(value, message):
    model = pickle.loads(pickle.dumps(fitted(*correlated(9, size=3))))
    digest = model.digest
    with pytest.raises(InvalidEvent, match=message):
        model.learn_many([{"x": [1, 2, 3]}, {"x": value}], [0, 1])
    with pytest.raises(InvalidEvent, match=message):
        model.predict_one({"x": value})
    assert model.digest == digest


def test_the_first_vectors_decide_the_length_and_models_of_other_lengths_do_not_merge():
    model = NaiveBayes({"x": Vector(), "text": Multinomial()})
    model.learn_one({"text": "no vector yet", "x": None}, 0)
    assert model.predict_one({"x": [1, 2]}) == 0
    with pytest.raises(InvalidEvent, match="expected 3 numbers, got 1"):
        model.learn_many({"x": [[1], [1, 2, 3], [4, 5, 6]]}, [0, 0, 1])
    model.learn_many({"x": [[1, 2], [3, None], [5, 7]]}, [0, 0, 1])
    assert model.counts("x") == {"x": {0: 1, 1: 1}}
    with pytest.raises(InvalidSetting, match="dimensions is 3, not 2"):
        fitted(*correlated(9, size=2)).merge(fitted(*correlated(9, size=3)))


def test_the_covariance_counts_towards_the_limit_on_bytes():
    with pytest.raises(LimitReached, match="model_bytes"):
        fitted(*correlated(9, size=1000), limits=Limits(model_bytes=10_000_000))


@pytest.mark.parametrize("size", [3, 70])
def test_explanations_name_the_numbers_of_a_short_vector_and_add_up(size):
    values, labels = correlated(300, size=size)
    model = fitted(values, labels)
    explanation = model.explain_one({"x": values[0]}, terms=100)
    first, second = sorted(model.predict_proba_one({"x": values[0]}).values())[:-3:-1]
    assert explanation["log_odds"] == pytest.approx(np.log(first / second))
    assert {term["feature"] for term in explanation["terms"]} == ({"0", "1", "2"} if size == 3 else {"x"})
    assert explanation["remainder"] == pytest.approx(0, abs=1e-9)


def test_a_new_class_is_answered_before_the_next_refit_and_factorising_holds_no_lock(monkeypatch):
    values, labels = correlated(900, classes=3)
    model, old = Model(ModelSettings(fields={"x": Vector(dimensions=6)})), labels < 2
    model.learn(model.schema.pack({"x": {"x": values[old]}}), pack_targets(labels[old], None, None))
    model.calibrate()
    shared, locked, original = SharedScorer(model.build_scorer()), [], discriminant.fit_whitening
    monkeypatch.setattr(discriminant, "fit_whitening", lambda m: locked.append(shared.lock.locked()) or original(m))
    batch = model.schema.pack({"x": {"x": values[~old]}})
    model.learn(batch, pack_targets(labels[~old], None, None), shared)
    assert (shared.scorer.winners(batch) == 2).mean() > 0.7
    assert locked == []
    model.calibrate()
    assert locked == [False]


def test_hashed_and_expanded_vectors_are_what_snapshots_hold():
    """If these change, stored models no longer match the events that they were made of."""
    fields = {"text": Hashed(), "vector": Vector(expand=100)}
    assert trained(fields, learnable(5)).digest[:16] == "6d450b79bc9532e4"


def test_hashed_moments_see_through_misspellings_and_gain_nothing_from_random_labels():
    events, fields = tickets(400), {"text": Multinomial(), "hashed": Hashed(path="text", dimensions=256)}
    texts, labels = [event["text"] for event in events], np.array([event["label"] for event in events])
    misspelt = [" ".join(word + "x" for word in text.split()) for text in texts[300:]]
    for field, low, high in ((Hashed(), 0.6, 1), (Multinomial(), 0, 0.45)):
        model = NaiveBayes({"text": field})
        model.learn_many(texts[:300], labels[:300])
        assert low < (model.predict_many(misspelt) == labels[300:]).mean() <= high
    noise = NaiveBayes(fields)
    noise.learn_many(texts * 2, np.tile(np.random.default_rng(0).integers(2, size=400), 2))
    assert noise.predict_proba_many(misspelt).max() < 0.7
