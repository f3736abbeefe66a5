"""Embeddings from OpenAI, or from a server that speaks its API."""

from collections.abc import Mapping, Sequence
from typing import Any

from memobeam.errors import ConfigError, Refused, Transient
from memobeam.providers import openai_api
from memobeam.providers.prices import Usage, likely_tokens, most_tokens
from memobeam.providers.replies import EmbeddingReply
from memobeam.settings import EmbedSettings
from memobeam.steps.base import Answer, Part
from memobeam.steps.chunking import embed_parts
from memobeam.steps.paid import PaidStep

WIDTHS = {"text-embedding-3-small": 1536, "text-embedding-3-large": 3072, "text-embedding-ada-002": 1536}
TOKENS_PER_INPUT, TOKENS_PER_REQUEST = 8192, 300_000
TOKENS_PER_CHARACTER = 4
"""At worst: a character of four bytes, each a token."""
SAFE_CHUNK = TOKENS_PER_INPUT // TOKENS_PER_CHARACTER


class EmbedStep(PaidStep):
    kind = "embed"
    path = openai_api.EMBEDDING_PATH
    probe = "Hello."
    concurrency = 8
    max_batch = 512
    max_batch_chars = TOKENS_PER_REQUEST // TOKENS_PER_CHARACTER

    def __init__(self, name: str, settings: EmbedSettings) -> None:
        super().__init__(name, settings, dimensions=settings.dimensions)
        if self.endpoint.provider != "openai":
            raise ConfigError(
                f'Step {name!r}: Anthropic has no embedding model. Use "openai:text-embedding-3-small", '
                'or "local".'
            )
        self._chunk, self._dimensions = settings.chunk, settings.dimensions
        self.presentation = {"chunk": settings.chunk}
        full_width = None if self.endpoint.base_url else WIDTHS.get(self.endpoint.model)
        if full_width and (settings.dimensions or 0) > full_width:
            raise ConfigError(f"Step {name!r}: set dimensions to {full_width} or less for this model.")
        self._width = settings.dimensions or full_width

    def parts(self, inputs: Mapping[str, Any]) -> list[Part]:
        parts = embed_parts(inputs, self._chunk)
        limit = self._chunk
        while limit > SAFE_CHUNK and any(_may_be_too_long(part.payload) for part in parts):
            limit = max(SAFE_CHUNK, limit // 2)
            parts = embed_parts(inputs, limit)
        return parts

    def request(self, payload: str) -> bytes:
        return openai_api.embedding_body(self.endpoint.model, [payload], self._dimensions)

    async def run(self, payloads: Sequence[str]) -> list[Answer]:
        body = openai_api.embedding_body(self.endpoint.model, payloads, self._dimensions)
        sizes = [likely_tokens(payload) for payload in payloads]
        reply = await self.caller.call(self.path, body, sum(sizes), openai_api.read_embeddings)
        return self._answers(reply, sizes)

    def batch_answer(self, body: bytes) -> Answer:
        return self._answers(openai_api.read_embeddings(body), [1], batch_api=True)[0]

    def estimate(self, payloads: Sequence[str], *, batch_api: bool = False) -> float | None:
        return self.cost(Usage(sum(map(likely_tokens, payloads))), batch_api)

    def ceiling(self, payloads: Sequence[str], *, batch_api: bool = False) -> float:
        # Some models add a token at each end of a text.
        return self.cost(Usage(sum(map(most_tokens, payloads)) + 2 * len(payloads)), batch_api) or 0.0

    def _answers(self, reply: EmbeddingReply, sizes: list[int], batch_api: bool = False) -> list[Answer]:
        """Usage comes for the whole request, so each text bears a share by its size."""
        cost = self.cost(reply.usage, batch_api)
        if reply.vectors.keys() != set(range(len(sizes))):
            message = f"{self.endpoint.title} gave {len(reply.vectors)} vectors for {len(sizes)} texts."
            raise Transient(message, cost or 0.0)
        vectors = [reply.vectors[index] for index in range(len(sizes))]
        if flaw := self._flaw(vectors):
            raise Refused(f"{self.endpoint.title} gave {flaw}. Check the model, then retry.", cost or 0.0)
        total, tokens = sum(sizes), reply.usage.prompt
        return [
            Answer(vector, cost and cost * size / total, round(tokens * size / total))
            for vector, size in zip(vectors, sizes, strict=True)
        ]

    def _flaw(self, vectors: list[bytes]) -> str | None:
        import numpy as np

        lengths = {len(vector) for vector in vectors}
        if self._width is None:
            # An unknown model's width is that of its first sound reply.
            if len(lengths) > 1 or min(lengths) % 4 or not min(lengths):
                return "vectors that are empty or of different widths"
            self._width = min(lengths) // 4
        if wrong := lengths - {self._width * 4}:
            return f"a vector of {min(wrong) // 4} numbers where {self._width} were due"
        if not np.isfinite(np.frombuffer(b"".join(vectors), "<f4")).all():
            return "a vector that holds NaN or infinity"
        return None


def _may_be_too_long(text: str) -> bool:
    """Counts three ASCII characters as a token, and each other byte as one."""
    ascii_characters = len(text.encode("ascii", "ignore"))
    return ascii_characters / 3 + most_tokens(text) - ascii_characters > TOKENS_PER_INPUT
