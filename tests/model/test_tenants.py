"""Tenants, erasure and aliases, in the model."""

import pickle
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_nb
from stream_nb import InvalidEvent, InvalidSetting, LimitReached, Limits, NaiveBayes
from stream_nb.model.scoring.measures import outcomes
from stream_nb.snapshots.format import decode, encode
from tests.model.examples import FIELDS, events, learnable, scattered, trained

TEXT = FIELDS["multinomial"]
OWN = {"class0": "class1", "class2": "mine"}


def of(tenant, history, meaning={}):  # noqa: B006
    return [(x | {"who": tenant}, meaning.get(y, y), w) for x, y, w in history]


def rows_of(history):
    return [x for x, _, _ in history]


def accuracy(model, history):
    return (model.predict_many(rows_of(history)) == [y for _, y, _ in history]).mean()


def with_tenants(fields, *batches, **more):
    return trained(fields, *batches, tenant="who", **more)


def answers(model, rows):
    return [(model.predict_proba_one(x), model.explain_one(x), model.review_many([x])) for x in rows]


@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize("name", ["multinomial", "mixed"])
@settings(max_examples=15)
@given(events(), st.randoms(), st.sampled_from([700, 10**8]))
def test_order_batching_merging_saving_and_the_moment_of_erasing_change_no_bit(name, pool, history, generator, most):
    history = [(x | {"who": generator.choice([None, "a", "b", "gone"])}, y, w) for x, y, w in history]
    history += [(x, y, -w) for x, y, w in history[::4]]

    def made(*batches):
        return with_tenants(FIELDS[name], *batches, pool=pool, calibration="none", limits=Limits(tenant_bytes=most))

    expected = made([event for event in history if event[0]["who"] != "gone"])
    merged, singly, batches = made(), made(), scattered(history, generator)
    moment = generator.randrange(len(batches))
    for number, batch in enumerate(batches):
        part = made(batch)
        for x, y, w in batch:
            singly.learn_one(x, y, w)
        singly.predict_proba_one({"who": "a"})
        if number == moment:
            part.erase("gone")
            singly.erase("gone")
        merged = pickle.loads(pickle.dumps(merged.merge(part)))
    rows = [*rows_of(history), {"who": "a"}]
    for model in (expected, merged, singly):
        model.calibrate()
        assert (model.digest, model.tenants) == (expected.digest, expected.tenants)
        found = model.predict_proba_many(rows)
        assert np.isfinite(found).all()
        if not pool:  # A pool's sample keeps slots for what was erased or dropped.
            assert found.tobytes() == expected.predict_proba_many(rows).tobytes()


@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize("name", sorted(FIELDS.keys() - {"edges"}))
def test_with_any_kind_of_field_a_tenant_moves_from_the_shared_model_to_its_own_labels(name, pool):
    shared, test = learnable(900), learnable(400, seed=2)
    plain = trained(FIELDS[name], shared)
    model = with_tenants(
        FIELDS[name], shared, of("few", learnable(10, 3), OWN), of("many", learnable(200, 4), OWN), pool=pool
    )
    new, few, many = (accuracy(model, of(tenant, test, OWN)) for tenant in ("new", "few", "many"))
    assert many > 0.6
    if not pool:  # A pool has learned what these two tenants mean.
        assert min(few, many) > new + 0.15
        assert [model.predict_proba_one(x) for x in rows_of(of("new", test[:20]))] == list(
            map(plain.predict_proba_one, rows_of(test[:20]))
        )


@pytest.mark.parametrize("count", [3, 30, 300])
def test_a_tenant_that_agrees_loses_nothing_and_stays_calibrated(count):
    shared, test = learnable(2000), of("a", learnable(2000, seed=2))
    model = with_tenants(TEXT, shared, of("a", learnable(count, seed=3)))
    found = outcomes(model.predict_proba_many(rows_of(test)), np.array([int(y[-1]) for _, y, _ in test]))
    assert found.correct.mean() > accuracy(trained(TEXT, shared), test) - 0.01
    assert found.calibration_error() < 0.05


