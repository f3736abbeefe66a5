from types import ModuleType
from typing import Any


def http_client(sdk: ModuleType) -> Any:
    return sdk.DefaultAioHttpClient()
