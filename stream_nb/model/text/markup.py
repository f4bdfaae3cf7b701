"""HTML as the text that a reader sees, followed by the hosts that its links lead to.

libxml2 splits HTML as the standard says since its version 2.14. No tree is built, so the time is linear.
"""

import re
import threading
from typing import Any

from lxml import etree

from stream_nb.errors import InvalidEvent, InvalidSetting

MAX_DEPTH = 1000
# These part the words on either side. Any other tag does not, as in a browser.
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "body", "br", "button", "caption", "center", "dd", "details"),
    *("div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6"),
    *("header", "hr", "html", "img", "input", "legend", "li", "main", "nav", "ol", "option", "p", "pre", "section"),
    *("select", "summary", "table", "tbody", "td", "textarea", "tfoot", "th", "thead", "tr", "ul"),
}  # fmt: skip
_UNSEEN = {"script", "style", "title", "template", "noembed", "noframes", "iframe"}
_INLINE = {"a", "b", "big", "em", "font", "head", "i", "meta", "s", "small", "span", "strong", "sub", "sup", "u"}
# Any other text is left alone, so that an address in angle brackets is not taken for a tag.
_TAGS = "|".join(sorted(_BLOCKS | _UNSEEN | _INLINE))
_TAG = re.compile(rf"</?(?:{_TAGS})(?:/?>|\s)|<!--|<!doctype", re.I | re.A)
_ENTITY = re.compile(r"&(?:[a-z]{2,8}|#x?[0-9a-f]{1,7});", re.I | re.A)
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I | re.A)
_HOST = re.compile(r"\s*(?:https?:)?//([^/?#\\\s]*)", re.I | re.A)
_IDLE = threading.local()

if etree.LIBXML_VERSION < (2, 14):
    raise InvalidSetting(
        'markup = "html" needs lxml with libxml2 2.14 or later, as in its wheels: reinstall it from PyPI'
    )


def has_tags(text: str) -> bool:
    return _TAG.search(text) is not None


class _Reader:
    """Takes the parser's events."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._pieces: list[str] = []
        self._hosts: list[str] = []
        # How many elements are open, and how many were when one that hides its content began.
        self._depth, self._hidden_from = 0, MAX_DEPTH + 1

    def start(self, tag: str, attributes: Any) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise InvalidEvent(f"its HTML is nested deeper than {MAX_DEPTH} elements", "too_large")
        if self._depth > self._hidden_from:
            return
        if tag in _UNSEEN or (
            attributes and ("hidden" in attributes or _HIDING_STYLE.search(attributes.get("style", "")))
        ):
            self._hidden_from = self._depth
        elif tag in _BLOCKS:
            self._pieces.append("\n")
        elif tag in ("a", "area") and (link := _HOST.match(attributes.get("href", ""))):
            self._hosts.append(link[1].rpartition("@")[2])

    def end(self, tag: str) -> None:
        if self._depth == self._hidden_from:
            self._hidden_from = MAX_DEPTH + 1
        elif self._depth < self._hidden_from and tag in _BLOCKS:
            self._pieces.append("\n")
        self._depth -= 1

    def data(self, text: str) -> None:
        if self._depth < self._hidden_from:
            self._pieces.append(text)

    def close(self) -> str:
        text = "\n".join(["".join(self._pieces).strip(), *self._hosts])
        self._clear()
        return text


def visible_text(value: Any) -> Any:
    """A value that is no text, or has no markup, is returned as it is. Each text of a list is a page of its own."""
    if isinstance(value, list):
        return [part if isinstance(part, list) else visible_text(part) for part in value]
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    if not isinstance(text, str) or not (has_tags(text) or _ENTITY.search(text)):
        return value
    # Making a parser costs more than a short page does. One that has failed is not put back.
    parser = vars(_IDLE).pop("parser", None)
    if parser is None:
        parser = etree.HTMLParser(target=_Reader(), encoding="utf-8", no_network=True, huge_tree=True)
    visible = etree.fromstring(text.replace("\0", "").encode(errors="replace"), parser)
    _IDLE.parser = parser
    return visible
