"""How much a source may hold. docs/sources.md states each of these."""

MB = 1024 * 1024
MAX_RECORD = 16 * MB
MAX_WHOLE_FILE = 256 * MB
MAX_MARKUP = 64 * MB
MAX_FRONT_MATTER = MB // 4
MAX_PDF_MEMORY = 1024 * MB
MAX_PDF_SECONDS = 120
MAX_DEPTH = 64
MAX_HTML_DEPTH = 2000
MAX_ID = 4096
MAX_PROBLEMS = 1000

TOO_LONG = f"The record is over the limit of {MAX_RECORD // MB} MB. Split it into smaller records."
TOO_DEEP = f"The record is nested more than {MAX_DEPTH} levels deep. Flatten it."


def too_big(limit: int) -> str:
    return f"The file is over the limit of {limit // MB} MB for its type. Split it up."


class Unreadable(Exception):
    """Ends the reading of a file or a record, and becomes a `Problem`."""

    def __init__(self, error: str, line: int | None = None, transient: bool = False) -> None:
        super().__init__(error)
        self.error = error
        self.line = line
        self.transient = transient
