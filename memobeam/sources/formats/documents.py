""".html, .pdf and .docx: one record each, whose text is extracted once for the same bytes."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import BinaryIO

from memobeam.sources.decoding import decode, read_whole
from memobeam.sources.formats import Options
from memobeam.sources.limits import MAX_MARKUP, MAX_RECORD, MAX_WHOLE_FILE, TOO_LONG, Unreadable
from memobeam.sources.records import Row
from memobeam.sources.values import clean


def read_html(stream: BinaryIO, options: Options) -> Iterator[Row]:
    from memobeam.sources.formats.html_text import declared_encoding, title_and_text

    data = read_whole(stream, MAX_MARKUP)
    page = clean(decode(data, options.settings.encoding or declared_encoding(data))).encode()
    title, _, text = _extract("html1", page, title_and_text, options).partition("\n")
    yield Row({"title": title} if title else {}, body=text)


def read_pdf(stream: BinaryIO, options: Options) -> Iterator[Row]:
    from memobeam.sources.formats.pdf_text import pdf_text

    yield Row({}, body=_extract("pdf1", read_whole(stream, MAX_WHOLE_FILE), pdf_text, options))


def read_docx(stream: BinaryIO, options: Options) -> Iterator[Row]:
    from memobeam.sources.formats.word_text import word_text

    yield Row({}, body=_extract("docx1", read_whole(stream, MAX_WHOLE_FILE), word_text, options))


def _extract(parser: str, data: bytes, text_of: Callable[[bytes], str], options: Options) -> str:
    """Raise the number in `parser` when its output changes, so that remembered text is extracted again."""

    def extract() -> str:
        text = text_of(data)
        if len(text) > MAX_RECORD:
            raise Unreadable(TOO_LONG)
        return clean(text)

    if options.remember is None:
        return extract()
    return options.remember(f"{parser}:{sha256(data).hexdigest()}", extract)
