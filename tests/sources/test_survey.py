import pytest

from memobeam.errors import ConfigError
from memobeam.sources.survey import Survey, survey
from tests.sources.reading import write


@pytest.mark.parametrize(
    ("table", "found"),
    [
        ("ID,Content\n1,a\n2,b\n", (None, [], None, [])),
        ("text,category\nWhere is my card?,card_arrival\n", ("text", ["text", "category"], None, [])),
        (
            "Export\nTicket ID;Notes;At\n1;It broke;2024-01-02T03:04Z\n2;Fine;\n",
            ("notes", ["notes"], "ticket_id", ["ticket_id"]),
        ),
        ("question,answer\nWhy is it so?,It is just so because\n", (None, ["answer", "question"], None, [])),
        ("content,user_id,slug\na,1,x\nb,2,y\n", (None, [], None, ["user_id", "slug"])),
        ("content,uuid\na,1\nb,2\n", (None, [], "uuid", ["uuid"])),
        ("content,uuid\na,1\nb,1\n", (None, [], None, [])),
    ],
)
def test_fields_are_filled_in_only_when_clear(tmp_path, table, found):
    write(tmp_path, {"d/a.csv": table, "d/b.md": "x", "d/c.png": "x"})
    assert survey("d", tmp_path) == Survey(2, 1, *found)


def test_a_missing_path_is_a_config_error(tmp_path):
    with pytest.raises(ConfigError, match="gone"):
        survey("gone", tmp_path)
