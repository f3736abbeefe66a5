import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memobeam.steps.chunking import embed_parts, input_text

PIECES = ["\n", "\n\n", "\r\n", "\n## ", " ", " " * 50, ". ", "。", ",", "word", "語", "x" * 70, "😀"]


def chunks(text, limit=2000):
    return [part.payload for part in embed_parts({"content": text}, limit)]


def check_cover(text, limit):
    reached = 0
    for part in embed_parts({"content": text}, limit):
        assert part.payload == text[part.start : part.end]
        assert part.payload.strip() and len(part.payload) <= limit
        assert part.start >= reached and not text[reached : part.start].strip()
        reached = part.end
    assert not text[reached:].strip()


def paragraphs(count):
    rng = random.Random(1)
    return [" ".join(f"w{rng.randrange(5000)}" for _ in range(rng.randint(20, 90))) for _ in range(count)]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=120), st.integers(20, 300))
def test_chunks_cover_the_text_and_keep_to_the_limit(pieces, limit):
    check_cover("".join(pieces), limit)


@pytest.mark.parametrize("unit", ["a", "a ", "\n# a", "\n\na", "。", "a" + " " * 3000, "\n\t"])
def test_repetitive_text_is_not_shredded(unit):
    text = unit * (100_000 // len(unit))
    check_cover(text, 2000)
    assert len(chunks(text)) <= 100


def test_a_short_text_is_sent_as_it_is_and_a_blank_one_is_not_sent():
    assert chunks("  # Title\n\nBody \n", 20) == ["  # Title\n\nBody \n"]
    assert chunks("") == chunks(" \n") == []


def test_a_new_first_paragraph_changes_one_chunk():
    text = "\n\n".join(paragraphs(200))
    assert len(set(chunks("A new start.\n\n" + text)) - set(chunks(text))) == 1


def test_headings_are_cut_before_paragraphs():
    sections = [f"## Part {n}\n\n{'one two ' * 80}\n\n{'three ' * 100}\n\n" for n in range(4)]
    assert chunks("".join(sections)) == sections


def test_cuts_stay_where_they_were_because_moving_them_costs_users_money():
    assert [len(chunk) for chunk in chunks("\n\n".join(paragraphs(20)))] == [1612, 715, 1569, 1325, 361, 1188]


def test_several_inputs_are_joined_in_order():
    assert input_text({"title": "T", "gone": None, "tags": ["a"], "body": "B"}) == 'T\n\n["a"]\n\nB'
