"""Counts the batch template's Firestore reads and writes: `python -m tests.dataflow.firestore_costs`."""

import os
import tempfile

from tests.dataflow.cloud import CloudSpace
from tests.support.provider_server_client import running_provider
from tests.support.servers import new_bucket, running_firestore, running_gcs

SIZES = (2000, 6000)


def usage_by_run(firestore, folder, size):
    cloud = CloudSpace(folder, firestore, new_bucket())
    for run, text in [("first run", "Text"), ("no change", None), ("every text edited", "Edit")]:
        if text:
            cloud.put_lines("all.jsonl", ({"id": f"r{n}", "content": f"{text} {n}."} for n in range(size)))
        with firestore.counting() as usage:
            cloud.template().run()
        yield run, usage


def main():
    with (
        running_provider() as provider,
        running_firestore() as firestore,
        running_gcs(),
        tempfile.TemporaryDirectory() as folder,
    ):
        os.environ.update(provider.env)
        small, large = (dict(usage_by_run(firestore, f"{folder}/{size}", size)) for size in SIZES)
    for run in small:
        for name in ("reads", "writes"):
            few, many = getattr(small[run], name), getattr(large[run], name)
            each = (many - few) / (SIZES[1] - SIZES[0])
            print(f"{run}: {few:,} and {many:,} {name}; {each:.2f} for each further record")


if __name__ == "__main__":
    main()
