import json
import random

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb import Multinomial
from stream_nb.errors import InvalidEvent
from stream_nb.events.formats import format_for
from stream_nb.events.formats.output_columns import Each
from stream_nb.events.parser import Parser
from stream_nb.events.paths import project, value_at, values_at
from stream_nb.events.reader import RecordReader
from stream_nb.events.settings import Output, Serving
from stream_nb.model.fields.gaussian import Gaussian
from stream_nb.model.limits import Limits
from stream_nb.model.model import Model
from stream_nb.model.scoring.scorer import SharedScorer
from stream_nb.model.settings import ModelSettings
from stream_nb.serving.predictor import Predictor
from tests.model.examples import FIELDS

scalars = (
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=3) | st.binary(max_size=3)
)
keys = st.sampled_from(["a", "b", "a.b", "0", "", "\0", 1, True, b"a", 0.0, 1.0, (1,), (1.0,)])
anything = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2), max_leaves=4
)
plausible = {
    "text": st.text(max_size=5),
    "numbers": st.floats(0, 1),
    "kinds": st.integers(0, 2),
    "label": st.sampled_from("ab"),
}
any_event = st.fixed_dictionaries(
    {"label": plausible["label"] | anything},
    optional={
        key: plausible.get(key, st.none()) | anything for key in ("text", "numbers", "kinds", "weight", "id", "explain")
    },
)


@settings(max_examples=150)
@given(st.lists(any_event.map(msgpack.packb) | st.binary(max_size=5), max_size=12), st.integers(0, 99))
def test_an_events_fate_depends_on_itself_alone_and_nothing_crashes(raws, seed):
    codec, serving = format_for("msgpack", Limits()), Serving(output=Output(explain=1))

    def outcome(batches):
        model, faults = Model(ModelSettings(fields=FIELDS["mixed"])), set()
        for batch in batches:
            parsed = Parser(model.settings, serving.events, labelled=True).parse(codec.decode_all(batch))
            model.learn(parsed.batch, parsed.targets)
            faults |= {(batch[row], fault.reason) for row, fault in parsed.faults}
            made = (
                Predictor(SharedScorer(model.build_scorer()), serving).predict(parsed, Each(parsed.rows)).predictions()
            )
            assert len(list(map(codec.encode, made))) + len(parsed.faults) == len(batch)
        return model.digest(), faults

    assert outcome([raws]) == outcome([[raw] for raw in random.Random(seed).sample(raws, len(raws))])


@pytest.mark.parametrize(
    ("name", "encode"), [("json", lambda event: json.dumps(event).encode()), ("msgpack", msgpack.packb)]
)
def test_the_nesting_limit_is_exact(name, encode):
    codec = format_for(name, Limits(event_depth=4))
    fits, wide, deep = {"a": [[{}]]}, {"text": "[" * 50, "b": [[]] * 50}, {"a": [[{"b": []}]]}
    found = codec.decode_all(list(map(encode, (fits, wide, deep))))
    assert found[:2] == [fits, wide]
    assert isinstance(found[2], InvalidEvent)


def test_keys_that_equal_an_arrays_indexes_name_the_same_features():
    settings, codec = ModelSettings(fields={"x": Gaussian()}), format_for("msgpack", Limits())
    model = Model(settings)
    for value in ({0.0: 1, 1.0: 2}, [1, 2], {True: 2, False: 1}):
        raw = msgpack.packb({"x": value, "label": "a"})
        parsed = Parser(model.settings, Serving().events, labelled=True).parse(codec.decode_all([raw]))
        model.learn(parsed.batch, parsed.targets)
    assert model.fields[0].counts(["a"]) == {"0": {"a": 3}, "1": {"a": 3}}
    assert model.fields[0].moments(["a"]) == {"0": {"a": (1, 0)}, "1": {"a": (2, 0)}}


def test_paths_reach_into_objects_arrays_and_dotted_keys():
    events = [{"a": {"b": 1}}, {"a.b": 2, "a": {}}, {"a": "text"}, {"a": [{"b": 3}]}, {}]
    assert values_at(events, "a.b") == [1, 2, None, None, None]
    assert values_at(events[:2], "a.b") == [1, 2]
    assert values_at(events, "a.0.b") == [None, None, None, 3, None]
    assert value_at(project(events[3], ["a.0.b", "absent"]), "a.0.b") == 3


ODD_QUERIES = [
    *(
        b'{"m": {"text": "a"}, "other": %s}' % other
        for other in (b'"\xff"', b"NaN", b'"\\ud83d"', b"[" * 150 + b"]" * 150)
    ),
    *(
        b'{"m.text": "dotted", "m": {"text": "a"}}',
        b'{"m": "flat", "n": 1}',
        b'{"m": {"text": "a"}, "m": {"text": "b"}}',
    ),
    *(
        b'{"\\u006d": {"text": "escaped"}}',
        b'{"m": {"text": "a"}, "q\\"": 2}',
        b'{"m": {"text": {}}}',
        b"{}",
        b"[]",
        b"",
        None,
    ),
]


@pytest.mark.parametrize("odd", ODD_QUERIES, ids=lambda odd: repr(odd)[:40])
def test_decoding_only_the_wanted_paths_gives_what_whole_events_do(odd):
    fields = {"text": Multinomial(path="m.text"), "n": Gaussian()} | (
        {"q": Gaussian(path='q"')} if b"q" in (odd or b"") else {}
    )
    raws = [b'{"id": %d, "m": {"text": "t%d"}, "n": 1.5, "unread": [1, {"a": 2}]}' % (n, n) for n in range(20)]

    def read(raws, only_columns):
        reader = RecordReader(ModelSettings(fields=fields), Serving(), None, "queries", only_columns=only_columns)
        parsed = reader.parse({"value": raws})
        faults = [(row, str(fault)) for row, fault in parsed.faults]
        return type(parsed.events) is list, (parsed.batch.plain_rows(), values_at(parsed.events, "id"), faults)

    assert read(raws, True) == (False, read(raws, False)[1])
    assert read([*raws, odd], True)[1] == read([*raws, odd], False)[1]
