"""The providers' half-price queues."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw, Struct

from memobeam.errors import CallError, Refused, Stop, Transient
from memobeam.providers.faults import Fault, read_fault
from memobeam.steps.base import Answer, BatchApi

if TYPE_CHECKING:
    from memobeam.steps.paid import PaidStep

CLOCK_SKEW = 15 * 60
"""Seconds by which our clock may be ahead of the provider's."""
SHARED_BYTES = 40_000_000
"""Room for the part that every request repeats. With the payloads escaped, a batch stays under 200 MB."""

Outcome = Raw | Fault | str
"""A reply's body, an error, or the word for why there is neither."""


class ProviderBatches(BatchApi):
    max_payload_bytes = 25_000_000

    def __init__(self, step: "PaidStep") -> None:
        self.step, self.endpoint = step, step.endpoint
        self.max_requests = max(1, min(self.max_requests, SHARED_BYTES // (len(step.request("")) + 150)))

    @abstractmethod
    def _outcomes(self, batch_id: str, keys: Iterable[str]) -> Iterator[tuple[str, Outcome]]: ...

    def results(self, batch_id: str, payloads: Mapping[str, str]) -> Iterator[tuple[str, Answer | CallError]]:
        with self._reading(batch_id):
            for key, outcome in self._outcomes(batch_id, payloads):
                if key in payloads:
                    yield key, self._result(outcome)

    def _result(self, outcome: Outcome) -> Answer | CallError:
        if isinstance(outcome, str):
            return Transient(f"The batch ended without this answer ({self.endpoint.hide_key(outcome)}).")
        if isinstance(outcome, Fault):
            error = self.endpoint.error(outcome)
            # A fault of the account or the settings is not this record's. Sending it again will show it.
            return error if isinstance(error, CallError) else Transient(str(error))
        try:
            return self.step.batch_answer(bytes(outcome))
        except CallError as error:
            return error.with_traceback(None)
        except msgspec.DecodeError as error:
            return Transient(f"The batch holds a malformed reply ({error}).")

    @contextmanager
    def _creating(self, may_bill: bool) -> Iterator[None]:
        """Leaves `Transient` only where a batch may exist."""
        try:
            with self.endpoint.errors():
                yield
        except (Refused, Transient) as error:
            if may_bill and isinstance(error, Transient) and not error.throttled:
                raise
            raise Stop(
                f"Step {self.step.name!r} could not send a batch: {error} "
                "Run again later, or without --batch-api."
            ) from None

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        sdk = self.endpoint.sdk
        try:
            with self.endpoint.errors():
                try:
                    yield
                except sdk.NotFoundError:
                    raise Stop(
                        f"Step {self.step.name!r}: {self.endpoint.title} cannot find {what}. "
                        "Run again with a key of the account and workspace that sent the batch."
                    ) from None
        except Refused as error:
            raise Stop(f"Step {self.step.name!r} cannot read {what}: {error}") from None

    def _lines(self, path: str) -> Iterator[bytes]:
        import httpx2

        options = {"headers": {"Accept": "application/binary"}}
        response = self.endpoint.client.get(path, cast_to=httpx2.Response, options=options, stream=True)
        # Not iter_lines, which also splits at characters that a JSON string may hold, such as U+2028.
        with closing(response):
            rest = b""
            for chunk in response.iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                yield from filter(bytes.strip, lines)
            if rest.strip():
                yield rest


class _AnthropicResult(Struct):
    type: str
    message: Raw = Raw()
    error: Any = None


class _AnthropicLine(Struct):
    custom_id: str
    result: _AnthropicResult


class AnthropicBatches(ProviderBatches):
    max_requests = 100_000

    def submit(self, tag: str, payloads: Mapping[str, str]) -> str:
        requests = [{"custom_id": key, "params": Raw(self.step.request(p))} for key, p in payloads.items()]
        body, client = msgspec.json.encode({"requests": requests}), self.endpoint.client
        with self._creating(may_bill=True):
            return client.post("/v1/messages/batches", cast_to=object, content=body)["id"]

    def candidates(self, tag: str, count: int, since: float) -> list[str]:
        found = []
        with self._reading("the list of batches"):
            for batch in self.endpoint.client.messages.batches.list(limit=100):
                if batch.created_at.timestamp() < since - CLOCK_SKEW:
                    break
                counts = batch.request_counts
                unanswered = counts.processing + counts.errored + counts.canceled + counts.expired
                if counts.succeeded + unanswered == count:
                    found.append(batch.id)
        return found

    def ended(self, batch_id: str) -> bool:
        with self._reading(batch_id):
            return self.endpoint.client.messages.batches.retrieve(batch_id).processing_status == "ended"

    def _outcomes(self, batch_id: str, keys: Iterable[str]) -> Iterator[tuple[str, Outcome]]:
        if self.endpoint.client.messages.batches.retrieve(batch_id).archived_at:
            return  # Its results are gone, after 29 days.
        decode = msgspec.json.Decoder(_AnthropicLine).decode
        for line in map(decode, self._lines(f"/v1/messages/batches/{batch_id}/results")):
            result = line.result
            if result.type == "errored":
                fault = read_fault(500, result.error)
                if fault.kind == "invalid_request_error":
                    fault.status = 400
                yield line.custom_id, fault
            else:
                yield line.custom_id, result.message if result.type == "succeeded" else result.type


class _OpenAIResponse(Struct):
    status_code: int
    body: Raw


class _OpenAILine(Struct):
    custom_id: str
    response: _OpenAIResponse | None = None
    error: dict[str, Any] | None = None


class OpenAIBatches(ProviderBatches):
    max_requests = 50_000

    def submit(self, tag: str, payloads: Mapping[str, str]) -> str:
        url, client = f"/v1{self.step.path}", self.endpoint.client
        lines = [
            {"custom_id": key, "method": "POST", "url": url, "body": Raw(self.step.request(payload))}
            for key, payload in payloads.items()
        ]
        content = msgspec.json.Encoder().encode_lines(lines)
        with self._creating(may_bill=False):
            upload = client.files.create(file=("memobeam.jsonl", content), purpose="batch")
        with self._creating(may_bill=True):
            return client.batches.create(
                input_file_id=upload.id, endpoint=url, completion_window="24h", metadata={"memobeam": tag}
            ).id

    def candidates(self, tag: str, count: int, since: float) -> list[str]:
        found = []
        with self._reading("the list of batches"):
            for batch in self.endpoint.client.batches.list(limit=100):
                # The tag is exact, so this search can afford a clock that is a day out.
                if batch.created_at < since - 86400:
                    break
                if (batch.metadata or {}).get("memobeam") == tag:
                    found.append(batch.id)
        return found

    def ended(self, batch_id: str) -> bool:
        with self._reading(batch_id):
            status = self.endpoint.client.batches.retrieve(batch_id).status
        return status in ("completed", "failed", "expired", "cancelled")

    def _outcomes(self, batch_id: str, keys: Iterable[str]) -> Iterator[tuple[str, Outcome]]:
        batch = self.endpoint.client.batches.retrieve(batch_id)
        files = [file for file in (batch.output_file_id, batch.error_file_id) if file]
        if not files:
            # It never ran, as when the account's queue is full.
            errors = batch.errors and batch.errors.data
            reason = f"{batch.status}: {errors[0].message}" if errors else batch.status
            yield from ((key, reason) for key in keys)
        decode = msgspec.json.Decoder(_OpenAILine).decode
        for file in files:
            for line in map(decode, self._lines(f"/files/{file}/content")):
                if line.response is None:
                    yield line.custom_id, str((line.error or {}).get("code"))
                elif line.response.status_code == 200:
                    yield line.custom_id, line.response.body
                else:
                    body = msgspec.json.decode(line.response.body)
                    yield line.custom_id, read_fault(line.response.status_code, body)
