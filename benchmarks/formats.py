"""Writes the same records in each source format."""

import csv
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.sources import samples

Record = dict[str, str]


def _json_array(folder: Path, records: list[Record]) -> None:
    (folder / "all.json").write_text(json.dumps(records))


def _json_lines(folder: Path, records: list[Record]) -> None:
    (folder / "all.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def _table(name: str, delimiter: str, folder: Path, records: list[Record]) -> None:
    with (folder / name).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(records)


def _parquet(folder: Path, records: list[Record]) -> None:
    columns = {name: [record[name] for record in records] for name in records[0]}
    (folder / "all.parquet").write_bytes(samples.parquet(columns))


def _files(suffix: str, render: Callable[[Record], str | bytes], folder: Path, records: list[Record]) -> None:
    for record in records:
        data = render(record)
        (folder / (record["id"] + suffix)).write_bytes(data.encode() if isinstance(data, str) else data)


def _markdown(record: Record) -> str:
    return "---\ntitle: {title}\nowner: {owner}\n---\n{content}".format_map(record)


def _html(record: Record) -> str:
    body = "".join(f"<p>{paragraph}</p>" for paragraph in record["content"].split("\n\n"))
    return f"<html><head><title>{record['title']}</title></head><body>{body}</body></html>"


def _pdf(record: Record) -> bytes:
    return samples.pdf(*record["content"].split("\n\n"))


def _docx(record: Record) -> bytes:
    return samples.docx("".join(map(samples.paragraph, record["content"].split("\n\n"))))


WRITERS: dict[str, Callable[[Path, list[Record]], None]] = {
    ".json files": partial(_files, ".json", json.dumps),
    "one .json array": _json_array,
    "one .jsonl": _json_lines,
    "one .csv": partial(_table, "all.csv", ","),
    "one .tsv": partial(_table, "all.tsv", "\t"),
    "one .parquet": _parquet,
    ".md files": partial(_files, ".md", _markdown),
    ".txt files": partial(_files, ".txt", lambda record: record["content"]),
    ".html files": partial(_files, ".html", _html),
    ".pdf files": partial(_files, ".pdf", _pdf),
    ".docx files": partial(_files, ".docx", _docx),
}
