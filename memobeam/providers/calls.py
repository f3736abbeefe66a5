"""Direct model calls: wait for the rate limit, send once, and read the reply."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from memobeam.errors import NoReply, Transient
from memobeam.providers.endpoint import Endpoint
from memobeam.providers.rate import shared_rate_control
from memobeam.providers.replies import Reply

R = TypeVar("R", bound=Reply)


class Caller:
    def __init__(self, endpoint: Endpoint, peers: Callable[[], int]) -> None:
        self._endpoint, self._peers = endpoint, peers
        self._client = endpoint.async_client()
        settings = endpoint.settings
        self._rate = shared_rate_control(endpoint.provider, endpoint.address, endpoint.model)
        limits = {"requests": settings.requests_per_minute, "tokens": settings.tokens_per_minute}
        self._limits = {unit: limit for unit, limit in limits.items() if limit}

    async def call(self, path: str, body: bytes, tokens: int, read: Callable[[bytes], R]) -> R:
        rate, timeout = self._rate, self._endpoint.settings.timeout
        if self._limits:
            rate.configure(self._limits, self._peers())
        ticket = await rate.admit(tokens)
        try:
            async with asyncio.timeout(timeout):
                response = await self._client.send(path, body)
            reply = read(response.content)
        except TimeoutError:
            failure: Exception = NoReply(
                f"{self._endpoint.title} gave no reply in {timeout:g} s. If it is only slow, raise `timeout`."
            )
        except Exception as error:
            failure = self._endpoint.translate(error)
            if isinstance(failure, Transient) and failure.throttled:
                rate.throttled(ticket, tokens)
                rate.read_headers(error.response.headers, self._peers())  # type: ignore[attr-defined]
        else:
            rate.answered(tokens, reply.usage)
            if rate.headers_are_due():
                rate.read_headers(response.headers, self._peers())
            return reply
        # Raised out here so that the SDK's exception, which holds the key, is not attached as its context.
        raise failure

    async def close(self) -> None:
        await self._client.close()
