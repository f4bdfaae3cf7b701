"""One suite over every kind of field: only which events were learned matters."""

import pickle
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stream_nb
from stream_nb.model.calibration import sample
from tests.model.examples import FIELDS, events, learnable, scattered, trained

pytestmark = pytest.mark.parametrize("fields", FIELDS.values(), ids=FIELDS)
seeds = st.integers(0, 2**32).map(random.Random)


def assert_identical(first, second, probes):
    assert first.digest == second.digest
    assert first.classes == second.classes
    rows = [x for x, _, _ in probes] + [{}]
    ours, theirs = first.predict_proba_many(rows), second.predict_proba_many(rows)
    assert ours.tobytes() == theirs.tobytes()
    assert np.isfinite(ours).all()
    assert not first.classes or np.allclose(ours.sum(axis=1), 1)


def raw(fields, *batches):
    return trained(fields, *batches, calibration="none")


@given(events(), seeds)
def test_order_batching_merging_and_saving_change_no_bit(fields, history, generator):
    expected, batches = raw(fields, history), scattered(history, generator)
    assert_identical(expected, raw(fields, *batches), history)

    merged, singly = raw(fields), raw(fields)
    for batch in batches:
        merged = pickle.loads(pickle.dumps(merged.merge(raw(fields, batch))))
        for x, y, w in batch:
            singly.learn_one(x, y, w)
        singly.predict_proba_one({})
    assert_identical(expected, merged, history)
    assert_identical(expected, singly, history)


@given(events(st.just(1)), events(), seeds)
def test_weights_are_copies_and_retraction_restores_everything(fields, kept, retracted, generator):
    assert_identical(raw(fields, [(x, y, 3) for x, y, _ in kept]), raw(fields, kept * 3), kept)

    undone = raw(fields, *scattered(kept + retracted + [(x, y, -w) for x, y, w in retracted], generator))
    assert_identical(raw(fields, kept), undone, kept + retracted)
    for name in fields:
        assert undone.counts(name) == raw(fields, kept).counts(name)


def test_any_change_to_the_events_changes_the_digest(fields):
    history = learnable(20)
    (x, y, _), other = history[0], learnable(1, seed=5)[0][0]
    variants = [
        history,
        history[1:],
        [*history, history[0]],
        [(x, "new", 1), *history[1:]],
        [(other, y, 1), *history[1:]],
    ]
    assert len({raw(fields, variant).digest for variant in variants}) == len(variants)


def test_a_query_changes_nothing_and_needs_no_neighbours(fields):
    model, rows = (trained(fields, learnable(100)), [x for x, _, _ in learnable(40, seed=1, classes=9)])
    digest, together = model.digest, model.predict_proba_many(rows)
    assert [list(model.predict_proba_one(x).values()) for x in rows] == together.tolist()
    assert list(model.predict_many(rows)) == [model.classes[column] for column in together.argmax(axis=1)]
    assert model.digest == digest


@pytest.mark.parametrize("method", ["weights", "sigmoid", "isotonic"])
def test_saved_calibration_is_identical_even_when_the_sample_overflows(fields, method, tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "EVENTS", 150)
    monkeypatch.setattr(sample, "ITEMS", 1500)
    history = learnable(400, classes=4)
    history += history[:30] + [(x, y, -1) for x, y, _ in history[20:90]]
    models = [trained(fields, history, calibration=method)]
    for seed in range(2):
        first, *others = scattered(history, random.Random(seed))
        model = trained(fields, first, calibration=method)
        model.predict_proba_one({})
        for batch in others:
            model.merge(trained(fields, batch, calibration=method))
        models += [model, trained(fields, *others, first, calibration=method)]
    for number, model in enumerate(models):
        model.save(tmp_path / f"{number}.snb")
        loaded = stream_nb.load(tmp_path / f"{number}.snb")
        assert loaded.calibrated
        assert_identical(models[0], loaded, history)


def test_tiny_models_give_defined_answers(fields):
    x = {"text": "win cash", "numbers": {"a": 1.0}, "kinds": {"p": "red"}, "vector": [1, 2, 3]}
    empty = {"text": "", "numbers": {}, "kinds": {}}
    model = trained(fields)
    assert model.predict_proba_one(x) == {}
    assert model.predict_one(x) is None
    model.learn_one(x, "spam")
    assert model.predict_proba_one(x) == model.predict_proba_one(empty) == {"spam": 1.0}
    model.learn_one(x, "ham")
    assert model.predict_proba_one(x) == {"ham": 0.5, "spam": 0.5}
    assert model.predict_one(x) == "ham"
    model.learn_one(x, "ham", 2)
    assert model.predict_proba_one({}) == pytest.approx({"ham": 0.75, "spam": 0.25})


def test_many_classes_arriving_one_by_one_match_any_order(fields):
    history = sorted(learnable(1500, classes=70), key=lambda event: event[1])
    in_turn = raw(fields, *(history[at : at + 20] for at in range(0, len(history), 20)))
    assert_identical(in_turn, raw(fields, *scattered(history, random.Random(0))), history[::20])
