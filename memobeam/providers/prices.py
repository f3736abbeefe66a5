"""What each model costs and how much it reads. A step's `price` overrides the table."""

import re

from msgspec import Struct

from memobeam.settings import PriceSettings

BATCH_DISCOUNT = 0.5
CACHE_READ, CACHE_WRITE = 0.1, 1.25
"""Shares of the input price, unless `price` gives its own."""


class Usage(Struct, gc=False):
    input: int = 0
    """Tokens at the plain input price: not those read from or written to the prompt cache."""
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


class Listing(Struct, frozen=True):
    """Prices are dollars for a million tokens."""

    input: float
    output: float = 0.0
    context: int = 1_000_000
    cache_minimum: int = 512
    long_prompt: tuple[int, float, float] | None = None
    """Past this many tokens, the input and output prices are multiplied by these factors."""


LISTINGS = {
    "anthropic:claude-haiku-5-5": Listing(0.10, 0.50, long_prompt=(100_000, 5, 5)),
    "anthropic:claude-sonnet-5-6": Listing(2, 10),
    "anthropic:claude-opus-5-6": Listing(4, 20),
    "anthropic:claude-fable-5-2": Listing(8, 40),
    "anthropic:claude-haiku-4-5": Listing(1, 5, context=200_000, cache_minimum=4096),
    "openai:gpt-6-luna": Listing(0.10, 0.50, 1_050_000, cache_minimum=1024, long_prompt=(272_000, 2, 1.5)),
    "openai:text-embedding-3-small": Listing(0.02),
    "openai:text-embedding-3-large": Listing(0.13),
    "openai:text-embedding-ada-002": Listing(0.10),
}


def find_listing(model: str) -> Listing | None:
    """A dated snapshot, such as claude-haiku-4-5-20251001, is listed under its model."""
    return LISTINGS.get(re.sub(r"-\d{4}-?\d\d-?\d\d$", "", model))


class Price:
    def __init__(self, rates: PriceSettings, long_prompt: tuple[int, float, float] | None = None) -> None:
        self._input, self._output = rates.input, rates.output
        self._read = rates.input * CACHE_READ if rates.cache_read is None else rates.cache_read
        self._write = rates.input * CACHE_WRITE if rates.cache_write is None else rates.cache_write
        self._dearest_input = max(self._input, self._read, self._write)
        self._long_prompt = long_prompt

    def cost(self, usage: Usage, batch_api: bool = False) -> float:
        prompt = usage.input * self._input + usage.cache_read * self._read + usage.cache_write * self._write
        return self._dollars(usage.prompt, prompt, usage.output, batch_api)

    def most(self, prompt_tokens: int, output_tokens: int, batch_api: bool = False) -> float:
        """The cost if the prompt cache does its worst."""
        return self._dollars(prompt_tokens, prompt_tokens * self._dearest_input, output_tokens, batch_api)

    def _dollars(self, prompt_tokens: int, prompt: float, output_tokens: int, batch_api: bool) -> float:
        output = output_tokens * self._output
        if self._long_prompt and prompt_tokens > self._long_prompt[0]:
            prompt, output = prompt * self._long_prompt[1], output * self._long_prompt[2]
        return (prompt + output) * (BATCH_DISCOUNT if batch_api else 1) / 1e6


def find_price(listing: Listing | None, override: PriceSettings | None) -> Price | None:
    if override:
        return Price(override)
    if listing is None:
        return None
    return Price(PriceSettings(input=listing.input, output=listing.output), listing.long_prompt)


def most_tokens(text: str) -> int:
    """No token is shorter than one byte."""
    return len(text) if text.isascii() else len(text.encode())


def likely_tokens(text: str) -> int:
    """Four characters a token, and more tokens for characters outside ASCII."""
    return (len(text) + 3) // 4 + (most_tokens(text) - len(text)) // 2
