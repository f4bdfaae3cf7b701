"""A file as people save it gives the clean file's model, or a message that names the cause."""

import contextlib
import gzip
import io
import json
import random
import subprocess
import sys

import pyarrow as pa
import pytest
from pyarrow import parquet

from stream_nb import Categorical, Gaussian, Limits, Multinomial
from stream_nb.errors import InvalidFile
from stream_nb.events.parser import Parser
from stream_nb.events.settings import Serving
from stream_nb.files import plain_rows, reading, source
from stream_nb.files.columns import wanted_for_model
from stream_nb.model.settings import ModelSettings
from tests.commands import write

CONFIG = """
[model.fields.text]
kind = "multinomial"
path = "message.text"
[model.fields.size]
kind = "gaussian"
[model.fields.urgent]
kind = "categorical"
"""
EVENTS = [
    {"message": {"text": 'win "£5", now'}, "size": 1.5, "urgent": True, "label": "spam"},
    {"message": {"text": "see you\nthere; bye"}, "size": None, "urgent": False, "label": "ham"},
    {"message": {"text": "ok"}, "size": -1234.25, "urgent": None, "label": "ham"},
]
BODY = '"win ""£5"", now",1.5,true,spam\n"see you\nthere; bye",,false,ham\nok,-1234.25,,ham\n'
CSV = "message.text,size,urgent,label\n" + BODY


def as_parquet():
    out = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist(EVENTS), out)
    return out.getvalue()


def digest(cli, *arguments):
    cli("train", write("c.toml", CONFIG), *arguments, "--out", "m.snb")
    return cli("inspect", "m.snb", "--json").json["digest"]


