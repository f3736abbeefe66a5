import pytest

from memobeam.compute.memo import Memo
from memobeam.keys import short_hash
from memobeam.steps.base import Answer
from memobeam.stores import open_store


@pytest.mark.parametrize("width", [256, 384, 512, 768, 1024, 1536, 3072])
def test_vectors_of_the_usual_widths_leave_little_of_a_page_empty(tmp_path, width):
    answers = {short_hash(str(number)): Answer(bytes(4 * width)) for number in range(2000)}
    with open_store("sqlite:store.db", tmp_path, vector_width=width) as store:
        store.compact()
        empty = (tmp_path / "store.db").stat().st_size
        Memo(store).save(answers)
    assert (tmp_path / "store.db").stat().st_size - empty < 1.2 * len(answers) * 4 * width
