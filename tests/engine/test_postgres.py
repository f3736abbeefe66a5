"""A user's own tables as both source and target."""

import psycopg
import pytest

from tests.support.workspace import calls, counts


@pytest.fixture
def db(space, postgres_url):
    columns = {"id": "slug", "content": "body", "topic": "label"}
    space.configure(
        steps={"vector": None},
        source={"path": None, "url": postgres_url, "table": "drafts"},
        target={"url": postgres_url, "table": "articles", "on_delete": "delete", "columns": columns},
    )
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("""
            CREATE TABLE drafts AS SELECT n id, 'Text ' || n content, 'Title' title
                FROM generate_series(1, 30) n;
            CREATE TABLE articles (
                slug text PRIMARY KEY, body text CHECK (body != 'Text 7'), label text, title text);
            CREATE TABLE links (slug text REFERENCES articles)""")
        yield connection


def test_a_row_that_breaks_a_constraint_is_one_dead_letter(space, db, provider):
    assert counts(space.update()) == {"added": 29, "failed": 1}
    assert [(letter["id"], letter["step"]) for letter in space.project.failures()] == [("7", "target")]
    db.execute("ALTER TABLE articles DROP CONSTRAINT articles_body_check")
    assert (counts(space.project.retry()), calls(provider)) == ({"added": 1, "unchanged": 29}, (30, 0))


def test_a_table_that_refuses_every_row_stops_the_run(space, db, provider):
    db.execute("ALTER TABLE articles ALTER title SET NOT NULL")
    assert ("refuses every row" in space.update()["reason"], space.project.failures()) == (True, [])
    space.configure(target={"columns": {"title": "title"}})
    assert (counts(space.update()), calls(provider)) == ({"added": 29, "failed": 1}, (30, 0))


def test_refused_rows_are_tried_again_on_a_new_mapping(space, db):
    space.update()
    space.configure(target={"columns": {"content": "title"}})
    assert counts(space.update()) == {"added": 1, "unchanged": 29}


def test_a_removal_that_the_table_refuses_is_reported(space, db):
    space.update()
    db.execute("INSERT INTO links VALUES ('1'); DELETE FROM drafts WHERE id IN (1, 7)")
    assert counts(space.update()) == {"failed": 1, "unchanged": 28}
    assert "refused to remove '1'" in space.project.drop()["reason"]