SAME = {
    "plain.csv": CSV,
    "no-extension": CSV,
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n").rstrip(),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "gzipped.csv.gz": gzip.compress(CSV.encode()),
    "case.csv": " Text ,SIZE,Urgent,Label\n" + BODY.replace("true", "TRUE").replace(",,false", ",NA,False"),
    "titled.csv": "Export of 3 March,,,\nBy: ops\n\n" + CSV.replace("ok,", ",,,\n\nok,") + ",,,\n",
    "twice-headed.csv": CSV.replace("ok,", "message.text,size,urgent,label\nok,"),
    "spaced.csv": "text, size, urgent, label\n" + BODY.replace(",1.5,true,", ", 1.5, true, "),
    "padded.csv": 'text,size,urgent,label,,\n"win ""£5"", now",1.5,true,spam,,\n'
    "see you there; bye,,false,ham\nok,-1234.25,,ham,,\n",
    "european.csv": 'sep=;\ntext;size;urgent;label\n"win ""£5"", now";1,5;true;spam\n'
    '"see you there; bye";;false;ham\nok;-1234,25;;ham\n',
    "quoted.tsv": 'text\tsize\turgent\tlabel\n"win ""£5"", now"\t1.5\ttrue\tspam\n"see you\n'
    'there; bye"\t\tfalse\tham\nok\t-1234.25\t\tham\n',
    "bare.tsv": 'label\ttext\tsize\turgent\nspam\twin "£5", now\t1.5\ttrue\n'
    "ham\tsee you there; bye\t\tfalse\nham\tok\t-1234.25\t\n",
    "array.json": json.dumps(EVENTS),
    "indented.json": "\ufeff" + json.dumps(EVENTS, indent=2),
    "array-with-no-extension": json.dumps(EVENTS, indent=2),
    "from-jq.json": "\n".join(json.dumps(event, indent=2) for event in EVENTS),
    "nested.parquet": as_parquet(),
    "gzipped.parquet.gz": gzip.compress(as_parquet()),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_events_however_they_are_saved(cli, name):
    assert digest(cli, write(name, SAME[name])) == digest(cli, write("clean.jsonl", EVENTS))


def test_what_a_file_cannot_say_is_asked_for(cli):
    clean = digest(cli, write("clean.jsonl", EVENTS))
    for content, message, option in [
        (CSV.encode("cp1252"), "line 2: the text is not utf-8", ["--encoding", "cp1252"]),
        (CSV.encode("utf-16"), "line 1: the text is not utf-8", ["--encoding", "utf-16"]),
        (BODY, "if the file has no header, name its columns", ["--columns", "text,size,urgent,label"]),
    ]:
        assert message in cli("train", "c.toml", write("t.csv", content), "--out", "x.snb", status=1).err
        assert digest(cli, "t.csv", *option) == clean


@pytest.mark.parametrize(
    "content", [CSV.encode(), gzip.compress(CSV.encode()), as_parquet()], ids=["csv", "gzip", "parquet"]
)
def test_standard_input(cli, content):
    clean = digest(cli, write("clean.jsonl", EVENTS))
    subprocess.run(
        [sys.executable, "-m", "stream_nb", "train", "c.toml", "-", "--out", "piped.snb"], input=content, check=True
    )
    assert cli("inspect", "piped.snb", "--json").json["digest"] == clean


def test_a_stray_quote_in_a_tsv_file_swallows_no_rows(cli):
    write("c.toml", '[model.fields.text]\nkind = "multinomial"\n')
    assert (
        "3 labels"
        in cli("train", "c.toml", write("t.tsv", 'label\ttext\na\t"one\nb\ttwo\nc\tthree"\n'), "--out", "m.snb").out
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", CSV + "x,1,true\n", "line 6: it has 3 of the 4 columns"),
        ("t.csv", CSV + "x,1,true,ham,spilt\n", "line 6: 'spilt' lies past the last named column"),
        ("t.csv", CSV + 'x,"1,234",true,ham\n', "line 6: column 'size': '1,234' is not a plain number"),
        ("t.csv", CSV + "x,inf,true,ham\n", "line 6: field size: expected a number within"),
        ("t.csv", CSV + "x,1,true,\n", "line 6: the label is missing"),
        ("t.csv", "text;size;urgent;label\na;1,5;;x\nb;1.234;;y\n", "line 3: column 'size': '1.234' has a point"),
        (
            "t.jsonl",
            '{"size": 1, "urgent": 1, "message": {"text": "a"}, "label": 1}\n\n{"size": \n',
            "line 3: not a JSON object",
        ),
        (
            "t.jsonl",
            '{"size": 1, "urgent": 1, "message": {"text": "a"}, "label": 1}\n"' + "x" * 3_000_000,
            "line 2: 1000003 bytes is over",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_row_is_reported_with_its_line_and_skipped_only_when_asked(cli, tmp_path, name, content, message):
    arguments = ("train", write("c.toml", CONFIG), write(name, content), "--out", "m.snb")
    assert message in cli(*arguments, status=1).err
    assert not (tmp_path / "m.snb").exists()
    if "1.234" not in content:
        assert message in cli(*arguments, "--skip-bad-rows").err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "has no events"),
        ("t.csv", CSV + "x,1,true,Ham\n", "'Ham' and 'ham' look like one class spelled two ways"),
        ("t.csv", CSV + '"never closed,1,true,ham\n', "line 6: a quote is stray or never closed"),
        ("t.csv", "text,TEXT ,size,urgent,label,label\n", "more than one column for label"),
        ("t.csv", "text,urgent,label\na,b,c\n", "has no column size"),
        ("t.json", json.dumps(EVENTS)[:-1], "its JSON array is never closed"),
        ("t.json", json.dumps(EVENTS)[:-9], "item 3 is not a JSON object"),
        ("t.json", "[1, 2]", "item 1: an event must be a JSON object"),
        ("t.json", '[{"a": ' + "[" * 100_000, "item 1 is not a JSON object"),
        ("t.xlsx", b"PK\x03\x04", "is a zip or an Excel file"),
        ("t.csv.gz", gzip.compress(CSV.encode())[:-12], "truncated or corrupt gzip"),
        ("t.parquet", as_parquet()[:-12], "not a readable Parquet file"),
        ("t.jsonl", '{"size": 1, "urgent": 1, "text": "a", "label": 1}', "no event has a value for the field text"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_a_file_that_cannot_be_used_is_one_line(cli, name, content, message):
    (line,) = cli("train", write("c.toml", CONFIG), write(name, content), "--out", "m.snb", status=1).err.splitlines()
    assert message in line


def test_line_numbers_hold_across_blocks(cli):
    rows = ['{"size": 1, "urgent": 1, "message": {"text": "日本語のテキスト"}, "label": 1}\r\n'] * 40_000
    rows[33_332] = "{}\r\n"
    printed = cli(
        "train", write("c.toml", CONFIG), write("t.jsonl", "".join(rows)), "--out", "m.snb", "--skip-bad-rows"
    )
    assert ("line 33333:" in printed.err, "39,999 labels" in printed.out) == (True, True)


def test_a_json_array_is_read_across_blocks(cli):
    events = [event | {"id": n} for n, event in enumerate(EVENTS * 9000)]
    assert digest(cli, write("t.json", json.dumps(events))) == digest(cli, write("t.jsonl", events))


def test_no_row_is_taken_for_a_header_because_of_one_word_in_it(cli):
    rows = [f"{'id' if n == 13 else ['en', 'de'][n % 2]}\tsentence number {n} here\n" for n in range(101)]
    write("t.tsv", "".join(rows))
    named = write("named.toml", '[model.fields.text]\nkind = "multinomial"\n')
    numbered = write("numbered.toml", cli("init", "t.tsv").out)
    for arguments in ([named, "t.tsv", "--columns", "label,text"], [numbered, "t.tsv"]):
        printed = cli("train", *arguments, "--out", "m.snb")
        assert ("101 labels" in printed.out, printed.err) == (True, "")


def test_lines_that_are_passed_over_are_named(cli):
    write("c.toml", CONFIG)
    for name, note in (
        ("titled.csv", "lines 1, 2 as a title"),
        ("twice-headed.csv", "line 5, where the header is repeated"),
    ):
        assert f"passed over {note}" in cli("train", "c.toml", write(name, SAME[name]), "--out", "m.snb").err


def test_a_category_from_a_file_is_known_to_a_query_however_that_spells_it(cli):
    config = write("c.toml", '[model.fields.version]\nkind = "categorical"\n')
    cli("train", config, write("t.csv", "version,label\n" + "2.0,old\n3.0,new\n" * 40), "--out", "m.snb")
    queries = write("q.jsonl", [{"version": version} for version in ("2.0", 2.0, 2, "2")])
    assert {(row["label"], row["decision"]) for row in cli("predict", "m.snb", queries).rows} == {("old", "accept")}


def test_a_parcels_weight_is_no_count_of_labels(cli):
    config, parcels = (
        '[model.fields.text]\nkind = "multinomial"\n',
        write("t.csv", "text,weight,label\nbox,1400,late\n"),
    )
    assert "weight is 1400" in cli("train", write("c.toml", config), parcels, "--out", "m.snb", status=1).err
    for path, labels in (("weight", "1,400 labels"), ("copies", "1 label,")):
        assert (
            labels
            in cli("train", write("c.toml", f'[events]\nweight = "{path}"\n{config}'), parcels, "--out", "m.snb").out
        )


ODD_CELLS = ["", " ", "NA", "nan(1)", "1e5", "+1", " 2", "0x10", "inf", "TRUE", "1.0", "é", "\ufeffa", "[1, 2]", "1,5"]
ODD_CELLS += ['"a""b"', '"a,b"', '"two\nlines"', ' "padded"', 'in"side', '"shut"open', '""', "\x1c", "label"]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_arrow_reads_a_block_as_csv_does_or_leaves_it_to_csv(tmp_path, monkeypatch, delimiter):
    fields = {"text": Multinomial(), "n": Gaussian(path="x"), "c": Categorical(path=("kind", "x.b"))}
    settings, serving, generator = ModelSettings(fields=fields), Serving(), random.Random(0)
    monkeypatch.setattr(source, "_BLOCK", 60)
    monkeypatch.setattr(reading, "_SAMPLE_CHARACTERS", 100)
    header, by_arrow, read_plainly = ["label", "text", "x.a", "x.b", "kind"], [], plain_rows.plain_rows

    def outcome(plain):
        monkeypatch.setattr(plain_rows, "plain_rows", plain)
        found, wanted = [], wanted_for_model(settings, serving, labelled=True)
        with source.Source(str(tmp_path / "t.csv")) as file, contextlib.suppress(InvalidFile):
            for block in reading.read_blocks(file, wanted, source.FileOptions(), Limits(), found.append):
                parsed = Parser(settings, serving.events, labelled=True).parse(block.events)
                labels = [parsed.targets.names[code] for code in parsed.targets.codes]
                found += zip([block.lines[row] for row in parsed.rows], parsed.batch.plain_rows(), labels, strict=True)
                found += [(block.lines[row], str(fault)) for row, fault in parsed.faults]
                by_arrow.append(type(block.events) is not list)
            return found

    for odd in [*ODD_CELLS, header, [""] * 5, ["a"], []]:
        for column in range(5):
            rows = [[generator.choice("ab"), f"t {n}", str(n / 7), str(n % 3), "k"] for n in range(24)]
            rows[17] = [*rows[17][:column], odd, *rows[17][column + 1 :]] if isinstance(odd, str) else odd
            ending = generator.choice(["\n", "\r\n"])
            write(tmp_path / "t.csv", ending.join(map(delimiter.join, [header, *rows])) + ending * (column % 2))
            assert outcome(read_plainly) == outcome(lambda *_: None), (odd, column)
    assert sum(by_arrow) > 100
