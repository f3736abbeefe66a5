"""What every step on a provider shares."""

from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any

from memobeam.providers.endpoint import Endpoint
from memobeam.providers.prices import Usage
from memobeam.settings import ModelStepSettings
from memobeam.steps.base import Answer, BatchApi, Step

if TYPE_CHECKING:
    from memobeam.providers.calls import Caller


class PaidStep(Step):
    path: str
    """Where its requests go, below the provider's base URL."""

    def __init__(self, name: str, settings: ModelStepSettings, **definition: Any) -> None:
        self.name, self.inputs = name, settings.inputs
        self.endpoint = Endpoint(name, settings)
        self.concurrency = settings.concurrency or self.concurrency
        self.priced = self.endpoint.price is not None
        # Every memo key depends on this shape: adding or renaming an entry makes users pay again.
        self.definition = {
            "kind": self.kind,
            "model": settings.model,
            "base_url": self.endpoint.base_url,
            "version": settings.version,
            **definition,
        }

    @abstractmethod
    def request(self, payload: str) -> bytes:
        """The body of a call for this payload alone."""

    @abstractmethod
    def batch_answer(self, body: bytes) -> Answer:
        """Reads the reply to `request` from a provider's batch. Raises `Refused` or `Transient`."""

    @cached_property
    def caller(self) -> "Caller":
        from memobeam.providers.calls import Caller

        return Caller(self.endpoint, lambda: max(1, self.peers()))

    def cost(self, usage: Usage, batch_api: bool = False) -> float | None:
        price = self.endpoint.price
        return price.cost(usage, batch_api) if price else None

    def batch_api(self) -> BatchApi | None:
        if self.endpoint.base_url:
            return None
        from memobeam.providers.batches import AnthropicBatches, OpenAIBatches

        return (AnthropicBatches if self.endpoint.provider == "anthropic" else OpenAIBatches)(self)

    def check(self) -> None:
        self.endpoint.check()

    def warm_up(self) -> None:
        from memobeam.providers.transport import client_class

        client_class(self.endpoint.provider)

    async def close(self) -> None:
        if caller := self.__dict__.pop("caller", None):
            await caller.close()
