import msgspec
import pytest

from stream_nb import Multinomial
from stream_nb.events.formats.output_columns import Each, Same, Structs
from stream_nb.events.parser import Parser
from stream_nb.events.settings import Output, Serving
from stream_nb.model.model import Model
from stream_nb.model.scoring.scorer import SharedScorer
from stream_nb.model.settings import ModelSettings, TenantSettings
from stream_nb.serving.predictor import Predictor, QuerySource
from tests.rig import tickets

IDS = [7, None, 'a "b"\n\u2028é', {"k": [1.5, float("nan")]}, 2**70, b"bytes"]
SHARED = [ticket | {"label": ticket["label"] + '"\n'} for ticket in tickets(200)]
OF_TENANTS = [{"text": f"word{n}", "label": f"own{n % (1 + n % 2)}{n % 3}", "who": "ab"[n % 2]} for n in range(40)]


@pytest.mark.parametrize("labels", [[], SHARED, OF_TENANTS, SHARED + OF_TENANTS], ids=["none", "shared", "own", "both"])
@pytest.mark.parametrize("output", [Output(), Output(top=1, carry=("who",)), Output(top="all", explain=2)])
def test_predictions_written_from_columns_are_the_bytes_of_those_written_one_by_one(labels, output):
    model = Model(ModelSettings(fields={"text": Multinomial()}, tenants=TenantSettings(path="who")))
    serving = Serving(output=output)
    parsed = Parser(model.settings, serving.events, labelled=True).parse(labels)
    model.learn(parsed.batch, parsed.targets)
    model.calibrate()
    queries = [
        {"id": IDS[n % 6], "text": ticket["text"], "who": [None, "a", "b", "c"][n % 4], "explain": 1 if n % 5 else None}
        for n, ticket in enumerate(tickets(400, seed=2))
    ]
    predicted = Predictor(SharedScorer(model.build_scorer(), lambda: "name"), serving).predict(
        Parser(model.settings, serving.events, labelled=False).parse(queries),
        Structs(QuerySource, Same("topic"), Same(0), Each(range(400))),
    )
    expected = list(map(msgspec.json.encode, predicted.predictions()))
    values, lengths = predicted.json_rows().each()
    assert (values, lengths.tolist()) == (expected, list(map(len, expected)))
    assert predicted.json_rows().lines() == b"\n".join([*expected, b""])
