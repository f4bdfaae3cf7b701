import datetime
import hashlib
import random
import re
import tomllib

import pytest

import stream_nb
from tests.commands import write
from tests.rig import tickets


def inferred(cli, name, content, *arguments):
    printed = cli("init", write(name, content), *arguments).out
    assert "labels, " in cli("train", write("c.toml", printed), name, "--out", "m.snb").out
    return tomllib.loads(printed), printed


def test_nested_events(cli):
    events = [
        {
            "meta": {"ticketId": ticket["id"], "day": f"2026-01-{n % 28 + 1:02}", "hash": f"{n * 7919:x}z"},
            "body": {"text": ticket["text"], "channel": "web" if n % 3 else "mail", "vip": n % 2 == 0},
            "sensors": {"pressure": 1000 + n % 30 / 3, "wind": n % 17 or None},
            "weight": 60 + n % 40,
            "outcome": {"intent": ticket["label"]},
        }
        for n, ticket in enumerate(tickets(200))
    ]
    config, printed = inferred(cli, "Support Tickets.jsonl", events)
    assert config["topics"]["labels"] == "support-tickets.labels"
    assert config["events"] == {"id": "meta.ticketId", "label": "outcome.intent", "weight": "event_weight"}
    assert config["model"]["fields"] == {
        "text": {"kind": "multinomial", "path": "body.text"},
        "text_hashed": {"kind": "hashed", "path": "body.text"},
        "numbers": {"kind": "binned", "path": ["sensors.pressure", "sensors.wind", "weight"], "bits": 14},
        "categories": {"kind": "categorical", "path": ["body.channel", "body.vip"]},
    }
    assert '"meta.day": a date' in printed


@pytest.mark.parametrize(("header", "label", "text"), [("", "column1", "column2"), ("v1\tv2\n", "v1", "v2")])
def test_a_table_with_no_header_or_meaningless_names(cli, header, label, text):
    config, _ = inferred(cli, "messages", header + "".join(f"{t['label']}\t{t['text']}\n" for t in tickets(60)))
    assert (config["events"]["label"], config["model"]["fields"][text]["kind"]) == (label, "multinomial")
    assert cli("inspect", "m.snb", "--json").json["labels_learned"] == 60


def test_an_unclear_label_is_asked_for_and_odd_names_stay_text(cli):
    table = 'n,"a ""${HOME}""",b\n' + "".join(f"{n * n},{'xy'[n % 2]},{'pqr'[n % 3]}\n" for n in range(30))
    assert "pass --label with one of" in cli("init", write("t.csv", table), status=1).err
    config, _ = inferred(cli, "t.csv", table, "--label", "B")
    assert config["events"]["label"] == "b"
    assert cli("inspect", "m.snb", "--json").json["settings"]["fields"]["categories"]["path"] == 'a "${HOME}"'


def test_every_awkward_column_is_learned_as_a_feature(cli):
    rows = "".join(f"{n % 7},{n % 5},{n % 3},{60 + n % 9},{['True', '1.0'][n % 2]}\n" for n in range(40))
    inferred(cli, "t.csv", "Temp.,price.usd,price,Weight,label\n" + rows)
    model = stream_nb.load("m.snb")
    assert model.class_counts == {"true": 20, "1": 20}
    assert len({feature for feature, _ in model.counts()}) == 4


def table(header, rows):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def mail(count=300):
    """(text, 0 or 1), with all of the ham before the spam."""
    return sorted(((f'"{t["text"]}"', int(t["label"] == "billing")) for t in tickets(count)), key=lambda pair: pair[1])


def paths_of(config):
    paths = (field["path"] for field in config["model"]["fields"].values())
    return sorted({path for listed in paths for path in ([listed] if isinstance(listed, str) else listed)})


def noise(number):
    return random.Random(number).random()


LEAKS = {
    "the label as a number": lambda n, spam: spam,
    "the label in other words": lambda n, spam: ["kept", "junked"][spam],
    "a score that never overlaps": lambda n, spam: round(spam + noise(n) / 2, 6),
    "a reason given only for spam": lambda n, spam: f"rule {'abc'[n % 3]}" if spam else "",
    "a note written only for spam": lambda n, spam: f"junked by the filter for {noise(n)}" if spam else "",
    "a number that only ham has": lambda n, spam: "" if spam else round(noise(n), 3),
}


