"""The part of `Project` that undoes, erases, checks and copies."""

from memobeam.handle import Handle


class Maintenance(Handle):
    pass
