"""Extracts the text of PDFs for pdf_text.py, in a process whose memory and time are capped.

Run as a script. Each request is a line with a size, then that many bytes. Each reply is a line of JSON.
"""

import json
import resource
import signal
import sys
from contextlib import suppress

import pypdfium2 as pdfium


def extract(data: bytes, longest: int) -> dict[str, str]:
    pages, size = [], 0
    try:
        with pdfium.PdfDocument(data) as document:
            for page in document:
                pages.append(page.get_textpage().get_text_range().strip())
                page.close()
                if (size := size + len(pages[-1])) > longest:
                    return {"fault": "long"}
    except pdfium.PdfiumError as error:
        locked = error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
        return {"fault": "encrypted" if locked else "damaged"}
    # PDFium joins a word that is hyphenated at a line's end, and marks the place.
    return {"text": "\n\n".join(filter(None, pages)).replace("\ufffe", "-")} if size else {"fault": "blank"}


def serve(longest: int, memory: int, seconds: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # macOS takes no cap on memory.
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    # pypdfium2 recurses once for each control character at either end of a page.
    sys.setrecursionlimit(longest)
    while size := sys.stdin.buffer.readline():
        data = sys.stdin.buffer.read(int(size))
        signal.alarm(seconds)
        print(json.dumps(extract(data, longest)), flush=True)
        signal.alarm(0)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
