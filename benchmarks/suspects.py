"""How many of the labels that the report suspects are ones that were changed at random, and how long it takes."""

import json
import random
import tempfile
from pathlib import Path

from benchmarks.commands import stream_nb
from benchmarks.datasets import TEXT_SETS, shuffled
from benchmarks.reporting import header, row


def with_flipped_labels(rows, seed):
    generator, classes = random.Random(seed), sorted({event["label"] for event in rows})
    flipped = set(generator.sample(range(len(rows)), len(rows) // 20))
    return [
        event | {"id": "flipped", "label": generator.choice([name for name in classes if name != event["label"]])}
        if at in flipped
        else event
        for at, event in enumerate(rows)
    ]


def run(options):
    header("With 5% of the labels flipped", "Flipped, of the 100 most suspect", "`evaluate --report`", "`compare`")
    with tempfile.TemporaryDirectory() as name:
        config, file, page = (Path(name) / each for each in ("c.toml", "e.jsonl", "r.html"))
        config.write_text('[model.fields.text]\nkind = "multinomial"\n')
        for data in TEXT_SETS:
            found = []
            for seed in range(3):
                file.write_text("".join(json.dumps(e) + "\n" for e in with_flipped_labels(shuffled(data, seed), seed)))
                ran = stream_nb("evaluate", config, file, "--report", page, "--json")
                found.append(str(ran.out.count('"id": "flipped"')))
            row(data, ", ".join(found), ran, stream_nb("compare", config, config, file))