def test_reporting_only_mistakes_turns_similar_events_and_not_the_rest():
    generator = random.Random(0)

    def mail(topic, count):
        return [
            {"text": " ".join(f"{generator.choice([topic, 'the'])}{generator.randrange(25)}" for _ in range(20))}
            for _ in range(count)
        ]

    shared = [
        (x, "spam" if topic == "pills" else "ham", 1)
        for topic in ("pills", "news", "work", "home")
        for x in mail(topic, 200)
    ]
    model = with_tenants(TEXT, shared, of("a", [(x, "spam", 1) for x in mail("news", 60)]))
    junked = {topic: accuracy(model, of("a", [(x, "spam", 1) for x in mail(topic, 200)])) for topic in ("news", "work")}
    assert junked["news"] > 0.7
    assert junked["work"] < 0.05


@pytest.mark.parametrize("shared", [0, 300])
def test_one_tenants_labels_change_no_bit_of_anothers_answers_at_any_moment(shared):
    ours = learnable(shared) + of("a", learnable(90, seed=1), OWN)
    random.Random(0).shuffle(ours)
    theirs = of(
        "b",
        [
            (x | {"text": f"secret {x['text']}"}, f"secret{n % 9}", 1)
            for n, (x, _, _) in enumerate(learnable(len(ours), 2))
        ],
    )
    alone, together = (with_tenants(FIELDS["mixed"]) for _ in range(2))
    probes = [
        x | {"text": f"secret {x['text']}", "who": who}
        for x, _, _ in learnable(2, seed=3)
        for who in ("a", "new", None)
    ]
    for at in range(0, len(ours), 15):
        for model, batch in ((alone, ours[at : at + 15]), (together, theirs[at : at + 15] + ours[at : at + 15])):
            model.learn_many(rows_of(batch), [y for _, y, _ in batch])
        assert answers(alone, probes) == answers(together, probes)
    assert "secret" not in str(answers(together, probes))
    mixed = together.predict_proba_many([*rows_of(theirs[:5]), *probes])[5:]
    assert (
        mixed[:, [together.classes.index(label) for label in alone.classes]].tolist()
        == alone.predict_proba_many(probes).tolist()
    )


@pytest.mark.parametrize("shared", [0, 300])
@pytest.mark.parametrize("name", ["multinomial", "mixed", "hashed"])
def test_a_tenants_explanations_add_up_and_name_its_own_terms(name, shared):
    model = with_tenants(
        FIELDS[name], learnable(shared), of("a", learnable(150, seed=1), OWN), of("b", learnable(9, 2, classes=1))
    )
    rows = [x | {"who": who} for x, _, _ in learnable(15, seed=3) for who in ("a", "b", None)]
    explanations = model.explain_many(rows, terms=100)
    for x, explanation in zip(rows, explanations, strict=True):
        ranked = sorted(model.predict_proba_one(x).items(), key=lambda pair: -pair[1])
        if len(ranked) < 2:
            assert explanation is None
            continue
        assert explanation["versus"] == ranked[1][0]
        assert explanation["log_odds"] == pytest.approx(np.log(ranked[0][1] / ranked[1][1]), abs=1e-9)
        assert explanation["remainder"] == pytest.approx(0, abs=1e-9)
    assert any(term.get("tenant") for explanation in explanations[::3] for term in explanation["terms"])


@pytest.mark.parametrize("pool", [False, True])
def test_an_erased_tenant_leaves_no_trace_and_cannot_come_back(pool):
    def dated(history):
        return [(x | {"at": 1_700_000_000 + at}, y, w) for at, (x, y, w) in enumerate(history)]

    kept = dated(learnable(200) + of("a", learnable(50, seed=1)))
    theirs = dated(
        of("secret", [({"text": f"secret{n}", "kinds": {"secret": "secret"}}, "secret", 10**6) for n in range(9)] * 2)
    )
    model, expected = (
        with_tenants(FIELDS["mixed"], history, pool=pool, time="at") for history in (theirs + kept, kept)
    )
    model.predict_one({})
    model.erase("secret")
    model.learn_many(rows_of(theirs), ["secret"] * len(theirs))
    model.calibrate()
    assert model.digest == expected.digest
    assert answers(model, rows_of(theirs[:1] + kept[-3:])) == answers(expected, rows_of(theirs[:1] + kept[-3:]))
    assert "secret" not in str(decode(encode(model._snapshot), "").state)


