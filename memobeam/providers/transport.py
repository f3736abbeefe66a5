"""The SDKs' async clients, with the work that is the same for every call done once.

A call still goes through the SDK, which sets its URL and headers and raises its errors.
"""

from copy import copy
from functools import cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2

from memobeam.providers.sdks import async_client_class, import_sdk

PER_REQUEST_HEADERS = ("host", "content-length", "accept-encoding", "idempotency-key", "traceparent")
"""All the others are the same for each call of a step."""


def http_client(provider: str, base_url: str | None) -> httpx2.AsyncClient:
    """The SDK's own aiohttp client knows about proxies. Ours is quicker."""
    url = urlsplit(base_url or f"https://api.{provider}.com")
    proxied = getproxies().keys() & {url.scheme, "all"} and not proxy_bypass(url.netloc)
    if proxied:
        return import_sdk(provider).DefaultAioHttpClient(timeout=None)
    return DirectClient(transport=httpx2.AsyncBaseTransport(), timeout=None, trust_env=False)


class DirectClient(httpx2.AsyncClient):
    """Hands each request straight to aiohttp, past httpx's cookies, redirects and streams."""

    _session: aiohttp.ClientSession | None = None

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        self._session = self._session or _open_session(request)
        assert isinstance(request.stream, httpx2.ByteStream)
        body = b"".join(request.stream)
        async with self._session.post(str(request.url), data=body, allow_redirects=False) as reply:
            content = await reply.read()
        # aiohttp has already undone any compression.
        headers = [pair for pair in reply.raw_headers if pair[0].lower() != b"content-encoding"]
        return httpx2.Response(reply.status, headers=headers, content=content, request=request)

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
        await super().aclose()


def _open_session(request: httpx2.Request) -> aiohttp.ClientSession:
    ssl = httpx2.create_ssl_context() if request.url.scheme == "https" else True
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=ssl, keepalive_timeout=5),
        headers={name: value for name, value in request.headers.items() if name not in PER_REQUEST_HEADERS},
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
    )


@cache
def client_class(provider: str) -> type:
    class Client(async_client_class(provider)):  # type: ignore[misc]
        """For one path. If an SDK renames these hooks, calls are slower and no less right."""

        _options = _template = None

        async def send(self, path: str, body: bytes) -> httpx2.Response:
            if self._options is None:
                return await self.post(path, cast_to=httpx2.Response, content=body)
            return await self.request(httpx2.Response, self._options.model_copy(update={"content": body}))

        def _build_request(self, options: Any, **arguments: Any) -> httpx2.Request:
            if self._template is None:
                request = super()._build_request(options, **arguments)
                if isinstance(self._client, DirectClient):
                    self._options, self._template = options, request
                return request
            request = copy(self._template)
            request.stream = httpx2.ByteStream(options.content)
            return request

        def _clean_credential_headers(self, request: httpx2.Request) -> None:
            """The key was checked before this client was made."""

    return Client
