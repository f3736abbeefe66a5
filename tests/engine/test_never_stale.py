import os

import pytest

from tests.support.workspace import CLASSIFY, EMBED, calls, counts

STEPS = """
STOP = {"the"}

def clean(content):
    return " ".join(word for word in content.split() if word not in STOP)

def shout(topic, title):
    return f"{title}: {topic['label'].upper()}"
"""


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"topic": {"prompt": "Pick one."}}, (3, 0)),
        ({"topic": {"model": "openai:gpt-6-luna"}}, (3, 0)),
        ({"topic": {"labels": ["billing", "other"]}}, (3, 0)),
        ({"topic": {"inputs": ["content", "id"]}}, (3, 0)),
        ({"vector": {"dimensions": 16}}, (0, 3)),
        ({"vector": {"version": 2}}, (0, 3)),
        ({"topic": {"concurrency": 2, "price": {"input": 1, "output": 2}}}, (0, 0)),
        ({"topic": None, "renamed": CLASSIFY}, (0, 0)),
        ({"twin": CLASSIFY}, (0, 0)),
    ],
)
def test_a_change_recomputes_that_step_and_no_other(space, provider, change, expected):
    space.fill(3)
    space.update()
    provider.take()
    space.configure(steps=change)
    assert space.update()["status"] == "ok"
    assert calls(provider) == expected
    assert space.rows() == space.fresh_rows()


def test_a_step_reads_another_and_follows_its_changes(space, provider):
    module = space.folder / "mine.py"
    module.write_text(STEPS)
    space.configure(
        steps={
            "clean": {"kind": "python", "function": "mine:clean"},
            "topic": {"inputs": ["clean"]},
            "shout": {"kind": "python", "function": "mine:shout", "inputs": ["topic", "title"]},
        }
    )
    space.put("a", "the billing page", title="A")
    space.put("b", "billing the page", title="B")
    space.put("c", "a legal page", title="C")
    space.update()
    assert calls(provider) == (2, 3)
    assert [row["steps"]["shout"] for row in space.rows().values()] == [
        "A: BILLING",
        "B: BILLING",
        "C: LEGAL",
    ]

    module.write_text("# A comment.\n" + STEPS)
    assert counts(space.update()) == {"unchanged": 3}

    module.write_text(STEPS.replace('{"the"}', '{"the", "a"}'))
    computed = {name: step["computed"] for name, step in space.update()["steps"].items()}
    assert computed == {"topic": 1, "vector": 0, "clean": 3, "shout": 0}
    assert space.rows() == space.fresh_rows()


def test_an_embed_step_may_read_other_inputs(space):
    space.configure(steps={"vector": {"inputs": ["title", "content"]}})
    space.put("a", "Body.", title="First")
    space.update()
    space.put("a", "Body.", title="Other")
    assert space.update()["steps"]["vector"]["computed"] == 1
    assert space.project.search("Other")[0]["text"].split() == ["Other", "Body."]


def test_an_edit_that_keeps_size_and_time_is_seen(space):
    path = space.put("a", "On billing.")
    before = path.stat()
    for _ in range(2):
        space.update()
    space.put("a", "On a legal.")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert counts(space.update()) == {"updated": 1}
    assert space.rows()["a"]["steps"]["topic"] == {"label": "legal"}


def test_values_that_python_holds_equal_are_an_edit(space):
    space.put("a", "Text.", flag=1)
    space.update()
    space.put("a", "Text.", flag=True)
    assert counts(space.update()) == {"updated": 1}
    assert space.rows()["a"]["fields"]["flag"] is True


def test_a_dep_that_changes_during_a_run_stops_it(space):
    (space.folder / "words.txt").write_text("old")
    (space.folder / "mine.py").write_text(
        "from pathlib import Path\n"
        "def edit(content):\n"
        "    Path(__file__).with_name('words.txt').write_text('new')\n"
        "    return 1\n"
    )
    space.configure(steps={"edit": {"kind": "python", "function": "mine:edit", "deps": ["words.txt"]}})
    space.fill(1)
    report = space.update()
    assert ("words.txt" in report["reason"], report["steps"]["edit"]["computed"]) == (True, 0)
    assert space.update()["status"] == "ok"


def test_a_step_reads_vectors_that_another_step_shares(space):
    (space.folder / "mine.py").write_text(
        "def width(vector, title):\n    return len(vector['chunks'][0]['vector'])\n"
    )
    reader = {"kind": "python", "function": "mine:width", "inputs": ["vector", "title"]}
    space.configure(steps={"small": EMBED | {"chunk": 500}, "width": reader})
    for title in ("First", "Other"):
        space.put("a", "Text.", title=title)
        space.update()
        assert space.rows()["a"]["steps"]["width"] == 8
