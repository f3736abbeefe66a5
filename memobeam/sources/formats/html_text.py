"""The text that a reader of a web page sees, with its paragraphs kept."""

import codecs
import re

from lxml import etree

from memobeam.sources.limits import MAX_HTML_DEPTH, Unreadable

_COMMENT = re.compile(rb"<!--.*?-->", re.DOTALL)
_CHARSET = re.compile(rb"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?\s*([\w-]+)""", re.I)
# What browsers take these labels to mean.
_MEANT = {"iso8859-1": "cp1252", "ascii": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932"}
_SPACES = re.compile(r"[ \t\n\f]+")
_UNSEEN = {"script", "style", "template", "noscript", "svg", "iframe", "title", "xml"}
_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "table", "hr", "dl", "figure"}
_LINES = {
    *("address", "article", "aside", "button", "caption", "center", "dd", "details", "div", "dt"),
    *("fieldset", "figcaption", "footer", "form", "header", "legend", "li", "main", "nav", "ol"),
    *("option", "section", "summary", "textarea", "tr", "ul", "br"),
}
_GAPS = {"td": "\t", "th": "\t"} | dict.fromkeys(_LINES, "\n") | dict.fromkeys(_PARAGRAPHS, "\n\n")
_WIDER = ["", " ", "\t", "\n", "\n\n"].index


def declared_encoding(data: bytes) -> str | None:
    label = _CHARSET.search(_COMMENT.sub(b"", data[:4096]))
    if not label:
        return None
    try:
        name = codecs.lookup(label[1].decode()).name
        "a".encode(name)
    except (LookupError, ValueError):
        return None
    # A label that was legible as ASCII cannot be right about UTF-16.
    return None if name.startswith("utf-") else _MEANT.get(name, name)


def title_and_text(page: bytes) -> str:
    """The title of a UTF-8 page on the first line, and its text below."""
    if not page.strip():
        return "\n"
    return etree.fromstring(page, etree.HTMLParser(target=_Collector(), encoding="utf-8", huge_tree=True))


class _Collector:
    """Takes the parser's events, so that no tree is built."""

    def __init__(self) -> None:
        self._title: list[str] = []
        self._text: list[str] = []
        self._gap = ""
        self._depth = 0
        self._preformatted = 0
        self._unseen: list[str] = []

    def start(self, tag: str, attributes: object) -> None:
        self._depth += 1
        if self._depth > MAX_HTML_DEPTH:
            raise Unreadable(f"The page is nested more than {MAX_HTML_DEPTH:,} levels deep. Close its tags.")
        if tag in _UNSEEN:
            self._unseen.append(tag)
        self._preformatted += tag == "pre"
        if tag == "br" and self._gap == "\n":
            self._widen("\n\n")
        self._widen(_GAPS.get(tag, ""))

    def end(self, tag: str) -> None:
        self._depth -= 1
        if tag in _UNSEEN:
            self._unseen.pop()
        self._preformatted -= tag == "pre"
        self._widen(_GAPS.get(tag, ""))

    def data(self, text: str) -> None:
        if self._unseen:
            if self._unseen == ["title"]:
                self._title.append(text)
        elif self._preformatted:
            self._add(text.removeprefix("\n") if self._gap == "\n\n" else text)
        else:
            text = _SPACES.sub(" ", text)
            if text.startswith(" "):
                self._widen(" ")
            self._add(text.strip(" "))
            if text.endswith(" "):
                self._widen(" ")

    def close(self) -> str:
        return " ".join("".join(self._title).split()) + "\n" + "".join(self._text).strip()

    def _widen(self, gap: str) -> None:
        if gap and not self._unseen:
            self._gap = max(self._gap, gap, key=_WIDER)

    def _add(self, text: str) -> None:
        if text:
            self._text += (self._gap, text)
            self._gap = ""