@pytest.mark.parametrize("leak", LEAKS.values(), ids=LEAKS)
def test_a_column_that_gives_the_label_away_is_left_out_until_it_is_asked_for(cli, leak):
    shuffled = random.Random(0).sample(mail(), 300)
    rows = [
        (text, leak(n, spam), round(spam + 3 * noise(-n), 2), ["ham", "spam"][spam])
        for n, (text, spam) in enumerate(shuffled)
    ]
    config, printed = inferred(cli, "t.csv", table("text,extra,score,label", rows))
    assert paths_of(config) == ["score", "text"]
    assert re.search(r'# Left out "extra": .*set along with the label', printed)
    assert "--keep" in cli("init", "t.csv").err
    assert paths_of(inferred(cli, "t.csv", table("text,extra,score,label", rows), "--keep", "extra")[0]) == [
        "extra",
        "score",
        "text",
    ]


def test_text_that_is_repeated_is_no_leak_but_a_canned_reply_is(cli):
    events = [ticket | {"reply": f"we have passed this to {ticket['label']}"} for ticket in tickets(150)] * 8
    config = tomllib.loads(cli("init", write("t.jsonl", events)).out)
    assert set(paths_of(config)) == {"text"}


def test_a_column_that_gives_away_one_class_of_several_is_left_out_but_an_honest_one_is_kept(cli):
    rows = []
    for n, ticket in enumerate(tickets(400)):
        is_bug = ticket["label"] == "bug"
        certainty = round(0.5 + noise(n) / 2, 1) if is_bug else [0, "", "", ""][n % 4]
        rows.append(
            (
                f'"{ticket["text"]}"',
                "crash" if is_bug and n % 2 else "slow" if is_bug else "",
                certainty,
                10 * is_bug + n % 3,
                ticket["label"],
            )
        )
    assert paths_of(inferred(cli, "t.csv", table("text,cause,certainty,size,label", rows))[0]) == ["size", "text"]


def day(number):
    return datetime.datetime(2018, 1, 1, tzinfo=datetime.UTC) + datetime.timedelta(days=400 * noise(number))


BOOKKEEPING = {
    "seconds": lambda n: int(day(n).timestamp()),
    "milliseconds": lambda n: int(1000 * day(n).timestamp()),
    "fractions of seconds": lambda n: day(n).timestamp(),
    "a rising time": lambda n: round(3.5 * n + noise(n), 2),
    "row numbers": lambda n: n + 1,
    "row numbers with gaps": lambda n: 3 * n + n % 2,
    "shuffled row numbers": lambda n: n * 7 % 300,
    "a hash": lambda n: hashlib.md5(bytes(n)).hexdigest(),
    "a hash as a number": lambda n: int(noise(n) * 2**62),
    "a log position": lambda n: f"0/{23_000_000 + 112 * n:X}",
    "a log file": lambda n: f"mysql-bin.{n // 70:06}",
    "a constant": lambda n: "v1",
} | {
    form: lambda n, form=form: f'"{day(n):{form}}"'
    for form in (
        "%d-%b-%y",
        "%b %d, %Y",
        "%d %B %Y",
        "%a, %d %b %Y %H:%M:%S %z",
        "%Y/%m/%d",
        "%m/%d/%y %I:%M %p",
        "%Y%m%d",
        "%d.%m.%Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%a %b %d %H:%M:%S %Y",
        "%H:%M",
    )
}


@pytest.mark.parametrize("value", BOOKKEEPING.values(), ids=BOOKKEEPING)
def test_what_says_when_or_where_an_event_was_recorded_is_no_feature(cli, value):
    rows = [(text, value(n), round(1000 * noise(n)), spam) for n, (text, spam) in enumerate(mail())]
    config, printed = inferred(cli, "t.csv", table("text,extra,size,label", rows))
    assert paths_of(config) == ["size", "text"]
    assert '# Left out "extra"' in printed


def test_a_connect_envelope_with_no_payload_gets_no_answer(cli):
    schema = {"type": "struct", "optional": False, "version": 1, "doc": "A ticket as the help desk stores it"}
    config, _ = inferred(cli, "t.jsonl", [{"schema": schema, "payload": ticket} for ticket in tickets(100)])
    assert (config["events"]["envelope"], paths_of(config)) == ("connect", ["text"])
    tombstone = write("q.jsonl", [{"schema": schema, "payload": None}])
    assert cli("predict", "m.snb", tombstone, status=1).out == ""


