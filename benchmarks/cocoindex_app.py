"""The peer's side of peers.py, run by its own Python: `cocoindex_app.py SOURCE DIMENSIONS file|id`.

It has the shape that cocoindex's guide teaches: a memoised component for each item, memoised model calls
inside it, and batched embeddings. It is then tuned with uvloop, the SDKs' aiohttp client and untyped replies,
lazy imports, rarer garbage collection, and os.scandir in place of the slower built-in walker.
"""

import asyncio
import base64
import gc
import json
import os
import sys
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cocoindex as coco
import uvloop
from cocoindex.connectors import sqlite

SOURCE, DIMENSIONS, COMPONENT_KEY = sys.argv[1], int(sys.argv[2]), sys.argv[3]
COMPONENTS_IN_FLIGHT = 1024
CALLS_IN_FLIGHT = asyncio.Semaphore(256)
EMBEDDING_BATCH = 256
BATCH_PAUSE_SECONDS = 0.1
LABEL_SCHEMA = {
    "type": "object",
    "properties": {"label": {"type": "string", "enum": ["billing", "legal", "security"]}},
    "required": ["label"],
    "additionalProperties": False,
}
DATABASE = coco.ContextKey[sqlite.ManagedConnection]("database")


@dataclass
class Row:
    id: str
    source: str
    content: str
    fields: str
    label: str
    vector: bytes


@coco.lifespan
async def lifespan(builder: coco.EnvironmentBuilder) -> AsyncIterator[None]:
    builder.settings.db_path = Path("state")
    with sqlite.managed_connection("index.db", load_vec=False) as connection:
        with connection.readonly() as database:
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        builder.provide(DATABASE, connection)
        yield


@cache
def anthropic_client() -> Any:
    import anthropic

    return anthropic.AsyncAnthropic(http_client=anthropic.DefaultAioHttpClient())


@cache
def openai_client() -> Any:
    import openai

    return openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient())


@coco.fn(memo=True)
async def classify(text: str) -> str:
    body = {
        "model": "claude-haiku-5-5",
        "max_tokens": 64,
        "system": "Classify the item by its main topic.",
        "thinking": {"type": "disabled"},
        "output_config": {"format": {"type": "json_schema", "schema": LABEL_SCHEMA}},
        "messages": [{"role": "user", "content": text}],
    }
    async with CALLS_IN_FLIGHT:
        reply = await anthropic_client().post("/v1/messages", body=body, cast_to=object)
    return json.loads(reply["content"][0]["text"])["label"]


@coco.fn.as_async(batching=True, max_batch_size=EMBEDDING_BATCH)
async def embed_batch(texts: list[str]) -> list[bytes]:
    body = {
        "model": "text-embedding-3-small",
        "input": texts,
        "dimensions": DIMENSIONS,
        "encoding_format": "base64",
    }
    reply = await openai_client().post("/embeddings", body=body, cast_to=object)
    if len(texts) < EMBEDDING_BATCH:
        # The batcher sends as soon as it is idle, so against an instant server batches hold about 3 texts.
        await asyncio.sleep(BATCH_PAUSE_SECONDS)
    return [base64.b64decode(item["embedding"]) for item in reply["data"]]


@coco.fn(memo=True)
async def embed(text: str) -> bytes:
    return await embed_batch(text)


async def declare_row(source: str, data: bytes, table: sqlite.TableTarget[Row]) -> None:
    fields = json.loads(data)
    record_id, content = fields.pop("id"), fields.pop("content")
    # Quicker in this order than together, since the embeddings then come in fuller batches.
    vector = await embed(content)
    label = await classify(content)
    table.declare_row(row=Row(record_id, source, content, json.dumps(fields), label, vector))


@coco.fn(memo=True)
async def process_file(stamp: tuple[str, int, int], table: sqlite.TableTarget[Row]) -> None:
    await declare_row(stamp[0], Path(SOURCE, stamp[0]).read_bytes(), table)


@coco.fn(memo=True)
async def process_record(item: tuple[str, bytes], table: sqlite.TableTarget[Row]) -> None:
    await declare_row(*item, table)


def walk(folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in os.scandir(folder):
        if entry.is_dir():
            yield from walk(entry.path)
        else:
            yield entry.path[len(SOURCE) + 1 :], entry


def stamps_by_file() -> Iterator[tuple[str, tuple[str, int, int]]]:
    for name, entry in walk(SOURCE):
        status = entry.stat()
        yield name, (name, status.st_size, status.st_mtime_ns)


def records_by_id() -> Iterator[tuple[str, tuple[str, bytes]]]:
    """Reads every file in every run. In return, a record keeps its results when its file is renamed."""
    for name, entry in walk(SOURCE):
        with open(entry, "rb") as file:
            for line in file:
                yield json.loads(line)["id"], (name, line)


@coco.fn
async def index() -> None:
    schema = await sqlite.TableSchema.from_class(Row, primary_key=["id"])
    table = await sqlite.mount_table_target(DATABASE, "records", schema)
    if COMPONENT_KEY == "file":
        await coco.mount_each(process_file, stamps_by_file(), table)
    else:
        await coco.mount_each(process_record, records_by_id(), table)


async def main() -> None:
    app = coco.App(coco.AppConfig(name="peer", max_inflight_components=COMPONENTS_IN_FLIGHT), index)
    async with coco.runtime():
        await app.update()
    for client in (anthropic_client, openai_client):
        if client.cache_info().currsize:
            await client().close()


if __name__ == "__main__":
    gc.set_threshold(50_000, 20, 100)
    uvloop.run(main())
