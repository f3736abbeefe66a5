"""A lease is a document that expires LEASE_SECONDS after its last write.

Firestore's clock gives both that time and the present, so the holders' clocks need not agree.
"""

import threading
import time
from collections.abc import Collection
from contextlib import suppress
from uuid import uuid4

from memobeam.errors import Stop
from memobeam.keys import short_hash
from memobeam.stores.base import LEASE_SECONDS
from memobeam.stores.firestore_client import Client
from memobeam.stores.firestore_messages import delete, put

RENEW_SECONDS = LEASE_SECONDS / 4
FORGOTTEN_SECONDS = 7 * 86400


class Leases:
    def __init__(self, client: Client, collection: str) -> None:
        self._client = client
        self._collection = collection
        self._creator = uuid4().hex
        self._held: dict[str, bool] = {}
        """Each lease's name, and whether this object created it."""
        self._closed = threading.Event()
        self._starting = threading.Lock()
        self._renewer: threading.Thread | None = None

    def hold(self, token: str) -> None:
        name = self._name(token)
        fields = {"creator": self._creator, "expires": time.time() + LEASE_SECONDS}
        created = True
        while not self._client.commit([put(name, fields, exists=False)]):
            # It is another holder's, or ours from an attempt whose reply was lost.
            if (lease := self._client.get([name]).get(name)) and self._renew(name):
                created = lease.fields["creator"].string_value == self._creator
                break
        self._held[name] = created
        with self._starting:
            if self._renewer is None:
                self._renewer = threading.Thread(target=self._keep_renewing, name="leases", daemon=True)
                self._renewer.start()

    def leave(self, token: str) -> None:
        self._held.pop(self._name(token), None)

    def end(self, token: str) -> None:
        self.leave(token)
        self._client.commit([delete(self._name(token))])

    def alive(self, tokens: Collection[str]) -> set[str]:
        ages = self._ages({self._name(token) for token in tokens})
        return {token for token in tokens if ages.get(self._name(token), LEASE_SECONDS) < LEASE_SECONDS}

    def remove_forgotten(self) -> None:
        leases = self._client.query(self._collection, [])
        oldest = time.time() - FORGOTTEN_SECONDS
        self._client.commit_all(delete(lease.name) for lease in leases if lease.update_time.seconds < oldest)

    def close(self) -> None:
        self._closed.set()
        held, self._held = self._held, {}
        if created := [delete(name) for name, is_ours in held.items() if is_ours]:
            with suppress(Stop):  # They lapse by themselves, and an outage must not hide the run's own error.
                self._client.commit(created, RENEW_SECONDS)

    def _keep_renewing(self) -> None:
        while not self._closed.wait(RENEW_SECONDS):
            # The next round tries again. gRPC raises ValueError once closed.
            with suppress(Stop, ValueError):
                for name, age in self._ages(list(self._held), RENEW_SECONDS).items():
                    # A document takes about one write a second, and a hundred workers may share this one.
                    if age > RENEW_SECONDS / 2:
                        self._renew(name, RENEW_SECONDS)

    def _renew(self, name: str, seconds: float | None = None) -> bool:
        """False if the lease has ended: it is never brought back."""
        write = put(name, {"expires": time.time() + LEASE_SECONDS}, exists=True)
        write.update_mask.field_paths.append("expires")
        return self._client.commit([write], seconds)

    def _ages(self, names: Collection[str], seconds: float | None = None) -> dict[str, float]:
        replies = self._client.read(names, seconds) if names else []
        return {
            reply.found.name: (reply.read_time.ToMilliseconds() - reply.found.update_time.ToMilliseconds())
            / 1000
            for reply in replies
            if reply.HasField("found")
        }

    def _name(self, token: str) -> str:
        return f"{self._collection}/{short_hash(token)}"
