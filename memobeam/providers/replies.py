"""What memobeam asks of a model and reads from its reply, whichever the provider."""

from typing import Any, Literal

from msgspec import Struct

from memobeam.providers.prices import Usage


class ChatRequest(Struct, kw_only=True):
    """The part that all of a step's calls share."""

    model: str
    system: str
    schema: dict[str, Any]
    thinking: str
    max_tokens: int
    cache: bool
    compatible: bool
    """For a server that only imitates the provider, and may not know its newer parameters."""


class Reply(Struct, gc=False):
    usage: Usage


class ChatReply(Reply, gc=False):
    text: str
    ending: Literal["done", "declined", "cut off", "unusable"]
    reason: str
    """The provider's own word for the ending."""


class EmbeddingReply(Reply, gc=False):
    vectors: dict[int, bytes]
    """Little-endian float32, by the index of the input."""
