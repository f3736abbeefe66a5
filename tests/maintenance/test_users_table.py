"""A PostgreSQL table that the user owns, with rows and columns of their own."""

import pytest

from tests.support.servers import run_sql

COLUMNS = {"id": "slug", "content": "body", "topic": "label", "vector": "embedding", "day": "day"}


@pytest.fixture
def query(postgres_url):
    return lambda sql: run_sql(postgres_url, sql)


@pytest.fixture
def mapped(space, postgres_url, query):
    query("CREATE EXTENSION IF NOT EXISTS vector")
    query(
        """CREATE TABLE articles (slug text PRIMARY KEY, body text, label text, embedding vector(8),
        day timestamptz, note text, gone boolean DEFAULT false)"""
    )
    space.configure(
        target={"url": postgres_url, "table": "articles", "columns": COLUMNS, "on_delete": {"gone": True}}
    )
    for name in "abc":
        space.put(name, f"{name} on billing", day="2026-01-01")
    space.update()
    query("INSERT INTO articles (slug, body, label) VALUES ('theirs', 'mine', 'legal')")
    return space


def test_doctor_repairs_only_our_rows_and_columns(mapped, query):
    assert mapped.project.doctor()["status"] == "ok"
    query("UPDATE articles SET label = 'wrong', note = 'keep' WHERE slug = 'a'")
    query("DELETE FROM articles WHERE slug = 'b'")
    assert mapped.project.doctor()["checks"][-1]["detail"] == (
        "Missing rows rewritten: 1 ('b'). Drifted rows rewritten: 1 ('a')."
    )
    assert query("SELECT slug, label, note FROM articles WHERE NOT gone ORDER BY slug") == [
        ("a", "billing", "keep"),
        ("b", "billing", None),
        ("c", "billing", None),
        ("theirs", "legal", None),
    ]


def test_forget_empties_a_row_that_is_only_marked(mapped, query):
    assert mapped.project.forget("a")["status"] == "ok"
    assert query("SELECT body, label, embedding, day, gone FROM articles WHERE slug = 'a'") == [
        ("", None, None, None, True)
    ]


def test_rollback_names_a_row_that_the_table_refuses(mapped, query):
    for name in "ab":
        mapped.put(name, "on security")
    run = mapped.update()["run"]
    query("ALTER TABLE articles ADD CHECK (body != 'a on billing')")
    assert mapped.project.rollback(run)["left"] == [{"id": "a", "why": "refused"}]
    assert query("SELECT body FROM articles WHERE slug < 'c' ORDER BY slug") == [
        ("on security",),
        ("b on billing",),
    ]
