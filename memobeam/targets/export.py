"""The exported row: the one JSON shape that users see, whatever the target."""

from array import array
from typing import Any

from memobeam.targets.base import Chunk, TargetRow


def export_row(row: TargetRow, vectors: bool) -> dict[str, Any]:
    steps = dict(row.values)
    for step, embedding in row.embeddings.items():
        steps[step] = embedding and {"chunks": [_export_chunk(chunk, vectors) for chunk in embedding.chunks]}
    exported: dict[str, Any] = {
        "id": row.id,
        "source": row.source,
        "content": row.content,
        "content_hash": row.content_hash,
        "fields": row.fields,
        "steps": steps,
    }
    if row.stale:
        exported["stale"] = True
    return exported


def _export_chunk(chunk: Chunk, vectors: bool) -> dict[str, Any]:
    exported: dict[str, Any] = {"start": chunk.start, "end": chunk.end}
    if chunk.text is not None:
        exported["text"] = chunk.text
    if vectors:
        exported["vector"] = floats(chunk.vector)
    return exported


def floats(vector: bytes) -> list[float]:
    return memoryview(vector).cast("f").tolist()


def vector_bytes(numbers: list[float]) -> bytes:
    return array("f", numbers).tobytes()
