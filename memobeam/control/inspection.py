"""The part of `Project` that only reads: what ran, what it cost, and why a row says what it does."""

from memobeam.handle import Handle


class Inspection(Handle):
    pass