@pytest.mark.parametrize("names", [("ham", "spam"), (0, 1)])
@pytest.mark.parametrize(
    "header", [",text,label", '"","text","label"', "Unnamed: 0,text,label", "text,spam", "0,1", ",0,1"]
)
def test_what_pandas_and_r_write_by_default(cli, header, names):
    rows = [(n, text, names[spam])[-header.count(",") - 1 :] for n, (text, spam) in enumerate(mail(80)[::-1])]
    config, _ = inferred(cli, "t.csv", table(header, rows))
    classes = cli("inspect", "m.snb", "--json").json["classes"]
    assert (len(paths_of(config)), classes.keys(), sum(classes.values())) == (1, set(map(str, names)), 80)


def test_a_first_line_that_could_be_a_header_or_an_event_is_asked_about(cli):
    content = table("Nachricht,spam", [(text, ["ham", "spam"][spam]) for text, spam in mail(80)])
    assert "cannot tell whether line 1" in cli("init", write("t.csv", content), status=1).err
    assert paths_of(inferred(cli, "t.csv", content, "--label", "spam")[0]) == ["Nachricht"]
    assert "81 events" in cli("init", "t.csv", "--columns", "text,label").out


@pytest.mark.parametrize(
    ("header", "row", "candidates"),
    [
        ("survived,age,class", lambda n: (n % 2, n % 37, "ABC"[n % 3]), "'survived', 'class'"),
        ("class,age,boarded_at", lambda n: ("ABC"[n % 3], n % 37, "xy"[n % 2]), "'class', 'boarded_at'"),
        ("label,age,queue", lambda n: ("inbox", n % 37, "xy"[n % 2]), "'queue', 'label'"),
        ("target,age,category", lambda n: (n % 2, n % 37, "ABC"[n % 3]), "'target', 'category'"),
    ],
)
def test_a_label_in_doubt_is_asked_for_with_the_candidates(cli, header, row, candidates):
    printed = cli("init", write("t.csv", table(header, map(row, range(100)))), status=1)
    assert printed.out == ""
    assert f"pass --label with one of {candidates}" in printed.err


@pytest.mark.parametrize("name", ["TicketID", "ticketid", "Ticket Id", "ticket_id"])
def test_an_id_is_found_by_its_name(cli, name):
    rows = [(t["id"], f'"{t["text"]}"', t["label"]) for t in tickets(60)]
    assert inferred(cli, "t.csv", table(f"{name},text,label", rows))[0]["events"]["id"] == name


def test_the_only_text_is_never_left_out_silently(cli):
    def content(text):
        return table("title,channel,label", [(text(n), "ab"[n % 2], "xyz"[n % 3]) for n in range(90)])

    def letters(n):
        return "".join(random.Random(n).choices("abcdefgh", k=6))

    for text in (letters, lambda n: f"{letters(n)} {letters(-n - 1)}"):
        assert paths_of(inferred(cli, "t.csv", content(text))[0]) == ["channel", "title"]
    unclear = content(lambda n: f"{letters(n)}{n}x.example")
    assert "'title' may be its text or an identifier" in cli("init", write("t.csv", unclear), status=1).err
    assert paths_of(inferred(cli, "t.csv", unclear, "--keep", "title")[0]) == ["channel", "title"]
    assert paths_of(inferred(cli, "t.csv", unclear, "--leave-out", "title")[0]) == ["channel"]


def test_markup_is_seen(cli):
    events = [t | {"page": f"<p>{t['text']}</p>" if n % 10 == 0 else t["text"]} for n, t in enumerate(tickets(100))]
    fields = inferred(cli, "t.jsonl", events)[0]["model"]["fields"]
    assert (fields["page"].get("markup"), fields["text"].get("markup")) == ("html", None)


def test_a_file_that_is_sorted_by_label_is_sampled_past_its_first_class(cli, monkeypatch):
    monkeypatch.setattr("stream_nb.files.inference.config.SAMPLE_EVENTS", 100)
    assert "100 events of 2 classes" in cli("init", write("t.csv", table("text,label", mail(500)))).out


def test_numbers_that_are_written_oddly_are_named_and_not_left_out(cli):
    rows = [f"{f'({n / 8})' if n % 9 == 8 else n * 37 % 101 / 8},{'ab'[n % 2]}\n" for n in range(90)]
    config = cli("init", write("sums.csv", "balance,label\n" + "".join(rows))).out
    printed = cli("train", write("c.toml", config), "sums.csv", "--out", "m.snb", status=1)
    assert "line 10: column 'balance': '(1.0)' is not a plain number" in printed.err
