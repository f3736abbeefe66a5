from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batched(items: Iterable[T], count: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, count)):
        yield batch


def batched_by_size(
    items: Iterable[T], count: float, size: float, size_of: Callable[[T], int]
) -> Iterator[list[T]]:
    """A batch ends as soon as it reaches either limit."""
    batch: list[T] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size_of(item)
        if len(batch) >= count or total >= size:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
