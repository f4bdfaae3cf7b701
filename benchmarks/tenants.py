"""Tenants that disagree with one another: accuracy beside one model and a model each, memory, and speed."""

import random
import time
import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from benchmarks.arena import Arena, broker_for, paused, processor_seconds, resident_megabytes
from benchmarks.datasets import column, shuffled
from benchmarks.quality import judge
from benchmarks.reporting import header, rate, row
from stream_nb import Multinomial, NaiveBayes
from stream_nb.demo.processes import wait_for
from stream_nb.model.scoring.measures import joined

TENANTS, SIZES, QUERIES_A_TENANT = 100, (0, 10, 100, 400), 400
TEXT = {"text": Multinomial()}


def with_topics(name):
    """banking77's topics are its classes. A mail's source is one of ten clusters of its class."""
    rows = shuffled(name)
    if name == "banking77":
        return [event | {"topic": event["label"]} for event in rows]
    space = make_pipeline(TfidfVectorizer(sublinear_tf=True, min_df=3), TruncatedSVD(60, random_state=0), Normalizer())
    points, labels = space.fit_transform(column(rows, "text")), np.array(column(rows, "label"))
    clusters = np.zeros(len(rows), int)
    for label in set(labels):
        clusters[labels == label] = KMeans(10, random_state=0, n_init=2).fit_predict(points[labels == label])
    return [event | {"topic": f"{event['label']}{cluster}"} for event, cluster in zip(rows, clusters)]


