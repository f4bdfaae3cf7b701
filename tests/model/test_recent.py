"""The recent memory and its blend with the long-term model."""

import datetime
import pickle
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stream_nb
from stream_nb import InvalidEvent, InvalidSetting, NaiveBayes
from stream_nb.model.columns.times import NO_TIME, UNREADABLE, pack_times
from stream_nb.model.recent import memory
from tests.model.examples import FIELDS, events, learnable, scattered, trained

NOON = 1_772_366_400_000_000
SWAP = {"class0": "class2", "class2": "class0"}


def dated(history, start=0):
    return [(x | {"at": 1_700_000_000 + start + at}, y, w) for at, (x, y, w) in enumerate(history)]


def swapped(history):
    return [(x, SWAP.get(y, y), w) for x, y, w in history]


def after_a_swap():
    return dated(learnable(3000) + swapped(learnable(150, seed=1)))


def accuracy(model, history):
    return (model.predict_many([x for x, _, _ in history]) == [y for _, y, _ in history]).mean()


def remembered(model):
    return model._model().state()["memory"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *(
            (text, NOON)
            for text in (
                "2026-03-01T12:00:00Z",
                "2026-03-01 13:00+01:00",
                " 2026-03-01t12:00:00 ",
                "2026-03-01 12:00:00 UTC",
            )
        ),
        *((number, NOON) for number in (NOON // 10**6, NOON / 1e6, NOON // 1000, NOON, NOON * 1000, str(NOON // 1000))),
        (datetime.datetime(2026, 3, 1, 12), NOON),
        (pd.Timestamp("2026-03-01 12:00", tz="UTC"), NOON),
        ("2026-03-01", NOON - 12 * 3600 * 10**6),
        (datetime.date(1970, 1, 2), 86400 * 10**6),
        (10**400, 2**62),
        *((nothing, NO_TIME) for nothing in (None, "", float("nan"), pd.NaT)),
        *((other, UNREADABLE) for other in ("3/1/2026", "soon", True, [1], float("inf"), "9" * 5000)),
    ],
    ids=lambda value: str(value)[:30],
)
def test_times(value, expected):
    assert pack_times([value]).tolist() == [expected]


@pytest.mark.parametrize("name", ["multinomial", "mixed", "hashed"])
@given(events(), st.lists(st.none() | st.integers(0, 5) | st.just(10**18), min_size=25, max_size=25), st.randoms())
def test_order_batching_merging_and_saving_change_no_bit_of_the_memory(name, history, times, generator):
    fields, history = FIELDS[name], [(x | {"at": time}, y, w) for (x, y, w), time in zip(history, times, strict=False)]
    history += [(x, y, -w) for x, y, w in history[::3]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "EVENTS", 9)
        patch.setattr(memory, "ITEMS", 40)
        expected, merged, singly = (trained(fields, *batches, time="at") for batches in ([history], [], []))
        for batch in scattered(history, generator):
            merged = pickle.loads(pickle.dumps(merged.merge(trained(fields, batch, time="at"))))
            for x, y, w in batch:
                singly.learn_one(x, y, w)
            remembered(singly)
        assert remembered(expected) == remembered(merged) == remembered(singly)
    assert expected.digest == merged.digest == singly.digest == trained(fields, history).digest


@pytest.mark.parametrize("name", ["multinomial", "binned", "categorical", "vector", "hashed", "mixed"])
def test_the_blend_is_identical_once_saved_and_its_terms_add_up(name, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "EVENTS", 700)
    fields, history = FIELDS[name], dated(learnable(800) + swapped(learnable(400, seed=1)))
    history += [(x, y, -1) for x, y, _ in history[-90:-70]]
    first, *others = scattered(history, random.Random(0))
    in_parts = trained(fields, first, time="at")
    for batch in others:
        in_parts.predict_proba_one({})
        in_parts.merge(trained(fields, batch[::2], time="at")).predict_proba_one({})
        in_parts.learn_many(*map(list, zip(*batch[1::2], strict=True)))
    in_parts.save(tmp_path / "m.snb")
    whole, loaded, rows = (
        trained(fields, history, time="at"),
        stream_nb.load(tmp_path / "m.snb"),
        [x for x, _, _ in history[:50]],
    )
    expected = whole.predict_proba_many(rows)
    assert (
        expected.tobytes() == loaded.predict_proba_many(rows).tobytes() == in_parts.predict_proba_many(rows).tobytes()
    )
    assert expected.tolist() == [list(loaded.predict_proba_one(x).values()) for x in rows]

    explanations = whole.explain_many(rows, terms=100)
    second, top = np.sort(expected, axis=1)[:, -2:].T
    np.testing.assert_allclose([each["log_odds"] for each in explanations], np.log(top / second), atol=1e-9)
    assert any(term.get("recent") for each in explanations for term in each["terms"])
    np.testing.assert_allclose([each["remainder"] for each in explanations], 0, atol=1e-9)


@pytest.mark.parametrize("name", ["multinomial", "gaussian", "vector", "mixed"])
def test_soon_after_a_swap_it_is_nearly_as_accurate_as_before(name):
    fields, test = FIELDS[name], learnable(1000, seed=2)
    before = accuracy(trained(fields, learnable(3000)), test)
    assert accuracy(trained(fields, after_a_swap(), time="at"), swapped(test)) > before - 0.05
    assert accuracy(trained(fields, after_a_swap()), swapped(test)) < before - 0.3


def test_new_words_count_at_once_and_a_retraction_takes_them_back():
    generator, history = random.Random(0), []
    for _ in range(12):  # Each word means one class for a while, and then the other.
        meaning = {f"w{n}": generator.choice("ab") for n in range(10)}
        history += [({"text": word}, meaning[word], 1) for word in generator.choices(list(meaning), k=300)]
    model = trained(FIELDS["multinomial"], dated(history), time="at")
    was, fitted = model.predict_one({"text": "w0"}), model._model().recent.blend
    before = model.predict_proba_one({"text": "w0"})[was]
    turned = dated([({"text": "w0"}, "ab"[was == "a"], 1)] * 12, start=3600)
    model.learn_many(*map(list, zip(*turned, strict=True)))
    assert model.predict_proba_one({"text": "w0"})[was] < before - 0.2
    assert model._model().recent.blend is fitted
    model.learn_many([x for x, _, _ in turned], [y for _, y, _ in turned], -1)
    model.calibrate()
    assert model.predict_proba_one({"text": "w0"})[was] == pytest.approx(before, abs=0.01)


def test_labels_in_the_far_future_or_with_no_time_do_not_blind_it():
    history, test = after_a_swap(), swapped(learnable(1000, seed=2))
    strays = [
        (x | {"at": at}, y, w) for (x, y, w), at in zip(learnable(80, seed=3), ["9999-01-01", None] * 40, strict=True)
    ]
    models = [trained(FIELDS["mixed"], labels, time="at") for labels in (history, strays + history)]
    assert accuracy(models[1], test) > accuracy(models[0], test) - 0.01
    assert len({model._model().recent.memory.standing().times.tobytes() for model in models}) == 1


def test_a_retraction_that_is_dated_later_still_cancels_its_label():
    history = dated([({"text": f"text {n}"}, "ab"[n % 2], 1) for n in range(50)])
    model = trained(FIELDS["multinomial"], history, dated([(x, y, -1) for x, y, _ in history[10:20]], 50), time="at")
    seconds = model._model().recent.memory.standing().times // 10**6 - 1_700_000_000
    assert seconds.tolist() == [*range(10), *range(20, 50)]


@pytest.mark.parametrize(("count", "classes"), [(3000, 3), (200, 40), (1500, 40)])
@pytest.mark.parametrize("order", ["shuffled", "by class"])
def test_it_costs_next_to_nothing_where_nothing_drifts(count, classes, order):
    history, test = learnable(count, classes=classes), learnable(3000, seed=2, classes=classes)
    history = dated(sorted(history, key=lambda event: event[1]) if order == "by class" else history)
    plain, blended = (trained(FIELDS["mixed"], history, time=time) for time in (None, "at"))
    assert accuracy(blended, test) >= accuracy(plain, test) - 0.01


def test_it_is_bounded():
    model = trained(FIELDS["multinomial"], dated(learnable(3 * memory.EVENTS)), time="at")
    assert sum(len(held["times"]) for held in remembered(model)["classes"].values()) == 8 * memory.EVENTS


def test_python_refuses_a_time_that_it_cannot_use():
    model = NaiveBayes(FIELDS["multinomial"], time="at")
    model.learn_many(pd.DataFrame({"text": ["a", "b"], "at": pd.to_datetime(["2026-03-01 12:00", None])}), ["x", "y"])
    assert model._model().recent.memory.standing().times.tolist() == [NOON]
    with pytest.raises(InvalidEvent, match="the time '3/1/26' is neither ISO 8601"):
        model.learn_one({"text": "a", "at": "3/1/26"}, "x")
    with pytest.raises(InvalidEvent, match="there is no column 'at'"):
        model.learn_many({"text": ["a"]}, ["x"])
    with pytest.raises(InvalidSetting, match="time needs a calibration"):
        NaiveBayes(time="at", calibration="none")
    assert model.class_counts == {"x": 1, "y": 1}


def test_a_stream_that_opens_with_one_class_is_not_certain_of_it():
    model = trained(FIELDS["multinomial"], [({"text": f"buy cheap pills now {n}"}, "spam", 1) for n in range(200)])
    model.learn_many(["lunch at noon", "see you"], ["ham"] * 2)
    assert not model.calibrated
    assert model.predict_proba_one({"text": "buy cheap pills now"})["ham"] == pytest.approx(1 / 8, abs=1e-3)


def test_labels_that_contradict_the_blend_bring_its_refit_forward():
    fields, test = FIELDS["mixed"], swapped(learnable(500, seed=2))
    model = trained(fields, dated(learnable(3000)), time="at")
    for x, y, _ in dated(swapped(learnable(70, seed=1)), 3000):
        model.predict_one(x)
        model.learn_one(x, y)
    assert accuracy(model, test) > 0.7
