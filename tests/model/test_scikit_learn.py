"""Uncalibrated probabilities equal scikit-learn's, where the definitions coincide."""

import numpy as np
import pytest
from sklearn import naive_bayes
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score

from stream_nb import Bernoulli, Binned, Categorical, Complement, Gaussian, Multinomial, NaiveBayes
from tests.model.examples import learnable


def ours(field, train, labels, test, **settings):
    model = NaiveBayes({"x": field}, calibration="none", **settings)
    model.learn_many({"x": train}, labels)
    return model.predict_proba_many({"x": test})


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)
    assert ((expected > 1e-4) & (expected < 1 - 1e-4)).any(), "saturated answers would prove nothing"


def table(classes, rows=600):
    generator = np.random.default_rng(classes)
    labels = generator.integers(classes, size=rows)
    return generator.normal(labels[:, None] * 0.3, 1 + labels[:, None] % 2, (rows, 12)), labels


@pytest.mark.parametrize("classes", [2, 9])
@pytest.mark.parametrize(("n", "alpha", "once"), [((1, 1), 1.0, False), ((1, 2), 0.1, True), ((2, 3), 2.5, False)])
@pytest.mark.parametrize(
    ("field", "peer", "priors"),
    [
        (Multinomial, naive_bayes.MultinomialNB, "events"),
        (Bernoulli, naive_bayes.BernoulliNB, "events"),
        (Complement, naive_bayes.ComplementNB, "uniform"),
    ],
)
def test_text_kinds(field, peer, priors, n, alpha, once, classes):
    texts, labels = zip(*((x["text"], y) for x, y, _ in learnable(900, classes=classes)), strict=True)
    once |= field is Bernoulli
    vectoriser = CountVectorizer(token_pattern=r"\S+", lowercase=False, ngram_range=n, binary=once)
    fitted = peer(alpha=alpha).fit(vectoriser.fit_transform(texts[:700]), labels[:700])
    found = ours(
        field(mode="token", n=n, alpha=alpha, once=once), texts[:700], labels[:700], texts[700:], priors=priors
    )
    assert_close(found, fitted.predict_proba(vectoriser.transform(texts[700:])))


def test_counts_too_large_for_the_table_of_logarithms():
    texts, labels, weights = ["a b", "a c c", "b c"], ["x", "y", "y"], [50_000, 70_000, 3]
    vectoriser, model = (
        CountVectorizer(token_pattern=r"\S+"),
        NaiveBayes({"x": Multinomial(mode="token")}, calibration="none"),
    )
    fitted = naive_bayes.MultinomialNB().fit(vectoriser.fit_transform(texts), labels, weights)
    model.learn_many({"x": texts}, labels, weights)
    assert_close(
        model.predict_proba_many({"x": ["a", "b c"]}), fitted.predict_proba(vectoriser.transform(["a", "b c"]))
    )


@pytest.mark.parametrize("classes", [2, 11])
@pytest.mark.parametrize("share", [1e-9, 1e-2])
def test_gaussian(classes, share):
    values, labels = table(classes)
    values *= np.logspace(-3, 3, 12)
    fitted = naive_bayes.GaussianNB(var_smoothing=share).fit(values[:400], labels[:400])
    found = ours(Gaussian(smoothing="max", var_smoothing=share), values[:400], labels[:400], values[400:])
    assert_close(found, fitted.predict_proba(values[400:]))


@pytest.mark.parametrize("classes", [2, 11])
def test_categorical_and_given_edges(classes):
    values, labels = table(classes)
    edges = (-1.0, 0.0, 0.5, 2.0)
    codes = np.searchsorted(edges, values, side="right")
    expected = naive_bayes.CategoricalNB(alpha=0.5).fit(codes[:400], labels[:400]).predict_proba(codes[400:])
    assert_close(ours(Categorical(alpha=0.5), codes[:400], labels[:400], codes[400:]), expected)
    assert_close(ours(Binned(alpha=0.5, edges=edges), values[:400], labels[:400], values[400:]), expected)


def test_learned_bins_hold_equal_mass():
    values = np.arange(1, 101) ** 3.0
    labels = np.arange(100) % 7 * (np.arange(100) // 25) > 4
    quarters = (np.arange(100) // 25)[:, None]
    expected = naive_bayes.CategoricalNB().fit(quarters, labels).predict_proba(quarters)
    assert_close(ours(Binned(bins=4), values, labels, values), expected)


def test_a_common_value_gets_a_bin_of_its_own():
    values, labels = np.array([-1.0] * 2 + [0.0] * 80 + [1.0] * 18), [1] * 2 + [0] * 80 + [1] * 18
    assert ours(Binned(bins=4), values, labels, np.array([-1.0, -0.0, 1.0])).argmax(axis=1).tolist() == [1, 0, 1]


@pytest.mark.parametrize("field", [Gaussian(), Binned()])
@pytest.mark.parametrize("factor", [1e6, 1e-7])
def test_units_do_not_matter_by_default(field, factor):
    values, labels = table(2, rows=6000)
    scaled = values * np.array([factor] + [1] * 11)
    first, second = (
        roc_auc_score(labels[4000:], ours(field, x[:4000], labels[:4000], x[4000:])[:, 1]) for x in (values, scaled)
    )
    assert first > 0.8
    assert abs(first - second) < 0.001


def test_a_mixed_model_multiplies_its_fields_and_counts_the_prior_once():
    rows, labels = zip(*((x, y) for x, y, _ in learnable(200)), strict=True)
    fields = {"text": Multinomial(), "numbers": Gaussian(), "kinds": Categorical()}

    def fitted(chosen, priors):
        model = NaiveBayes(chosen, priors=priors, calibration="none")
        model.learn_many(list(rows), labels)
        return model.predict_proba_many(list(rows))

    product = np.unique(labels, return_counts=True)[1] * np.prod(
        [fitted({k: f}, "uniform") for k, f in fields.items()], axis=0
    )
    assert_close(fitted(fields, "events"), product / product.sum(axis=1, keepdims=True))
