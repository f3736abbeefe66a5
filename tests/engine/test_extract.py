import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import memobeam

EXAMPLE = Path(__file__).parents[2] / "examples/qa"


def test_the_example_makes_child_rows_that_go_with_their_parent(provider, tmp_path):
    folder = shutil.copytree(
        EXAMPLE, tmp_path / "qa", ignore=shutil.ignore_patterns(".memobeam", "index.db*")
    )
    project = memobeam.load(folder / "memobeam.toml")

    def parents():
        with closing(sqlite3.connect(folder / "index.db")) as db:
            return {parent for (parent,) in db.execute("SELECT id FROM records_children")}

    pages = {path.name: path for path in folder.rglob("*.md")}
    assert project.update()["records"]["added"] == len(pages) == provider.take().chat_calls
    assert parents() == pages.keys()
    pages.popitem()[1].unlink()
    project.update()
    assert (parents(), provider.take().requests) == (pages.keys(), 0)
