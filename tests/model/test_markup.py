"""What a model counts of HTML. Stored models depend on it, so a new parser must give these very words."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_nb import InvalidEvent, Multinomial, NaiveBayes, ngrams
from stream_nb.model.text.markup import MAX_DEPTH, visible_text
from tests.rig import tickets

PAGE = """<!DOCTYPE html><html><head><title>Offer</title><style>td {{ color: red }}</style></head>
<body bgcolor="#ffffff"><table width="600" border="0">
<tr><td><font face="Arial">{}</font></td></tr></table></body></html>"""


@pytest.mark.parametrize(
    ("html", "words"),
    [
        (PAGE.format("See you at noon"), "see you at noon"),
        ("<p>one</p><p>two<br>three</p><td>four</td>five", "one two three four five"),
        ("<p>f<b>r</b>e<!-- x -->e<span></span> c<wbr>a<zz>sh</p>", "free cash"),
        ("caf&eacute; &lt;b&gt; &#70;REE&nbsp;now &amp;amp;", "café < b > free now & amp ;"),
        ('<a href="HTTPS://bank.example@evil.example:8/x?y">sign in</a>', "sign in evil . example : 8"),
        ("<div>shown<div style='DISPLAY: none'>un<p>seen</p></div> too<i hidden>no</i></div>", "shown too"),
        ("<script>if (a < b) { x('<p>') }</script>after", "after"),
        ("<html><body>in</body></html> after the end", "in after the end"),
        ('<meta charset="koi8-r"><p>é\0t<b', "ét"),
        ("<div title='a > b'>never closed", "never closed"),
        ("Ann <ann@example.com> says 1 < 2 & so on", "ann < ann @ example . com > says 1 < 2 & so on"),
        ("<!-- only a comment -->", ""),
        (b"<p>bad \xff byte</p>", "bad \ufffd byte"),
    ],
)
def test_what_a_reader_sees_and_where_links_lead(html, words):
    assert ngrams(visible_text(html)) == ngrams(words)


def test_a_note_scores_the_same_inside_a_table():
    plain = [t | {"label": "ham"} for t in tickets(200) if t["label"] != "billing"]
    marked_up = [{"text": PAGE.format(t["text"]), "label": "spam"} for t in tickets(200) if t["label"] == "billing"]
    note, answers = "my password has expired", {}
    for markup in (None, "html"):
        model = NaiveBayes({"text": Multinomial(markup=markup)})
        model.learn_many(plain + marked_up, [event["label"] for event in plain + marked_up])
        answers[markup] = model.predict_proba_many([note, PAGE.format(note)]).round(12).tolist()
    assert answers[None][1][1] > 0.9
    assert answers["html"][0] == answers["html"][1]
    assert answers["html"][1][0] > 0.9


def test_html_nested_past_the_limit_is_refused_and_nothing_else_is_lost():
    model = NaiveBayes({"text": Multinomial(markup="html", n=1)})
    model.learn_one({"text": "<div>" * (MAX_DEPTH - 2) + "deep"}, "a")
    with pytest.raises(InvalidEvent, match="nested deeper than 1000") as refused:
        model.learn_one({"text": "<div>" * 190_000}, "a")
    assert (refused.value.reason, model.counts()) == ("too_large", {"deep": {"a": 1}})


def test_no_page_changes_how_the_next_is_read():
    pieces = [
        "<script>",
        "<!--",
        "<div hidden>",
        "<plaintext>",
        "<textarea>",
        "<p>a",
        "</p>",
        "</html>",
        "<body>",
        "&am",
    ]
    pieces += ['<meta charset="utf-16">', '<a href="//x.org', '">é', "<!doctype html>", "<svg><![CDATA[", "<b>" * 1001]
    generator = random.Random(0)
    pages = ["".join(generator.choices(pieces, k=4)) + "<br>é" * (n % 2) for n in range(500)]

    def read(page):
        try:
            return visible_text(page)
        except InvalidEvent as fault:
            return fault.reason

    def read_by_a_new_parser(page):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(read, page).result()

    assert list(map(read, pages)) == list(map(read_by_a_new_parser, pages))
