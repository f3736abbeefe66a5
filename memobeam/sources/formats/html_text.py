"""The text that a reader of a web page sees, with its paragraphs kept."""

import codecs
import re

from lxml import etree

from memobeam.sources.limits import MAX_HTML_DEPTH, Unreadable

_COMMENT = re.compile(rb"<!--.*?-->", re.DOTALL)
_CHARSET = re.compile(rb"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?\s*([\w-]+)""", re.I)
# What browsers take these labels to mean.
_MEANT = {"iso8859-1": "cp1252", "ascii": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932"}
_SPACES = re.compile("  +")
_UNSEEN = {"script", "style", "template", "noscript", "svg", "iframe", "title", "xml"}
_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "table", "hr", "dl", "figure"}
_LINES = {
    *("address", "article", "aside", "button", "caption", "center", "dd", "details", "div", "dt"),
    *("fieldset", "figcaption", "footer", "form", "header", "legend", "li", "main", "nav", "ol"),
    *("option", "section", "summary", "textarea", "tr", "ul", "br"),
}
_GAP_TEXTS = ("", " ", "\t", "\n", "\n\n")
_NO_GAP, _SPACE, _TAB, _LINE, _PARAGRAPH = range(len(_GAP_TEXTS))
_GAPS = {"td": _TAB, "th": _TAB} | dict.fromkeys(_LINES, _LINE) | dict.fromkeys(_PARAGRAPHS, _PARAGRAPH)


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
    """Takes the parser's events, so that no tree is built. Of the gaps between two texts, the widest wins."""

    def __init__(self) -> None:
        self._title: list[str] = []
        self._text: list[str] = []
        self._gap = _NO_GAP
        self._depth = 0
        self._preformatted = 0
        self._unseen: list[str] = []

    def start(self, tag: str, attributes: object) -> None:
        self._depth += 1
        if self._depth > MAX_HTML_DEPTH:
            raise Unreadable(f"The page is nested more than {MAX_HTML_DEPTH:,} levels deep. Close its tags.")
        if tag in _UNSEEN:
            self._unseen.append(tag)
        elif tag in _GAPS:
            self._preformatted += tag == "pre"
            self._widen(_PARAGRAPH if tag == "br" and self._gap == _LINE else _GAPS[tag])

    def end(self, tag: str) -> None:
        self._depth -= 1
        if tag in _UNSEEN:
            self._unseen.pop()
        elif tag in _GAPS:
            self._preformatted -= tag == "pre"
            self._widen(_GAPS[tag])

    def data(self, text: str) -> None:
        if self._unseen:
            if self._unseen == ["title"]:
                self._title.append(text)
        elif self._preformatted:
            self._add(text.removeprefix("\n") if self._gap == _PARAGRAPH else text)
        elif text:
            # Many times quicker than one pattern for all four kinds of space.
            text = text.replace("\n", " ").replace("\t", " ").replace("\f", " ")
            if text[0] == " ":
                self._widen(_SPACE)
            words = text.strip(" ")
            self._add(_SPACES.sub(" ", words) if "  " in words else words)
            if text[-1] == " ":
                self._widen(_SPACE)

    def close(self) -> str:
        return " ".join("".join(self._title).split()) + "\n" + "".join(self._text).strip()

    def _widen(self, gap: int) -> None:
        if gap > self._gap and not self._unseen:
            self._gap = gap

    def _add(self, text: str) -> None:
        if text:
            self._text += (_GAP_TEXTS[self._gap], text)
            self._gap = _NO_GAP