def simulated(rows, share):
    """The shared labels, and each tenant's labels and queries. A quarter of the tenants have each number of labels."""
    shared, labelled, asked = (
        rows[: len(rows) * 2 // 5],
        rows[len(rows) * 2 // 5 : -len(rows) // 5],
        rows[-len(rows) // 5 :],
    )
    usual, tenants = {event["topic"]: event["label"] for event in rows}, []
    topics, classes = sorted(usual), sorted(set(usual.values()))
    for number in range(TENANTS):
        generator, meant = random.Random(number), dict(usual)
        for topic in generator.sample(topics, round(share * len(topics))):
            meant[topic] = generator.choice([label for label in classes if label != usual[topic]])
        size = SIZES[number % len(SIZES)]
        parts = generator.sample(labelled, size), generator.sample(asked, QUERIES_A_TENANT)
        tenants.append([[e | {"label": meant[e["topic"]], "customer": number} for e in part] for part in parts])
    return shared, tenants


def learned(rows, **settings):
    model = NaiveBayes(TEXT, **settings)
    model.learn_many(rows, column(rows, "label"))
    return model


def tested(model, queries):
    return judge(model.classes, model.predict_proba_many(queries), queries)


def accuracy(name, share):
    shared, tenants = simulated(with_topics(name), share)
    everything = shared + [event for labels, _ in tenants for event in labels]
    models = [
        learned(everything, tenant="customer"),
        learned(everything, tenant="customer", pool=True),
        learned(everything),
        learned(shared),
    ]
    for size in SIZES:
        of_size = [(labels, queries) for labels, queries in tenants if len(labels) == size]
        found = [tested(model, [query for _, queries in of_size for query in queries]) for model in models]
        cells = [f"{each.correct.mean():.1%} ({each.calibration_error():.2f})" for each in found]
        each = joined([tested(learned(labels), queries) for labels, queries in of_size]).correct.mean() if size else 0
        row(name, f"{share:.0%}", size, *cells, f"{each:.1%}")


def clicks():
    """One tenant reports 60 mails of one good source as spam, and nothing else."""
    header(
        "60 spam clicks on one source",
        "Its other mail junked",
        "Their other good mail junked",
        "Another tenant's, from that source",
    )
    rows = with_topics("spamassassin")
    shared, later, found = rows[:2400], rows[2400:], {}
    for source in (f"ham{cluster}" for cluster in range(10)):
        of_source = [event for event in later if event["topic"] == source]
        if len(of_source) < 120:
            continue
        reports = [event | {"label": "spam", "customer": "a"} for event in of_source[:60]]
        others = [event for event in later if event["label"] == "ham" and event["topic"] != source]
        for title, settings in (("One model", {}), ("Tenants", {"tenant": "customer"})):
            model = learned(shared + reports, **settings)
            asked = ((of_source[60:], "a"), (others, "a"), (of_source[60:], "b"))
            junked = [
                (model.predict_many([e | {"customer": who} for e in mail]) == "spam").mean() for mail, who in asked
            ]
            found.setdefault(title, []).append(junked)
    for title, shares in found.items():
        row(title, *(f"{share:.1%}" for share in np.mean(shares, axis=0)))


def busy(rows, count):
    """Labels of `count` tenants, 20 each. Every tenant remaps a fifth of the classes."""
    generator, classes = random.Random(0), sorted(set(column(rows, "label")))
    for number in range(count):
        moved = set(generator.sample(classes, max(1, len(classes) // 5))) if len(classes) > 2 or number % 5 == 0 else ()
        for event in generator.sample(rows, 20):
            label = classes[(classes.index(event["label"]) + (event["label"] in moved)) % len(classes)]
            yield {"id": event["id"], "text": event["text"], "label": label, "customer": f"customer-{number}"}


def rate_of(arena, worker, role, events, count, progress):
    """From a backlog, while the other worker is idle."""
    before = progress()
    with paused(worker):
        arena.fill(role, events, count, ["text", "customer", *["label"] * (role == "labels")])
    began = time.monotonic()
    wait_for(lambda: time.sleep(0.05) or progress() >= before + count, "the backlog")
    return count / (time.monotonic() - began)


def until_idle(worker):
    """Returns the processor seconds that this took. A refit may wait ten seconds for its turn."""
    began = used = processor_seconds(worker)
    while time.sleep(11) or processor_seconds(worker) - used > 0.5:
        used = processor_seconds(worker)
    return used - began


def many(broker, name):
    """Two workers take turns at the same events, in which all the tenants are mixed. One has no [tenants]."""
    rows = shuffled(name)
    labels = list(busy(rows, 10_000))
    random.Random(0).shuffle(labels)
    with Arena(broker) as one, Arena(broker, tenants={"path": "customer"}) as tenants:
        pairs, settings = [], {"kafka": {"client": "confluent"}, "http": {"listen": "127.0.0.1:0"}}
        for arena in (one, tenants):
            arena.fill("labels", rows, len(rows))
            pairs.append((arena, arena.worker(**settings, snapshots={"every_seconds": 3600})))
            pairs[-1][1].wait_until_ready()
        learning, refits = [], []
        for arena, worker in pairs:
            learning.append(
                rate_of(arena, worker, "labels", labels, len(labels), lambda: worker.metric("labels_total"))
            )
            refits.append(until_idle(worker))
        memory = [resident_megabytes(worker.process.pid) for _, worker in pairs]
        rounds = [
            [rate_of(a, w, "queries", labels, 400_000, lambda: a.size("predictions")) for a, w in pairs]
            for _ in range(4)
        ]
    rates = [f"{rate(ours)}, {ours / theirs:.0%}" for theirs, ours in (learning, np.median(rounds, axis=0))]
    row(name, *rates, f"{refits[1]:.1f} s", f"{memory[1] - memory[0]:.0f} MB")


def run(options):
    warnings.simplefilter("ignore")
    header(
        "Data",
        "Topics remapped",
        "Tenant's labels",
        "Tenants",
        "With `pool`",
        "One model of all labels",
        "One of the shared labels",
        "A model each",
    )
    for name in ("banking77", "spamassassin"):
        for share in (0.2, 0):
            accuracy(name, share)
    clicks()
    header(
        "10,000 tenants of 20 labels",
        "Labels, and share of one model's rate",
        "Queries, likewise",
        "A full refit",
        "More memory",
    )
    with broker_for(options) as broker:
        for name in ("banking77", "sms_spam"):
            many(broker, name)
