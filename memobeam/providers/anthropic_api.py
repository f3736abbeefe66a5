"""Anthropic's Messages API: the request that we send, and the reply that we read."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from memobeam.providers.prices import Usage
from memobeam.providers.replies import ChatReply, ChatRequest

CHAT_PATH = "/v1/messages"
THINKING_BUDGETS = {"low": 1024, "medium": 4096, "high": 16384}


def can_stop_thinking(model: str) -> bool:
    return "haiku" in model or _is_older(model)


def chat_body(request: ChatRequest) -> dict[str, Any]:
    """All of a request. The record's turns go on the end of `messages`."""
    system: Any = request.system
    if request.cache:
        system = [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]
    output: dict[str, Any] = {"format": {"type": "json_schema", "schema": request.schema}}
    body = {"model": request.model, "max_tokens": request.max_tokens, "system": system}
    if request.compatible or _is_older(request.model):
        if request.thinking != "off":
            budget = min(THINKING_BUDGETS[request.thinking], request.max_tokens - 1)
            body["thinking"] = {"type": "enabled", "budget_tokens": budget}
    elif request.thinking != "off":
        body["thinking"], output["effort"] = {"type": "adaptive"}, request.thinking
    elif can_stop_thinking(request.model):
        body["thinking"] = {"type": "disabled"}
    else:
        output["effort"] = "low"
    return {**body, "output_config": output, "messages": []}


def _is_older(model: str) -> bool:
    """Models before the fifth generation think only when asked to, and take a budget for it."""
    return bool(re.match(r"claude-([a-z]+-)?[34]\b", model))


class _Block(Struct, gc=False):
    type: str
    text: str = ""


class _Usage(Struct, gc=False):
    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _Message(Struct, gc=False):
    content: list[_Block]
    stop_reason: str
    usage: _Usage


_decode = msgspec.json.Decoder(_Message).decode
_ENDINGS: dict[str, Any] = {"end_turn": "done", "refusal": "declined", "max_tokens": "cut off"}


def read_chat(body: bytes) -> ChatReply:
    message = _decode(body)
    used = message.usage
    read, written = used.cache_read_input_tokens or 0, used.cache_creation_input_tokens or 0
    return ChatReply(
        Usage(used.input_tokens, used.output_tokens, read, written),
        "".join([block.text for block in message.content if block.type == "text"]),
        _ENDINGS.get(message.stop_reason, "unusable"),
        message.stop_reason,
    )
