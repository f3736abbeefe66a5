"""What local and cloud files share."""

from abc import abstractmethod
from collections.abc import Iterator

from memobeam.sources.base import Problem, Record, Source
from memobeam.sources.formats import Options
from memobeam.sources.records import RecordMaker, Row

CHANGED = "The file changed while it was being read. The next run reads it again."


class FileSource(Source):
    def __init__(self, options: Options) -> None:
        self._options = options
        self._maker = RecordMaker(options.settings)

    @abstractmethod
    def rows(self, unit: str) -> Iterator[Row | Problem]:
        """The file's rows as they are, before ids, content and fields are picked out."""

    def read(self, unit: str) -> Iterator[Record | Problem]:
        return self._maker.records(unit, self.rows(unit))
