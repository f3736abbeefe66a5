"""Values as text for a terminal."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(line: str, stream: TextIO) -> str:
    """A document's escape codes must not drive the user's terminal."""
    encoding = stream.encoding or "utf-8"
    return _CONTROLS.sub("\ufffd", line).encode(encoding, "replace").decode(encoding)


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    if amount == 0 or amount >= 0.995:
        return f"${amount:,.2f}"
    if amount < 0.000001:
        return "<$0.000001"
    return f"${amount:.4f}" if amount >= 0.001 else f"${amount:.6f}"


def one_line(value: Any, width: int = 80) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= width else text[: width - 1] + "…"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    cells = [
        header,
        *(
            [f"{cell:,}" if type(cell) is int else "" if cell is None else str(cell) for cell in row]
            for row in rows
        ),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return (
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    )


def show_report(report: dict[str, Any]) -> Iterator[str]:
    is_plan = report["kind"] == "plan"
    counts = report["records"]
    summary = (
        ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)
        or "no records"
    )
    # A run that stopped before it counted any records has not found that there are none.
    if any(counts.values()) or "reason" not in report:
        yield (
            f"An update would find: {summary}."
            if is_plan
            else f"{summary[0].upper()}{summary[1:]} in {report['seconds']:.1f} s."
        )
    if any(
        step["computed"] or step["reused"] or step["failed"] or step["calls"]
        for step in report["steps"].values()
    ):
        last = "why" if is_plan else "calls"
        yield from table(
            ["  step", "computed", "reused", "failed", "cost", last],
            (
                [
                    f"  {name}",
                    step["computed"],
                    step["reused"],
                    step["failed"],
                    dollars(step["cost"]),
                    "; ".join(f"{why} ({count:,})" for why, count in step["why"].items())
                    if is_plan
                    else step["calls"],
                ]
                for name, step in report["steps"].items()
            ),
        )
    if is_plan:
        yield from _show_estimate(report)
    else:
        yield f"Spent {dollars(report['cost'])}, saved {dollars(report['saved'])}."
    if report["skipped_files"]:
        yield f"Files skipped for their type: {report['skipped_files']:,}."
    yield from report["notes"]
    if counts["failed"] or counts["still_failing"]:
        yield "`memobeam failures` says what failed and why; `memobeam retry` runs it again."
    if "reason" in report:
        yield f"{'It would stop' if is_plan else 'Stopped'}: {report['reason']}"


def _show_estimate(plan: dict[str, Any]) -> Iterator[str]:
    cost, in_batch = plan["cost"], plan["batch_api_cost"]
    yield f"Estimated cost: {dollars(cost)}. Saved by reuse: {dollars(plan['saved'])}."
    if cost and in_batch and in_batch < cost:
        yield f"With --batch-api: {dollars(in_batch)}, which saves {dollars(cost - in_batch)}."
    if tolerance := plan.get("tolerance"):
        yield (
            f"tolerance = {tolerance['value']:g} saves {tolerance['saves_calls']:,} calls and "
            f"{dollars(tolerance['saves'])} of that run."
        )
