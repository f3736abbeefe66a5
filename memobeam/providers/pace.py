"""Finds a server's limit from its 429s alone."""

SLOWEST = 1.0
"""Calls a second. Below this, the callers' own backoff does the pacing."""
SHORTEST_ROUND, FEWEST_CALLS = 1.0, 12
CLEAN_ROUNDS_TO_LIFT = 14


class LearnedPace:
    """Works in rounds of about a second.

    After a round with refusals the pace is what the server accepted. Each clean round raises it,
    by twice as much as the one before.
    """

    def __init__(self, now: float) -> None:
        self.per_second: float | None = None
        self._round = self._sent = self._refused = self._clean_rounds = 0
        self._began = now
        self._last_rate, self._last_seconds = 0.0, SHORTEST_ROUND
        self._slowed = False

    def sent(self, now: float) -> int:
        """Counts a call, and returns the number of its round."""
        if now - self._began >= SHORTEST_ROUND and (self.per_second is None or self._sent >= FEWEST_CALLS):
            self._end_round(now)
        self._sent += 1
        return self._round

    def refused(self, sent_in_round: int, now: float) -> None:
        if self.per_second is None:
            last_rate = self._last_rate
            self._end_round(now)
            self.per_second, self._slowed = max(last_rate, self._last_rate), True
        if sent_in_round == self._round:
            self._refused += 1
        else:
            # The round that set the pace counted this call as accepted.
            self.per_second = max(SLOWEST, self.per_second - 1 / self._last_seconds)
        self._clean_rounds = 0

    def _end_round(self, now: float) -> None:
        seconds = max(now - self._began, SHORTEST_ROUND)
        self._last_rate, self._last_seconds = (self._sent - self._refused) / seconds, seconds
        if self.per_second is not None:
            self.per_second = self._next_pace(self.per_second)
        self._round += 1
        self._began, self._sent, self._refused = now, 0, 0

    def _next_pace(self, pace: float) -> float | None:
        slowed, self._slowed = self._slowed, False
        if not self._refused:
            self._clean_rounds += 1
            if self._clean_rounds > CLEAN_ROUNDS_TO_LIFT:
                return None
            return pace + max(0.2, pace * 0.015) * 2 ** (self._clean_rounds - 1)
        if slowed and self._refused > 2 and 0.15 < self._refused / self._sent < 0.6:
            # Slowing down did not help, so our pace is not the cause. Following it down would never end.
            return pace * 2
        self._slowed = True
        return max(SLOWEST, pace / 4, min(pace, self._last_rate))
