"""OpenAI's chat and embedding APIs: the requests that we send, and the replies that we read."""

import re
import struct
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from memobeam.providers.prices import Usage
from memobeam.providers.replies import ChatReply, ChatRequest, EmbeddingReply

CHAT_PATH = "/chat/completions"
EMBEDDING_PATH = "/embeddings"


def can_stop_thinking(model: str) -> bool:
    return not re.match(r"o\d|gpt-5(-|$)", model)


def chat_body(request: ChatRequest) -> dict[str, Any]:
    """All of a request. The record's turns go on the end of `messages`."""
    answer_format = {"name": "answer", "schema": request.schema, "strict": True}
    body: dict[str, Any] = {
        "model": request.model,
        "response_format": {"type": "json_schema", "json_schema": answer_format},
        "max_tokens" if request.compatible else "max_completion_tokens": request.max_tokens,
    }
    generation = _generation(request.model)
    if request.thinking != "off":
        body["reasoning_effort"] = request.thinking
    elif not request.compatible and generation >= 5:
        body["reasoning_effort"] = "none" if can_stop_thinking(request.model) else "low"
    system: Any = request.system
    if not request.compatible and generation >= 5.6:
        # Left to itself, OpenAI may charge the cache-write price for each record's text, never read again.
        body["prompt_cache_options"] = {"mode": "explicit"}
        if request.cache:
            system = [{"type": "text", "text": system, "prompt_cache_breakpoint": {"mode": "explicit"}}]
    return {**body, "messages": [{"role": "system", "content": system}]}


def _generation(model: str) -> float:
    """Models reason from generation 5 on, as does the o series."""
    if match := re.search(r"gpt-(\d+(\.\d+)?)", model):
        return float(match[1])
    return 5 if re.match(r"o\d", model) else 0


def embedding_body(model: str, texts: Sequence[str], dimensions: int | None) -> bytes:
    body = {"model": model, "input": texts, "encoding_format": "base64"}
    return msgspec.json.encode({**body, "dimensions": dimensions} if dimensions else body)


class _CacheUse(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int = 0
    completion_tokens: int | None = None
    prompt_tokens_details: _CacheUse | None = None


class _Message(Struct, gc=False):
    content: str | None = None
    refusal: str | None = None


class _Choice(Struct, gc=False):
    message: _Message
    finish_reason: str


class _Completion(Struct, gc=False):
    choices: tuple[_Choice]
    usage: _Usage | None = None


class _Embedding(Struct, gc=False):
    index: int
    embedding: bytes | list[float]
    """Some compatible servers ignore the request for base64."""


class _Embeddings(Struct, gc=False):
    data: list[_Embedding]
    usage: _Usage | None = None


_decode_completion = msgspec.json.Decoder(_Completion).decode
_decode_embeddings = msgspec.json.Decoder(_Embeddings).decode
_ENDINGS: dict[str, Any] = {
    "stop": "done",
    "refusal": "declined",
    "content_filter": "declined",
    "length": "cut off",
}


def read_chat(body: bytes) -> ChatReply:
    completion = _decode_completion(body)
    (choice,) = completion.choices
    reason = "refusal" if choice.message.refusal else choice.finish_reason
    text = choice.message.content or ""
    return ChatReply(_usage(completion.usage), text, _ENDINGS.get(reason, "unusable"), reason)


def read_embeddings(body: bytes) -> EmbeddingReply:
    reply = _decode_embeddings(body)
    return EmbeddingReply(_usage(reply.usage), {item.index: _packed(item.embedding) for item in reply.data})


def _packed(vector: bytes | list[float]) -> bytes:
    return vector if isinstance(vector, bytes) else struct.pack(f"<{len(vector)}f", *vector)


def _usage(used: _Usage | None) -> Usage:
    if used is None:
        return Usage()
    cache = used.prompt_tokens_details or _CacheUse()
    read, written = cache.cached_tokens or 0, cache.cache_write_tokens or 0
    return Usage(max(0, used.prompt_tokens - read - written), used.completion_tokens or 0, read, written)
