"""A user's own Beam pipeline, for interfaces.py: `memoize_app.py RECORDS.jsonl memoize|map`."""

import json
import sys

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from memobeam.transforms import Memoize


def count_words(content: str) -> int:
    with open("calls", "a") as calls:
        calls.write(".")
    return len(content.split())


if __name__ == "__main__":
    with beam.Pipeline(FnApiRunner()) as pipeline:
        records = pipeline | beam.io.ReadFromText(sys.argv[1]) | beam.Map(json.loads)
        if sys.argv[2] == "memoize":
            results = (records | Memoize(count_words, inputs=["content"])).results
        else:
            results = records | "Count" >> beam.Map(lambda record: (record, count_words(record["content"])))
        results | beam.Values() | beam.CombineGlobally(sum) | beam.Map(print)
