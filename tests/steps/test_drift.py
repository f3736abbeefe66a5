import pytest

from memobeam.steps.drift import distance, numbers_changed


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("a b c d e", "a  b\nc d e", 0),
        ("a b c d e", "a b c d x", 0.5),
        ("a b c", "c b a", 1),
        ("", "", 0),
        ("", "refund", 1),
        ("refund please", "refund please ", 0),
        ("refund please", "no refund", 1),
        ("我想申请退款", "我想申请退货", 0.4),
    ],
)
def test_distance(old, new, expected):
    assert distance(old, new) == distance(new, old) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("Pay 30 by May", "pay 30, by May.", False),
        ("pages 3-4", "pages 3 to 4", False),
        ("30 days", "60 days", True),
        ("1.5 mg", "15 mg", True),
        (".5 mg", "5 mg", True),
        ("at 5", "at -5", True),
        ("owes $5", "owes -$5", True),
        ("from 1 to 2", "from 2 to 1", True),
        ("add ½ cup", "add ¼ cup", True),
        ("free", "free for 2", True),
    ],
)
def test_numbers_changed(old, new, changed):
    assert numbers_changed(old, new) is changed
