"""Fields of every kind, and events for them."""

import random

from hypothesis import strategies as st

from stream_nb import Bernoulli, Binned, Categorical, Complement, Gaussian, Hashed, Multinomial, NaiveBayes, Vector
from stream_nb.model.fields.registry import KINDS

# Where the events below have each sort of input.
INPUTS = {"text": "text", "numbers": "numbers", "categories": "kinds", "vector": "vector"}
# Every registered kind with its default settings, and then other settings.
FIELDS = {name: {INPUTS[kind.takes]: kind()} for name, kind in KINDS.items()} | {
    "hashed": {"text": Hashed(dimensions=40)},  # At its full size, each of these small models would take too long.
    "expanded": {"vector": Vector(dimensions=3, expand=12)},
    "tokens": {"text": Multinomial(mode="token", n=(1, 3), start_token="<s>", end_token="</s>")},
    "bytes": {"text": Multinomial(mode="byte", n=2)},
    "codepoints": {"text": Multinomial(mode="codepoint", n=3, end_token=1)},
    "buckets": {"text": Multinomial(buckets=16)},
    "complement-repeats": {"text": Complement(once=False)},
    "gaussian-max": {"numbers": Gaussian(smoothing="max")},
    "edges": {"numbers": Binned(edges=(-1, 0, 1e9))},
    "mixed": {
        "text": Multinomial(),
        "presence": Bernoulli(path="text"),
        "numbers": Gaussian(),
        "bins": Binned(path="numbers"),
        "kinds": Categorical(),
        "vector": Vector(dimensions=3),
    },
}
LABELS = ["ham", "spam", "2", "10", "other", "é", "rare"]
WORDS = ["win", "cash", "NOW", "a", "extraordinarily", "extraordinary!", "日本語", "naïve", "\t", "x y"]

hard_numbers = st.one_of(
    st.sampled_from([0.0, -0.0, 1e-300, 5e-324, 1e150, -1e150, 1e9 + 1e-3, 1e9 - 1e-3, 1e9, 1, 0.1]),
    st.floats(-1e150, 1e150),
)
in_a_vector = st.sampled_from([0.0, -0.0, 1e-300, 2.0**-96, 1e30, 65535.99999999, 1, 0.1]) | st.floats(-1e30, 1e30)
features = st.fixed_dictionaries(
    {},
    optional={
        "text": st.none() | st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join) | st.binary(max_size=9),
        "numbers": st.dictionaries(st.sampled_from("abc"), st.none() | hard_numbers),
        "vector": st.none() | st.lists(in_a_vector, min_size=3, max_size=3),
        "kinds": st.dictionaries(st.sampled_from("pq"), st.sampled_from([None, "red", "a long category", 1, True])),
    },
)


def events(weights=st.sampled_from([1, 1, 1, 2, -1, 1_000_000])):  # noqa: B008
    return st.lists(st.tuples(features, st.sampled_from(LABELS), weights), max_size=25)


def learnable(count, seed=0, classes=3):
    """Events in which every field says something, but not everything, about the label."""
    generator, vectors, made = random.Random(seed), random.Random(seed), []
    for _ in range(count):
        label = generator.randrange(classes)
        words = [f"word{int(generator.gauss(6 * label, 7))}" for _ in range(generator.randint(0, 8))]
        x = {
            "text": " ".join(words),
            "numbers": {name: round(generator.gauss(label, 1.5), 2) for name in "abc" if generator.random() < 0.9},
            "kinds": {"p": int(generator.gauss(label, 1)), "q": generator.choice("uvw")},
        }
        shared = vectors.gauss(0, 1)
        x["vector"] = [vectors.gauss(label, 1) + shared, 1e4 * shared, 1e-3 * vectors.gauss(label % 2, 1)]
        made.append((x, f"class{label}", 1))
    return made


def trained(fields, *batches, **settings):
    model = NaiveBayes(fields, **settings)
    for batch in filter(None, batches):
        rows, labels, weights = map(list, zip(*batch, strict=True))
        model.learn_many(rows, labels, weights)
    return model


def scattered(events, generator):
    """The events in a random order, in random batches."""
    shuffled = generator.sample(events, len(events))
    cuts = sorted(generator.randint(0, len(events)) for _ in range(4))
    return [shuffled[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(events)], strict=True)]
