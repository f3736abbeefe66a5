"""Words an exception from a user's code so that it is safe to store."""

import os
import re
import sys
import sysconfig
import traceback
from functools import cache
from pathlib import Path

SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|DSN", re.IGNORECASE)
URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s]+@")
SHORTEST_SECRET = 6
LONGEST_MESSAGE = 1000
INSTALL_FOLDERS = {"site-packages", "dist-packages"}


@cache
def is_library_file(filename: str) -> bool:
    """True for the standard library, installed packages and memobeam itself."""
    path = Path(filename)
    return (
        filename.startswith("<frozen ")
        or not INSTALL_FOLDERS.isdisjoint(path.parts)
        or path.is_relative_to(sysconfig.get_path("stdlib"))
        or path.is_relative_to(Path(__file__).parents[1])
    )


def environment_secrets() -> dict[str, str]:
    """Values of the environment variables that look like keys, each with its variable's name."""
    return {
        value: name
        for name, value in sorted(os.environ.items())
        if SECRET_NAME.search(name) and len(value) >= SHORTEST_SECRET
    }


def scrub(text: str) -> str:
    secrets = environment_secrets()
    for value in sorted(secrets, key=len, reverse=True):
        text = text.replace(value, f"${secrets[value]}")
    return URL_PASSWORD.sub(r"\1***@", text)


def is_network_fault(error: BaseException) -> bool:
    """A lost connection or a timeout, also when an HTTP library has wrapped it in an error of its own."""
    seen = set()
    link: BaseException | None = error
    while link and id(link) not in seen:
        if isinstance(link, ConnectionError | TimeoutError):
            return True
        if not is_library_file(getattr(sys.modules.get(type(link).__module__), "__file__", None) or ""):
            return False
        seen.add(id(link))
        link = link.__cause__ or link.__context__
    return False


def describe(error: BaseException) -> str:
    """The type, the message and the last line of the user's own code that ran."""
    message = scrub(str(error))[:LONGEST_MESSAGE].encode(errors="backslashreplace").decode()
    summary = f"{type(error).__name__}: {message}" if message else type(error).__name__
    places = [
        f"{Path(frame.f_code.co_filename).name}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_library_file(frame.f_code.co_filename)
    ]
    return f"{summary} (at {places[-1]})" if places else summary
