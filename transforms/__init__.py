"""Beam transforms over memobeam's logic. `Memoize` is for any pipeline; the others make up memobeam's own."""

from memobeam.transforms.memoize import Memoize, Memoized

__all__ = ["Memoize", "Memoized"]
