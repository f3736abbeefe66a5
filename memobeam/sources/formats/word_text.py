"""The text of a Word document: its body, then its footnotes and endnotes, with tracked changes accepted."""

import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile

from lxml import etree

from memobeam.sources.limits import MAX_MARKUP, MB, Unreadable

_OFFICE_97 = b"\xd0\xcf\x11\xe0"
_DAMAGE = (BadZipFile, zlib.error, etree.LxmlError, LookupError, ValueError, RuntimeError, EOFError, OSError)
_NOTES = ("word/footnotes.xml", "word/endnotes.xml")
_MARKS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Properties, deleted and moved text, and the second copy of a text box that Word keeps for old readers.
_UNSEEN = {"pPr", "del", "moveFrom", "Fallback"}
_TAGS = [f"{{*}}{name}" for name in ("t", "p", "tc", "tr", "tbl", *_MARKS, *_UNSEEN)]


def word_text(stream: BinaryIO) -> str:
    if stream.read(4) == _OFFICE_97:
        raise Unreadable("The document is encrypted, or an old .doc. Save it as .docx, with no password.")
    try:
        with ZipFile(stream) as archive:
            parts = [_main_part(archive), *(name for name in _NOTES if name in archive.namelist())]
            return "\n\n".join(filter(None, (_text(archive, part) for part in parts)))
    except _DAMAGE:
        raise Unreadable("The file is damaged, or is not a Word document. Save it again as .docx.") from None


def _events(archive: ZipFile, part: str, tags: list[str]) -> Iterator[tuple[str, Any]]:
    # zipfile never unpacks more than the size that is declared here.
    if archive.getinfo(part).file_size > MAX_MARKUP:
        raise Unreadable(f"The document unpacks to over the limit of {MAX_MARKUP // MB} MB. Split it up.")
    with archive.open(part) as xml:
        yield from etree.iterparse(xml, ("start", "end"), tag=tags, resolve_entities=False)


def _main_part(archive: ZipFile) -> str:
    for _, override in _events(archive, "[Content_Types].xml", ["{*}Override"]):
        if override.get("ContentType", "").endswith("wordprocessingml.document.main+xml"):
            return override.get("PartName", "").lstrip("/")
    return "word/document.xml"


def _text(archive: ZipFile, part: str) -> str:
    pieces: list[str] = []
    unseen = cells = 0
    for event, element in _events(archive, part, _TAGS):
        name, step = element.tag.rpartition("}")[2], 1 if event == "start" else -1
        unseen += step * (name in _UNSEEN)
        cells += step * (name == "tc")
        if event == "start" or unseen:
            continue
        if name == "t" or name in _MARKS:
            pieces.append(_MARKS.get(name) or element.text or "")
        elif name == "p" and pieces and not pieces[-1].endswith("\n"):
            pieces.append(" " if cells else "\n\n")
        elif name in ("tc", "tr"):
            if pieces and pieces[-1] == (" " if name == "tc" else "\t"):
                pieces.pop()
            pieces.append("\t" if name == "tc" else "\n")
        elif name == "tbl":
            pieces.append("\n")
        element.clear()
    return "".join(pieces).strip()
