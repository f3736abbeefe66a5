"""One step's way to its model: the address, the key, the official SDK, and errors that hold no key."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from types import ModuleType
from typing import Any
from urllib.parse import unquote_to_bytes

from memobeam.errors import ConfigError, MemobeamError, NoReply, Refused, Stop, Transient
from memobeam.providers.faults import Fault, read_fault, retry_after
from memobeam.providers.prices import find_listing, find_price
from memobeam.providers.sdks import import_sdk
from memobeam.settings import ModelStepSettings
from memobeam.urls import expand, redact

PROVIDERS = {"anthropic": "Anthropic", "openai": "OpenAI"}
NO_KEY = "no-key-needed"
LONGEST_MESSAGE = 400


class Endpoint:
    def __init__(self, step: str, settings: ModelStepSettings) -> None:
        self.step, self.settings = step, settings
        self.provider, _, self.model = settings.model.partition(":")
        if self.provider not in PROVIDERS or not re.fullmatch(r"\S+", self.model):
            raise ConfigError(
                f"Step {step!r} cannot use model = {settings.model!r}. Write anthropic:MODEL or "
                'openai:MODEL, such as "anthropic:claude-haiku-5-5". Classify and embed also take "local".'
            )
        self.base_url = redact(settings.base_url).rstrip("/") if settings.base_url else None
        if self.base_url and not re.match(r"https?://[^/\s]\S*$|\$\{", self.base_url):
            raise ConfigError(
                f"Step {step!r} cannot use base_url = {self.base_url!r}. "
                'Write a whole URL, such as "http://localhost:11434/v1".'
            )
        if settings.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", settings.api_key_env):
            raise ConfigError(
                f"Step {step!r}: api_key_env takes the name of an environment variable, never the key."
            )
        # The provider's own key must not reach another server unless the user says so.
        usual_variable = None if self.base_url else f"{self.provider.upper()}_API_KEY"
        self._key_variable = settings.api_key_env or usual_variable
        self.title = self.base_url or PROVIDERS[self.provider]
        self.listing = None if self.base_url else find_listing(settings.model)
        self.price = find_price(self.listing, settings.price)

    @property
    def sdk(self) -> ModuleType:
        return import_sdk(self.provider)

    @cached_property
    def client(self) -> Any:
        """The blocking client, for all but model calls. An upload or a download may take minutes."""
        key = self._key()
        return self._connect(getattr(self.sdk, PROVIDERS[self.provider]), key, timeout=600)

    def async_client(self) -> Any:
        key = self._key()  # Before the slow imports.
        from memobeam.providers.transport import client_class, http_client

        http = http_client(self.provider, self.address)
        return self._connect(client_class(self.provider), key, http_client=http, timeout=None)

    @property
    def address(self) -> str | None:
        """Where calls go, if not to the SDK's default. It may hold a password."""
        if self.settings.base_url:
            return expand(self.settings.base_url)
        return os.environ.get(f"{self.provider.upper()}_BASE_URL")

    def check(self) -> None:
        """Asks the free models endpoint whether the key and the model's name are good."""
        models = self.client.with_options(timeout=min(self.settings.timeout, 20)).models
        with self.errors():
            if not self.base_url:
                models.retrieve(self.model)
                return
            # vLLM lists its models but cannot retrieve one. Ollama adds ":latest" to a bare name.
            served = [model.id for model in models.list()]
        if self.model not in served and f"{self.model}:latest" not in served:
            raise self.error(Fault(404, f"It serves {', '.join(served) or 'no model'}"))

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except MemobeamError:
            raise
        except Exception as error:
            # The SDK's exceptions hold the request, key and all, so no traceback may show them.
            raise self.translate(error) from None

    def translate(self, error: Exception) -> MemobeamError:
        # By its attributes, because each SDK has its own class.
        if hasattr(error, "status_code") and hasattr(error, "body") and hasattr(error, "response"):
            return self.error(read_fault(error.status_code, error.body), retry_after(error.response.headers))
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        reason = self.hide_key(f"{type(cause).__name__}: {cause}")
        # A connection that was never made cannot have been billed.
        never_sent = isinstance(cause, OSError) and not isinstance(cause, ConnectionResetError)
        kind = Transient if never_sent else NoReply
        return kind(f"No usable reply from {self.title} ({reason}). Check that it can be reached.")

    def error(self, fault: Fault, wait: float | None = None) -> MemobeamError:
        said = f"{self.title} answered {fault.status}: {self.hide_key(fault.message).rstrip('.')}."
        match fault.cause:
            case "record":
                return Refused(said)
            case "passing" | "throttled":
                return Transient(said, retry_after=wait, throttled=fault.cause == "throttled")
            case "key" if self._key_variable:
                advice = f"Check the key in {self._key_variable}, and what it may use."
            case "key":
                advice = "Set api_key_env to the name of the variable that holds this server's key."
            case "account":
                advice = "Check the account's credit and spend limits, then run again."
            case "model":
                advice = f"Check the model's name, {self.model!r}, and the server's address."
            case _:
                advice = "Check the step's settings against what this model accepts."
        return Stop(f"Step {self.step!r}: {said} {advice}")

    def hide_key(self, message: str) -> str:
        """Text from a server, made safe to show and to store."""
        key = os.environ.get(self._key_variable or "", "").strip()
        message = redact(message.replace(key, "***") if key else message)
        # OpenAI echoes a wrong key's two ends.
        message = re.sub(r"\bsk-[\w*-]{8,}", "***", message)
        words = message.encode(errors="replace").decode().replace("\0", " ").split()
        return " ".join(words)[:LONGEST_MESSAGE]

    def _key(self) -> str:
        if not self._key_variable:
            return NO_KEY
        key = os.environ.get(self._key_variable, "").strip()
        if not key:
            raise Stop(
                f"Step {self.step!r} needs a key for {self.title}. Set {self._key_variable} and rerun."
            )
        if not re.fullmatch(r"[!-~]+", key):
            raise Stop(f"{self._key_variable} holds a space or a character that no key has. Copy it again.")
        return key

    def _connect(self, client_class: type, key: str, **options: Any) -> Any:
        login = re.fullmatch(r"(\w+://)([^/]*)@(.*)", self.address or "")
        url = login[1] + login[3] if login else self.address
        client = client_class(api_key=key, base_url=url, max_retries=0, **options)
        if self.base_url:
            # Headers from the SDK's variables are meant for the provider, and may hold a gateway's key.
            client._custom_headers = {}
            client.organization = client.project = client.admin_api_key = None
        if login:
            basic = b64encode(unquote_to_bytes(login[2])).decode()
            client._custom_headers = {**client._custom_headers, "Authorization": f"Basic {basic}"}
        return client
