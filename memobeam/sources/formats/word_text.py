"""The text of a Word document: its body, then its footnotes and endnotes, with tracked changes accepted."""

import zlib
from io import BytesIO
from typing import Any
from zipfile import BadZipFile, ZipFile

from lxml import etree

from memobeam.sources.limits import MAX_MARKUP, MB, Unreadable

_OFFICE_97 = b"\xd0\xcf\x11\xe0"
_DAMAGE = (BadZipFile, zlib.error, etree.LxmlError, LookupError, ValueError, RuntimeError, EOFError, OSError)
_NOTES = ("word/footnotes.xml", "word/endnotes.xml")
_MARKS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-", "tc": "\t", "tr": "\n", "tbl": "\n"}
# Properties, deleted and moved text, and the second copy of a text box that Word keeps for old readers.
_UNSEEN = {"pPr", "del", "moveFrom", "Fallback"}


def word_text(data: bytes) -> str:
    if data.startswith(_OFFICE_97):
        raise Unreadable("The document is encrypted, or an old .doc. Save it as .docx, with no password.")
    try:
        with ZipFile(BytesIO(data)) as archive:
            main = _parse(archive, "[Content_Types].xml", _MainPart())
            parts = [main, *(name for name in _NOTES if name in archive.namelist())]
            return "\n\n".join(filter(None, (_parse(archive, part, _Text()) for part in parts)))
    except _DAMAGE:
        raise Unreadable("The file is damaged, or is not a Word document. Save it again as .docx.") from None


def _parse(archive: ZipFile, part: str, target: Any) -> str:
    """Sends the parser's events to `target`, so that no tree is built."""
    # zipfile never unpacks more than the size that is declared here.
    if archive.getinfo(part).file_size > MAX_MARKUP:
        raise Unreadable(f"The document unpacks to over the limit of {MAX_MARKUP // MB} MB. Split it up.")
    parser = etree.XMLParser(target=target, resolve_entities=False)
    with archive.open(part) as xml:
        while chunk := xml.read(MB):
            parser.feed(chunk)
    return parser.close()


class _MainPart:
    name = "word/document.xml"

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if attributes.get("ContentType", "").endswith("wordprocessingml.document.main+xml"):
            self.name = attributes.get("PartName", self.name).lstrip("/")

    def close(self) -> str:
        return self.name


class _Text:
    def __init__(self) -> None:
        self._pieces = ["\n"]
        self._in_text = False
        self._unseen = 0
        self._cells = 0

    def start(self, tag: str, attributes: object) -> None:
        name = tag.rpartition("}")[2]
        self._in_text = name == "t" and not self._unseen
        self._unseen += name in _UNSEEN
        self._cells += name == "tc"

    def data(self, text: str) -> None:
        if self._in_text:
            self._pieces.append(text)

    def end(self, tag: str) -> None:
        name, pieces = tag.rpartition("}")[2], self._pieces
        self._in_text = False
        self._unseen -= name in _UNSEEN
        self._cells -= name == "tc"
        if self._unseen:
            return
        if name == "p" and not pieces[-1].endswith("\n"):
            pieces.append(" " if self._cells else "\n\n")
        elif name in _MARKS:
            if (name, pieces[-1]) in (("tc", " "), ("tr", "\t")):
                pieces.pop()
            pieces.append(_MARKS[name])

    def close(self) -> str:
        return "".join(self._pieces).strip()
