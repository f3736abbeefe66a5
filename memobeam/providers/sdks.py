"""Imports a provider's SDK as quickly as it can be."""

import gc
from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def import_sdk(provider: str) -> ModuleType:
    # An SDK builds thousands of classes and frees none, so collections meanwhile are wasted.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return import_module(provider)
    finally:
        if was_enabled:
            gc.enable()
