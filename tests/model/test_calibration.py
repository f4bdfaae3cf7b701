import math

import numpy as np
import pytest

from stream_nb import Binned, Categorical, Gaussian, Multinomial, NaiveBayes
from stream_nb.model.calibration.trials import plan_trials
from stream_nb.model.fields import binned
from stream_nb.model.scoring.field_scorer import LeftOut
from stream_nb.model.scoring.measures import outcomes
from tests.model.examples import FIELDS, learnable, trained

METHODS = ["weights", "sigmoid", "isotonic"]


def judged(model, rows, labels):
    return outcomes(model.predict_proba_many(rows), np.array([model.classes.index(label) for label in labels]))


def correlated(rows, seed, classes=2, rate=None):
    """Eight noisy copies of one signal, which naive Bayes counts eight times."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(classes, size=rows) if rate is None else (generator.random(rows) < rate).astype(int)
    signal = generator.normal(1.5 * labels, 1)
    return signal[:, None] + generator.normal(0, 0.1, (rows, 8)), labels


def fitted(values, labels, field=None, **settings):
    model = NaiveBayes({"x": field or Gaussian()}, **settings)
    model.learn_many(values, labels)
    return model


def left_out(model, x, label, copies):
    """The evidence for one learned event, from a model of one field."""
    (field,), (scorer,) = model._model().fields, model._scorer().fields
    bags = field.bags(field.encode(model._one(x).columns[0])).take(np.arange(1))
    bags.sort_rows(np.arange(1))
    none, columns = np.zeros(1, np.int64), np.array([model.classes.index(label)])
    return scorer.left_out_evidence(
        bags, LeftOut(columns, none + copies, none, np.zeros(len(bags.keys), np.int64), none, none)
    )


def assert_same_evidence(found, model, x):
    (scorer,) = model._scorer().fields
    expected = scorer.evidence(scorer.encode(model._one(x).columns[0]), calibrated=True)
    totals = [each.values[each.features >= 0].sum(axis=0) for each in (found, expected)]
    np.testing.assert_allclose(*totals, atol=1e-6)  # A Gaussian field's smoothing is not worked out again.
    assert found.lengths.tolist() == expected.lengths.tolist()


def with_fixed_bins(field, model, name):
    """The settings that give a feature the bins that this model has cut for it."""
    (scorer,), (statistics,) = model._scorer().fields, model._model().fields
    number, bins = scorer.feature_names.index(name), scorer._bins
    lowest = bins.lowest_cells[bins.firsts[number] : bins.firsts[number + 1]]
    return Binned(alpha=field.alpha, edges=[statistics._lower_edge(int(cell)) for cell in lowest[1:]])


@pytest.mark.parametrize("name", sorted(FIELDS.keys() - {"mixed", "vector", "expanded", "hashed"}))
@pytest.mark.parametrize("copies", [1, 3])
def test_held_out_evidence_is_that_of_a_model_that_never_saw_the_event(name, copies):
    """A shared covariance is not shrunk afresh, so test_vectors.py has its own reference for that."""
    history, ((key, field),) = [(x, label, copies) for x, label, _ in learnable(45)], FIELDS[name].items()
    twin = field
    if isinstance(field, Binned) and not field.edges:  # Leaving an event out does not cut the bins again.
        history = [({key: {"a": x[key].get("a")}}, label, copies) for x, label, _ in history]
        twin = with_fixed_bins(field, trained({key: field}, history), "a")
        assert len(twin.edges) >= 2
    whole = trained({key: field}, history)
    for at, (x, label, _) in enumerate(history[:12]):
        assert_same_evidence(
            left_out(whole, x, label, copies), trained({key: twin}, history[:at] + history[at + 1 :]), x
        )


def test_texts_that_are_in_two_classes_do_not_spoil_the_fit():
    history = [
        ({"text": f"{x['text']} ref{n} again{n}"}, y, 1) for n, (x, y, _) in enumerate(learnable(1500, classes=2))
    ]
    contested = [(x, "class1" if y == "class0" else "class0", 1) for x, y, _ in history[:1000]] + history[:1000] * 3
    rows, labels, _ = zip(*learnable(1000, seed=1, classes=2), strict=True)
    clean, noisy = (
        judged(trained(FIELDS["multinomial"], part), list(rows), labels) for part in (history, history + contested)
    )
    assert noisy.loss.mean() < clean.loss.mean() + 0.05


def test_a_set_is_left_out_whole():
    fields = {"tags": Categorical(path="tags.*")}
    history = [({"tags": [n % 3, 3 + n % 4, 7 + n % 2][: 1 + n % 3]}, "ab"[n % 5 // 3], 1) for n in range(40)]
    whole = trained(fields, history)
    for at, (x, label, _) in enumerate(history[:6]):
        assert_same_evidence(left_out(whole, x, label, 1), trained(fields, history[:at] + history[at + 1 :]), x)


@pytest.mark.parametrize("name", ["multinomial", "complement", "complement-repeats", "bernoulli"])
def test_a_campaign_is_left_out_whole(name):
    history = [({"text": f"{x['text']} only{n} here{n} now{n}"}, y, 1) for n, (x, y, _) in enumerate(learnable(150))]
    campaign = [
        ({"text": f"win win word3 a big cash prize by calling us ref{n}"}, "class0", 1 + n % 2) for n in range(9)
    ]
    whole, without = trained(FIELDS[name], history + campaign), trained(FIELDS[name], history)
    scorer, entries = whole._scorer(), whole._model().sample.entries()
    trials = plan_trials(scorer, entries, np.argsort(scorer.classes.numbers)[entries.classes])
    found = scorer.fields[0].left_out_evidence(trials.bags[0], trials.left_out[0])
    rows = np.flatnonzero(trials.left_out[0].others)
    assert (len(rows), trials.masses[rows].sum()) == (9, pytest.approx(1))
    (field,) = without._scorer().fields
    expected = field.evidence(field.encode(without._one(campaign[0][0]).columns[0]), calibrated=True)
    assert found.lengths[rows].tolist() == expected.lengths.tolist() * 9
    # The vocabulary keeps the words that only the other copies have.
    gaps = [values - values.mean() for values in (found.values[rows[0]], expected.values[0])]
    np.testing.assert_allclose(*gaps, atol=0.01)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("classes", [2, 5])
def test_overconfidence_is_undone(method, classes):
    train, test = correlated(8000, 0, classes), correlated(20_000, 1, classes)
    raw, calibrated = (judged(fitted(*train, Binned(), calibration=name), *test) for name in ("none", method))
    assert raw.calibration_error() > 0.1
    assert calibrated.calibration_error() < 0.02
    assert calibrated.loss.mean() < 0.6 * raw.loss.mean()


@pytest.mark.parametrize("method", METHODS)
def test_a_rare_class_gets_its_true_rate(method):
    model = fitted(*correlated(400_000, 0, rate=0.001), calibration=method)
    values, labels = correlated(400_000, 1, rate=0.001)
    rare = model.predict_proba_many(values)[:, 1]
    assert rare.mean() == pytest.approx(0.001, rel=0.15)
    truth = 1 / (1 + 999 * np.exp(-1.5 * (values.mean(axis=1) - 0.75)))
    ours, best = (outcomes(np.stack([1 - p, p], axis=1), labels).loss.mean() for p in (rare, truth))
    assert ours < 1.02 * best


@pytest.mark.parametrize("method", [*METHODS, "none"])
def test_nine_times_the_prior_odds_gives_nine_times_the_odds(method):
    values, labels = correlated(500, 0, rate=0.3)
    even, tilted = (
        fitted(values, labels, priors={0: 1 - share, 1: share}, calibration=method).predict_proba_many(values)
        for share in (0.5, 0.9)
    )
    np.testing.assert_allclose(tilted[:, 1] / tilted[:, 0], 9 * even[:, 1] / even[:, 0], rtol=1e-9)


def test_copying_a_column_changes_little():
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=12_000)
    values = generator.normal(labels[:, None] * [1, 0.6, 0.4], 1)
    plain, copied = (
        judged(fitted(x[:8000], labels[:8000], Binned()), x[8000:], labels[8000:]).loss.mean()
        for x in (values, values[:, [0] * 8 + [1, 2]])
    )
    assert copied == pytest.approx(plain, rel=0.005)


@pytest.mark.parametrize("field", [Multinomial(), Categorical(), Binned()])
def test_noise_is_not_mistaken_for_knowledge(field):
    generator = np.random.default_rng(0)
    values, labels = generator.integers(40, size=(3300, 10)), generator.integers(2, size=3300)
    if isinstance(field, Multinomial):
        values = [" ".join(map(str, row)) for row in values]
    model = fitted(values[:300], labels[:300], field)
    assert judged(model, values[300:], labels[300:]).loss.mean() < math.log(2) + 0.02


def test_it_is_uncalibrated_until_there_is_enough():
    assert not trained(FIELDS["multinomial"], learnable(29)).calibrated
    assert not trained(FIELDS["multinomial"], [*learnable(100, classes=1), ({"text": "x"}, "other", 4)]).calibrated
    assert trained(FIELDS["multinomial"], learnable(30)).calibrated


def test_a_class_or_feature_that_came_after_the_fit_is_scored():
    model = trained(FIELDS["mixed"], learnable(300))
    assert model.calibrated
    x = {"text": "entirely different words here", "numbers": {"new": 3.0}}
    model.learn_one(x, "late", 10)
    assert model.predict_one(x) == "late"


@pytest.mark.parametrize("method", ["weights", "sigmoid", "none"])
@pytest.mark.parametrize("fields", FIELDS.values(), ids=FIELDS)
def test_explanations_add_up_to_the_published_log_odds(fields, method):
    model, rows = (trained(fields, learnable(200), calibration=method), [x for x, _, _ in learnable(30, seed=1)])
    for x, brief, full in zip(rows, model.explain_many(rows, 2), model.explain_many(rows, 1000), strict=True):
        probabilities = model.predict_proba_one(x)
        winner, rival = sorted(probabilities, key=lambda label: -probabilities[label])[:2]
        total = brief["prior"] + sum(term["log_odds"] for term in brief["terms"]) + brief["remainder"]
        assert total == pytest.approx(math.log(probabilities[winner] / probabilities[rival]), abs=1e-9)
        assert (brief["versus"], brief["terms"]) == (rival, full["terms"][:2])
        # Only the absence term of an uncalibrated Bernoulli field belongs to no n-gram.
        absence = method == "none" and any(field.kind == "bernoulli" for field in fields.values())
        assert absence or abs(full["remainder"]) < 1e-9


def test_an_explanation_names_the_telling_words_and_features():
    model = NaiveBayes({"text": Multinomial(n=1, once=False), "x": Categorical()})
    model.learn_many({"text": ["the Café", "the tax"], "x": [{"via": "app"}, {"via": "web"}]}, ["food", "money"])
    terms = model.explain_one({"text": "the café café unknown", "x": {"via": "app"}})["terms"]
    assert terms == [
        {"field": "text", "ngram": "café", "log_odds": pytest.approx(2 * math.log(11))},
        {"field": "x", "feature": "via", "value": "app", "log_odds": pytest.approx(math.log(2))},
    ]


@pytest.mark.parametrize("copies", [5, 10])
def test_classes_that_each_have_one_text_are_told_apart(copies):
    events = [{"text": f"please help with topic{n}"} for n in range(40)]
    model = NaiveBayes({"text": Multinomial()})
    model.learn_many(events * copies, [*range(40)] * copies)
    assert (model.calibrated, model.predict_proba_many(events).diagonal().min() > 0.9) == (True, True)


def test_each_value_of_a_set_is_a_term_of_its_own():
    model = NaiveBayes({"tags": Categorical(path="tags.*")}, calibration="none")
    model.learn_many([{"tags": ["a", "b"]}, {"tags": ["a"]}, {"tags": ["b", "c"]}], ["x", "x", "y"])
    terms = {term["value"]: term["log_odds"] for term in model.explain_one({"tags": ["a", "b"]})["terms"]}
    assert terms == pytest.approx({"a": math.log((3 / 6) / (1 / 5)), "b": math.log((2 / 6) / (2 / 5))})


def test_between_refits_values_go_into_the_bins_as_they_were_cut(monkeypatch):
    generator = np.random.default_rng(0)
    values = generator.normal(size=9000) + (labels := generator.integers(0, 2, 9000))
    model = NaiveBayes({"x": Binned(bins=8, bits=30)})
    model.learn_many(values[:8000], labels[:8000])
    before = model.predict_proba_many(values[:50])
    with monkeypatch.context() as patched:
        patched.setattr(binned, "_cut_bins", None)
        for weight in (1, -1):
            model.learn_many(values[8000:8900], 1 - labels[8000:8900], weight)
            assert np.array_equal(model.predict_proba_many(values[:50]), before) == (weight == -1)
    model.learn_many(values[8000:], labels[8000:])
    at_once = NaiveBayes({"x": Binned(bins=8, bits=30)})
    at_once.learn_many(values, labels)
    model.calibrate()
    assert model.digest == at_once.digest
    assert np.array_equal(model.predict_proba_many(values), at_once.predict_proba_many(values))
