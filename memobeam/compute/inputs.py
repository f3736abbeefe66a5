"""What a step sees of a record."""

from collections.abc import Mapping, Sequence
from typing import Any

from memobeam.sources import field_name
from memobeam.work import Work


def gather(step: str, names: Sequence[str], work: Work) -> dict[str, Any]:
    """Each input is an earlier step's value; else the record's content, id or source; else a field."""
    if work.element is not None:
        return work.fields
    inputs = {}
    for name in names:
        if name in work.values and name != step:
            inputs[name] = work.values[name]
        elif name == "content":
            inputs[name] = work.content
        elif name in work.fields:
            inputs[name] = work.fields[name]
        else:
            inputs[name] = {"id": work.id, "source": work.position.source}.get(
                name, field_of(work.fields, name)
            )
    return inputs


def field_of(fields: Mapping[str, Any], name: str | None) -> Any:
    """A setting may spell a table's column as its header does."""
    return None if name is None else fields.get(name, fields.get(field_name(name)))


def is_empty(inputs: Mapping[str, Any]) -> bool:
    """Whether there is nothing to ask a model about."""
    blank = {
        name
        for name, value in inputs.items()
        if value is None or (isinstance(value, str) and not value.strip())
    }
    return len(blank) == len(inputs) or "content" in blank
