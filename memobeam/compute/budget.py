"""The spend cap. A call reserves the most that it could cost, so calls in flight cannot overshoot."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

from memobeam.errors import Stop
from memobeam.stores.base import Store, Table

SHARES_OF_A_CAP = 200


class OverCap(Stop):
    pass


def cap_text(cap: float) -> str:
    return f"${cap:.9f}".rstrip("0").rstrip(".")


def today() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%d")


class Budget:
    """A cap that this process has to itself. Used on one event loop."""

    def __init__(self, cap: float | None) -> None:
        self.cap = cap
        self.spent = 0.0
        self.reserved = 0.0
        self.queued = 0.0
        """Reserved for provider batches, which no call should wait for."""
        self._calls = 0
        self._freed = asyncio.Event()

    async def fits(self, dollars: float) -> bool:
        return self.cap is None or self.spent + self.reserved + self.queued + dollars <= self.cap

    async def reserve(self, dollars: float) -> None:
        """Waits while calls in flight may yet leave room."""
        if not dollars:
            return
        while not await self.fits(dollars):
            if not self._calls:
                raise self.reached()
            self._freed.clear()
            await self._freed.wait()
        self.reserved += dollars
        self._calls += 1

    def settle(self, reserved: float, cost: float | None) -> None:
        self.spent += cost or 0.0
        if reserved:
            self._calls -= 1
            self.reserved = self.reserved - reserved if self._calls else 0.0
            self._freed.set()

    def reached(self) -> OverCap:
        advice = (
            "Rerun to carry on, or raise --max-cost."
            if self.spent
            else "It is too low for one call: raise --max-cost."
        )
        return OverCap(f"The next call could pass the spend cap of {cap_text(self.cap or 0)}. {advice}")

    async def give_back(self) -> None:
        """Leaves to other processes what this one has no use for now."""

    def close(self) -> None:
        pass


class SharedBudget(Budget):
    """A cap on a period that several processes share, or that outlasts one: a Dataflow job, or a day.

    Each process stores its allowance, then reads all of them and backs off if they pass the cap. Of two that
    race, at least one sees the other, so the allowances in use never do.
    """

    cap: float

    def __init__(self, cap: float, store: Store, prefix: str, writer: str, period: Callable[[], str]) -> None:
        super().__init__(cap)
        self._store, self._prefix, self._writer, self._period = store, prefix, writer, period
        self._current = period()
        self._allowance = 0.0
        self._asking = asyncio.Lock()

    async def fits(self, dollars: float) -> bool:
        async with self._asking:
            if self._current != self._period():
                await asyncio.to_thread(self.close)
                self._current, self.spent, self._allowance = self._period(), 0.0, 0.0
            needed = self.spent + self.reserved + self.queued + dollars
            if needed > self._allowance:
                await asyncio.to_thread(self._ask_for, needed)
            return needed <= self._allowance

    async def give_back(self) -> None:
        async with self._asking:
            if not self._calls and self._allowance > self.spent:
                self._allowance = self.spent
                await asyncio.to_thread(self._record, self.spent)

    def _ask_for(self, needed: float) -> None:
        wish = min(needed + self.cap / SHARES_OF_A_CAP, self.cap - self._others())
        if wish >= needed:
            self._record(wish)
            if wish + self._others() <= self.cap * (1 + 1e-12):
                self._allowance = wish
            else:
                self._record(self._allowance)

    def _others(self) -> float:
        shares = self._store.scan(Table.SHARES, f"{self._prefix}{self._current}/")
        return sum(float(value) for key, value in shares if not key.endswith(self._writer))

    def _record(self, dollars: float) -> None:
        self._store.put_one(
            Table.SHARES, f"{self._prefix}{self._current}/{self._writer}", repr(dollars).encode()
        )

    def reached(self) -> OverCap:
        if self._period is not today:
            return super().reached()
        return OverCap(
            f"The next call could pass today's spend cap of {cap_text(self.cap)}. Wait for midnight UTC, "
            "or raise max_cost."
        )

    def close(self) -> None:
        """Gives back what was not spent."""
        if self._allowance:
            self._record(self.spent)