def test_a_full_tenant_keeps_a_sample_and_stops_no_other():
    limits, small = Limits(tenant_bytes=100_000), of("small", learnable(50, seed=1), OWN)
    model = with_tenants(TEXT, learnable(300), of("big", learnable(5000, seed=2), OWN), small, limits=limits)
    assert 100 < model.tenants["big"] < 600
    assert accuracy(model, of("big", learnable(300, seed=3), OWN)) > 0.65
    assert answers(model, rows_of(small[:5])) == answers(with_tenants(TEXT, learnable(300), small), rows_of(small[:5]))


def test_a_tenant_with_endless_classes_is_answered_with_its_commonest():
    model = with_tenants(TEXT, of("a", [({"text": f"w{n}"}, n, 1) for n in range(400)] + [({"text": "w"}, 399, 1)]))
    assert len(model.predict_proba_one({"text": "w", "who": "a"})) == 256
    assert model.predict_one({"text": "w", "who": "a"}) == 399


def test_tenants_count_towards_the_limit_on_the_whole_model():
    model, history = (
        with_tenants(TEXT, limits=Limits(model_bytes=50_000)),
        [(x | {"who": n}, y, w) for n, (x, y, w) in enumerate(learnable(500))],
    )
    with pytest.raises(LimitReached, match="model_bytes") as stopped:
        model.learn_many(rows_of(history), [y for _, y, _ in history])
    assert model.digest == with_tenants(TEXT, history[: stopped.value.learned]).digest
    assert 50 < stopped.value.learned < 500


def test_a_tenant_that_cannot_be_read_teaches_nobody():
    model = with_tenants(TEXT)
    for bad in ({"id": 1}, ["a"], "x" * 257, "\ud800"):
        with pytest.raises(InvalidEvent, match="a tenant must be"):
            model.learn_one({"text": "a", "who": bad}, "x")
    with pytest.raises(InvalidEvent, match="no column 'who'"):
        model.learn_many({"text": ["a"]}, ["x"])
    model.learn_many(pd.DataFrame({"text": list("abc"), "who": [7, None, 7.0]}), list("xyz"))
    assert (model.tenants, model.class_counts) == ({"7": 2}, {"y": 1})
    with pytest.raises(InvalidSetting, match=r"\[tenants\] is"):
        trained(TEXT).merge(model)


@pytest.mark.parametrize("name", sorted(FIELDS))
def test_aliases_rename_and_merge_what_was_stored_and_what_comes(name, tmp_path):
    aliases, final = (
        {"class0": "zero", "class3": "class2", "class2": "class1"},
        {"class0": "zero", "class3": "class1", "class2": "class1"},
    )
    history = [
        (x | {"at": at, "who": [None, None, "a"][at % 3]}, y, w)
        for at, (x, y, w) in enumerate(learnable(150, classes=4))
    ]
    later = [(x, y, -1) for x, y, _ in history[:20]] + [
        (x | {"at": 999}, y, w) for x, y, w in learnable(9, seed=1, classes=4)
    ]
    model = with_tenants(FIELDS[name], aliases=aliases, time="at").merge(with_tenants(FIELDS[name], history, time="at"))
    model.learn_many(*map(list, zip(*later, strict=True)))
    expected = with_tenants(FIELDS[name], [(x, final.get(y, y), w) for x, y, w in history + later], time="at")
    model.save(tmp_path / "m.snb")
    loaded = stream_nb.load(tmp_path / "m.snb")
    assert (loaded.digest, loaded.classes) == (expected.digest, ["class1", "zero"])
    assert (
        loaded.predict_proba_many(rows_of(history)).tolist() == expected.predict_proba_many(rows_of(history)).tolist()
    )
    with pytest.raises(InvalidSetting, match="aliases makes 'class0' one class with 'zero'"):
        expected.merge(loaded)


def test_aliases_that_cannot_be_followed_are_named():
    with pytest.raises(InvalidSetting, match="free of circles"):
        NaiveBayes(aliases={"a": "b", "b": "a"})
    with pytest.raises(InvalidSetting, match="under the new name, 'b'"):
        NaiveBayes(aliases={"a": "b"}, allowed_classes=["a", "b"])
