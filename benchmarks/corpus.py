"""Seeded records that read like prose. Each is made from its number, so none has to be kept in memory."""

from functools import cache
from itertools import accumulate
from random import Random

LABELS = ["billing", "legal", "security"]
COMMON_WORDS = """
the of and to a in is that for it with as on be by this are or from at not your can you will an have if when
which all each more new has use one any after before account team request page change order customer service
report data user plan access time support update review setting file message payment policy
"""
ONSETS = ["b", "c", "d", "f", "g", "h", "l", "m", "n", "p", "r", "s", "t", "v", "w", "ch", "pr", "st", "tr"]
ENDINGS = ["", "", "s", "n", "r", "t", "ed", "ing", "ly", "ment", "tion"]


@cache
def _sentences() -> list[str]:
    """Word frequencies follow Zipf's law, so the text compresses about as English does."""
    random = Random(0)
    words = COMMON_WORDS.split() + [_word(random) for _ in range(8000)]
    words = [word for word in words if not any(label in word for label in LABELS)]
    weights = list(accumulate(1 / rank for rank in range(2, len(words) + 2)))
    return [
        " ".join(random.choices(words, cum_weights=weights, k=random.randint(6, 22))).capitalize() + "."
        for _ in range(20_000)
    ]


def _word(random: Random) -> str:
    syllables = (random.choice(ONSETS) + random.choice("aeiou") for _ in range(random.randint(1, 3)))
    return "".join(syllables) + random.choice(ENDINGS)


def label(number: int) -> str:
    """The loopback model answers with the label that a text names."""
    return LABELS[number % len(LABELS)]


def text(number: int, length: int = 1400) -> str:
    sentences = Random(number).choices(_sentences(), k=length // 40 + 1)
    paragraphs = (" ".join(sentences[start : start + 5]) for start in range(0, len(sentences), 5))
    body = "\n\n".join([f"Note {number}, about {label(number)}.", *paragraphs])
    return body[:length].rpartition(" ")[0].rstrip(".") + "."


def record(number: int, length: int = 1400) -> dict[str, str]:
    """About 1.5 KB as JSON, at the default length."""
    return {
        "id": f"item-{number}",
        "title": f"Note {number}",
        "owner": f"user{number % 97}@example.com",
        "content": text(number, length),
    }


def number_of(record_id: str) -> int:
    return int(record_id.rpartition("-")[2])
