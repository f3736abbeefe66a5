"""What a stored version of a record says, read without building any step."""

from collections.abc import Mapping
from typing import Any

from memobeam.commit.render import render
from memobeam.keys import canonical_json
from memobeam.ledger.book import Book
from memobeam.ledger.model import Row, Version
from memobeam.targets.base import TargetRow
from memobeam.targets.matching import matches


def labels_of(book: Book, version: Version) -> dict[str, Any]:
    steps = book.recipe(version.recipe).steps
    return {
        name: result.label and result.label.get("label")
        for name, result in version.results.items()
        if name in steps and steps[name].kind == "classify"
    }


def version_matches(book: Book, record_id: str, version: Version, where: Mapping[str, str]) -> bool:
    outline = TargetRow(record_id, version.source, "", "", version.fields, labels_of(book, version), {})
    return matches(outline, where)


def step_values(book: Book, record_id: str, version: Version) -> dict[str, Any]:
    """Of the steps that are not embed steps. Empty if the store has lost an answer."""
    rendered, _ = render(book, [Row(record_id, version)], {version.content_hash: ""}, [record_id])
    return rendered[0].values if rendered else {}


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        name: {"old": old.get(name), "new": new.get(name)}
        for name in {**old, **new}
        if canonical_json(old.get(name)) != canonical_json(new.get(name))
    }


def outline_changes(book: Book, old: Version | None, new: Version | None) -> dict[str, dict[str, Any]]:
    """The fields, labels and source file that differ. Empty unless the record exists at both times."""
    if not (old and new and old.content_hash and new.content_hash):
        return {}
    return (
        differences({"source": old.source}, {"source": new.source})
        | differences(old.fields, new.fields)
        | differences(labels_of(book, old), labels_of(book, new))
    )
