"""One thread learns while others score."""

import concurrent.futures
import threading

import pytest

from stream_nb import Binned, Limits, Multinomial
from stream_nb.model.calibration.sample import Sample
from stream_nb.model.classes import pack_targets
from stream_nb.model.fields.binned import BinnedField
from stream_nb.model.fields.text import TextField
from stream_nb.model.model import Model
from stream_nb.model.scoring.scorer import SharedScorer
from stream_nb.model.settings import ModelSettings
from stream_nb.model.tables import keys
from stream_nb.python.frames import from_rows
from tests.model.examples import FIELDS, learnable


def packed(model, events):
    rows, labels, weights = zip(*events, strict=True)
    return model.schema.pack(from_rows(rows, model.settings)), pack_targets(labels, weights, None)


def test_a_scorer_refuses_to_read_tables_that_have_changed():
    model = Model(ModelSettings(fields=FIELDS["multinomial"]))
    batch, targets = packed(model, learnable(10))
    scorer = model.build_scorer()
    model.learn(batch, targets)
    with pytest.raises(RuntimeError, match="has changed"):
        scorer.probabilities(batch)


@pytest.mark.parametrize("fields", FIELDS.values(), ids=FIELDS)
def test_every_answer_comes_from_a_whole_number_of_batches(fields):
    history = sorted(learnable(600, classes=12), key=lambda event: event[1])  # So that classes keep arriving.
    for number, (x, _, _) in enumerate(history):
        x["numbers"][f"new{number // 50}"] = x["kinds"][f"new{number // 50}"] = number % 3
    model, alone = (Model(ModelSettings(fields=fields)) for _ in range(2))
    batches = [packed(model, history[at : at + 20]) for at in range(0, len(history), 20)]
    probe, expected = packed(model, history[::40])[0], {}
    for batch in [None, *batches]:
        if batch:
            alone.learn(*batch)
        expected[alone.labels_learned] = alone.build_scorer().probabilities(probe).tobytes()
    shared, done = SharedScorer(model.build_scorer()), threading.Event()

    def score():
        while True:
            last = done.is_set()
            with shared.lock:
                scorer = shared.scorer
                assert scorer.probabilities(probe).tobytes() == expected[scorer.facts.labels_learned]
            if last:
                return scorer.facts.labels_learned
            done.wait(0.0001)

    with concurrent.futures.ThreadPoolExecutor() as threads:
        scoring = threads.submit(score)
        try:
            for batch in batches:
                model.learn(*batch, shared)
        finally:
            done.set()
        assert scoring.result() == len(history)


def test_work_that_grows_with_the_model_is_done_outside_the_lock(monkeypatch):
    limits = Limits(ngrams=17_000)
    model = Model(ModelSettings(fields={"text": Multinomial(n=1), "size": Binned()}, limits=limits))
    events = [({"text": f"w{n}", "size": n}, n % 2, 1) for n in range(17_100)]
    model.learn(*packed(model, events[:4000]))
    shared, locked = SharedScorer(model.build_scorer()), {}

    def watch(owner, name):
        def watched(*arguments):
            locked.setdefault(name, set()).add(shared.lock.locked())
            return original(*arguments)

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, watched)

    for owner, name in [
        (Sample, "add"),
        (BinnedField, "scorer"),
        (keys, "_refill"),
        (Model, "_restore"),
        (TextField, "encode"),
    ]:
        watch(owner, name)
    retractions = [(x, y, -1) for x, y, _ in events[:100]]
    for part in [retractions, *(events[at : at + 100] for at in range(4000, len(events), 100))]:
        model.learn(*packed(model, part), shared)
    assert locked == {name: {False} for name in ("add", "scorer", "_refill", "_restore", "encode")}
    assert shared.scorer.facts.labels_learned == 17_000
