"""Rows in PostgreSQL tables that memobeam makes and owns, with chunks in pgvector."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any
from uuid import UUID

from msgspec import json
from msgspec.structs import replace
from pgvector import Vector
from psycopg import errors

from memobeam.batching import batched
from memobeam.errors import Stop
from memobeam.keys import short_hash
from memobeam.targets.base import Hit, Layout, TargetRow
from memobeam.targets.export import chunks_of, export_row, floats, import_row, spaces_of
from memobeam.targets.matching import chunk_text
from memobeam.targets.postgres_base import (
    ROWS_PER_READ,
    Connection,
    PostgresBase,
    storable,
    storable_json,
    streamed,
)
from memobeam.targets.postgres_schema import Schema

SHORTLIST = 400

_UPSERT = """INSERT INTO {records}
    (id, source, content, content_hash, stale, fields,
        memobeam$steps, memobeam$key, memobeam$id, memobeam$exact)
    SELECT * FROM unnest(%b::text[], %b::text[], %b::text[], %b::text[], %b::boolean[], %b::text[]::jsonb[],
        %b::text[]::jsonb[], %b::uuid[], %b::bytea[], %b::bytea[])
    ON CONFLICT (memobeam$key) DO UPDATE SET source = excluded.source, content = excluded.content,
        content_hash = excluded.content_hash, stale = excluded.stale, fields = excluded.fields,
        memobeam$steps = excluded.memobeam$steps, memobeam$exact = excluded.memobeam$exact"""


class PostgresTarget(PostgresBase):
    """Text and jsonb cannot hold every value as it is, so rows are read back from memobeam$exact."""

    keeps_embeddings = True

    def __init__(self, url: str, table: str, layout: Layout) -> None:
        super().__init__(url, table)
        self._layout = layout
        self._schema = Schema(self.name, table)
        self._sql = self._schema.sql

    def epoch(self) -> str | None:
        with self._connected() as db:
            if not self._schema.is_whole(db):
                return None
            found = db.execute(self._sql("SELECT epoch FROM {epoch}")).fetchone()
            return found[0] if found else None

    def set_epoch(self, epoch: str) -> None:
        with self._connected() as db, db.transaction():
            self._schema.create(db, self._layout)
            db.execute(self._sql("DELETE FROM {epoch}; INSERT INTO {epoch} VALUES ({value})", value=epoch))

    def is_empty(self) -> bool:
        with self._connected() as db:
            has_table = "records" in self._schema.present(db)
            return not (has_table and db.execute(self._sql("SELECT 1 FROM {records} LIMIT 1")).fetchone())

    def prepare(self) -> None:
        with self._connected() as db:
            self._schema.create(db, self._layout)

    def clear(self) -> None:
        with self._connected() as db, db.transaction():
            try:
                with db.transaction():
                    self._schema.drop(db)
            except errors.DependentObjectsStillExist:
                self._schema.empty(db)

    def rows(self, ids: Collection[str] | None = None, *, vectors: bool = False) -> Iterator[TargetRow]:
        with self._connected() as db:
            if "records" not in self._schema.present(db):
                return
            if ids is not None:
                for some in batched(sorted(set(ids)), ROWS_PER_READ):
                    yield from self._read(db, some, vectors)
                return
            with streamed(db, self._sql("SELECT memobeam$id FROM {records} ORDER BY 1")) as every:
                for some in batched((id.decode() for (id,) in every), ROWS_PER_READ):
                    yield from self._read(db, some, vectors)

    def search(self, step: str, space: str, vector: bytes, k: int, where: Mapping[str, str]) -> list[Hit]:
        from memobeam.targets.vectors import exact_search, first_matches

        with self._connected() as db:
            if not {"records", "chunks"} <= self._schema.present(db):
                return []
            condition, kind, _ = self._schema.nearness(db, step, space, len(vector) // 4)
            parts = {"condition": condition, "query": Vector(floats(vector)).to_text(), "kind": kind}
            ids = first_matches(self, self._shortlist(db, parts) if kind else [], k, where)
            if len(ids) < k:
                every = """SELECT memobeam$id FROM {records} JOIN (
                        SELECT record, min(vector <=> {query}) AS distance
                        FROM {chunks} WHERE {condition} GROUP BY record
                    ) best ON record = memobeam$key ORDER BY best.distance, 1"""
                with streamed(db, self._sql(every, **parts)) as ranked:
                    ids = first_matches(self, (id.decode() for (id,) in ranked), k, where)
        return exact_search(self.rows(ids, vectors=True), step, space, vector, k, where)

    def _shortlist(self, db: Connection, parts: dict[str, Any]) -> list[str]:
        query = """SELECT memobeam$id FROM {records} JOIN (
                SELECT record, vector::{kind} <=> {query} AS distance
                FROM {chunks} WHERE {condition} ORDER BY 2 LIMIT {most}
            ) near ON record = memobeam$key ORDER BY near.distance, 1"""
        with db.transaction():
            db.execute(f"SET LOCAL hnsw.ef_search = {SHORTLIST}")
            return [id.decode() for (id,) in db.execute(self._sql(query, most=SHORTLIST, **parts))]

    def _before_write(self, db: Connection, rows: Sequence[TargetRow]) -> None:
        if not self._schema.is_whole(db):
            raise Stop(f"The target {self.name} has lost a table. Rerun to rebuild it at no cost.")
        spaces = {(step, space, len(c.vector) // 4) for row in rows for step, space, _, c in chunks_of(row)}
        for space in spaces:
            self._schema.index_space(db, *space)

    def _apply(self, db: Connection, rows: list[TargetRow], deletes: list[str]) -> None:
        self._remove(db, "{records} WHERE memobeam$key", deletes)
        if not rows:
            return
        kept = {row.id: row for row in self._read(db, [row.id for row in rows if row.same_embeddings], False)}
        if any(row.same_embeddings and row.id not in kept for row in rows):
            raise Stop(f"The target {self.name} has lost rows. Run `memobeam update --reset` to rebuild it.")
        records = (_record(row, kept.get(row.id, row)) for row in rows)
        db.execute(self._sql(_UPSERT), [list(column) for column in zip(*records, strict=True)])
        self._remove(db, "{children} WHERE record", [row.id for row in rows])
        self._remove(db, "{chunks} WHERE record", [row.id for row in rows if not row.same_embeddings])
        with db.cursor().copy(
            self._sql("COPY {children} (record, id, step, position, value) FROM STDIN")
        ) as copy:
            for row in rows:
                for step, items in row.children.items():
                    for position, item in enumerate(items):
                        copy.write_row((_key(row.id), storable(row.id), step, position, storable_json(item)))
        columns = '(record, id, step, space, position, start, "end", text, vector)'
        with db.cursor().copy(self._sql(f"COPY {{chunks}} {columns} FROM STDIN (FORMAT BINARY)")) as copy:
            copy.set_types(["uuid", "text", "text", "text", "int4", "int4", "int4", "text", "bytea"])
            for row in rows:
                for step, space, position, chunk in chunks_of(row):
                    place = (_key(row.id), storable(row.id), step, space, position, chunk.start, chunk.end)
                    text = storable(chunk_text(row.content, chunk))
                    copy.write_row((*place, text, Vector(floats(chunk.vector)).to_binary()))

    def _remove(self, db: Connection, table_and_column: str, ids: list[str]) -> None:
        if ids:
            db.execute(self._sql(f"DELETE FROM {table_and_column} = ANY(%b)"), [list(map(_key, ids))])

    def _read(self, db: Connection, ids: list[str], vectors: bool) -> list[TargetRow]:
        # One statement, so that a row and its vectors come from one snapshot.
        chunks = """ARRAY(SELECT vector_send(c.vector) FROM {chunks} c WHERE c.record = memobeam$key
            ORDER BY c.step COLLATE "C", c.position)"""
        query = f"""SELECT content, memobeam$exact, {chunks if vectors else "NULL"} FROM {{records}}
            WHERE memobeam$key = ANY(%b::uuid[]) ORDER BY memobeam$id"""
        rows = []
        for content, exact, sent in db.execute(self._sql(query), [list(map(_key, ids))], binary=True):
            exported, spaces = json.decode(exact)
            rows.append(row := import_row({"content": content, **exported}, spaces))
            places = sorted(chunks_of(row), key=lambda place: (place[0], place[2])) if vectors else []
            if vectors and len(places) != len(sent):
                raise Stop(
                    f"The target {self.name} has lost chunks. Run `memobeam update --reset` to rebuild it."
                )
            for (*_, chunk), binary in zip(places, sent or [], strict=True):
                chunk.vector = Vector.from_binary(binary).to_numpy().tobytes()
        return rows


def _key(id: str) -> UUID:
    return UUID(short_hash(id))


def _record(row: TargetRow, embedded: TargetRow) -> tuple[Any, ...]:
    whole = replace(row, embeddings=embedded.embeddings)
    exact = export_row(whole, vectors=False)
    if "\0" not in row.content:
        del exact["content"]
    return (
        *map(storable, (row.id, row.source, row.content, row.content_hash)),
        row.stale,
        storable_json(row.fields),
        storable_json(row.values),
        _key(row.id),
        row.id.encode(),
        json.encode([exact, spaces_of(whole)]),
    )
