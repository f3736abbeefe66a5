import apache_beam as beam
import numpy
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.test_stream import TestStream as ScriptedStream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.window import FixedWindows, TimestampedValue

from memobeam.transforms import Memoize


@pytest.fixture
def log(tmp_path):
    """A file that counts calls, since a runner calls a pickled copy of the function."""
    path = tmp_path / "calls"
    path.touch()
    return path


def measuring(path):
    def length(content):
        with open(path, "a") as calls:
            calls.write("x")
        if content == "bad":
            raise ValueError("no good")
        return len(content)

    return length


def test_a_function_runs_once_for_each_distinct_input(store_url, log):
    records = [{"id": n, "content": "x" * (n % 40)} for n in range(300)]
    for made in (40, 40):
        with beam.Pipeline(FnApiRunner()) as pipeline:
            out = (
                pipeline
                | beam.Create(records)
                | Memoize(measuring(str(log)), store=store_url, inputs=["content"])
            )
            assert_that(out.results, equal_to([(record, len(record["content"])) for record in records]))
            assert_that(out.dead_letters, equal_to([]), label="No dead letters")
        assert len(log.read_text()) == made


def test_failures_are_dead_letters_and_are_not_memoised(tmp_path, log):
    records = [{"content": "bad"}, {"content": "good"}, {"other": "field"}]
    for made in (2, 3):
        with beam.Pipeline(FnApiRunner()) as pipeline:
            out = (
                pipeline
                | beam.Create(records)
                | Memoize(measuring(str(log)), f"sqlite:{tmp_path}/s.db", ["content"])
            )
            assert_that(out.results, equal_to([({"content": "good"}, 4)]))
            causes = out.dead_letters | beam.Map(
                lambda letter: (letter["element"], "no good" in letter["error"])
            )
            assert_that(causes, equal_to([(records[0], True), (records[2], False)]), label="Dead letters")
        assert len(log.read_text()) == made


def test_it_keeps_windows_and_timestamps(tmp_path):
    with beam.Pipeline(FnApiRunner()) as pipeline:
        timed = pipeline | beam.Create([1, 5, 12]) | beam.Map(lambda n: TimestampedValue(n, n))
        out = timed | beam.WindowInto(FixedWindows(10)) | Memoize(lambda n: n * n, f"sqlite:{tmp_path}/s.db")
        placed = out.results | beam.Map(
            lambda pair, at=beam.DoFn.TimestampParam, window=beam.DoFn.WindowParam: (
                *pair,
                int(at),
                int(window.start),
            )
        )
        assert_that(placed, equal_to([(1, 1, 1, 0), (5, 25, 5, 0), (12, 144, 12, 10)]))


def test_it_works_on_an_unbounded_input(tmp_path, log):
    stream = ScriptedStream().add_elements(["a", "bb", "a"]).advance_watermark_to_infinity()
    with beam.Pipeline("BundleBasedDirectRunner", argv=["--streaming"]) as pipeline:
        out = pipeline | stream | Memoize(measuring(str(log)), f"sqlite:{tmp_path}/s.db")
        assert_that(out.results, equal_to([("a", 1), ("bb", 2), ("a", 1)]))
    assert log.read_text() == "xx"


def test_it_works_under_a_plain_direct_runner(tmp_path):
    # Pointed at a missing Prism, DirectRunner falls back to its own engine rather than downloading one.
    with beam.Pipeline("DirectRunner", argv=[f"--prism_location={tmp_path}/absent"]) as pipeline:
        out = pipeline | beam.Create(["a", "b"]) | Memoize(str.upper, f"sqlite:{tmp_path}/s.db")
        assert_that(out.results, equal_to([("a", "A"), ("b", "B")]))


def test_lambdas_in_a_chain_and_inputs_that_need_converting(tmp_path):
    store = f"sqlite:{tmp_path}/s.db"
    with beam.Pipeline(FnApiRunner()) as pipeline:
        elements = (
            pipeline
            | beam.Create([1.0, float("inf")])
            | beam.Map(lambda n: {7: numpy.float32(n) if n == 1 else n})
        )
        first = elements | Memoize(lambda element: element["7"] + 1, store)
        second = first.results | beam.Values() | Memoize(lambda number: number * 10, store)
        assert_that(second.results, equal_to([(2.0, 20.0)]))
        assert_that(
            first.dead_letters | beam.Map(lambda letter: "infinity" in letter["error"]),
            equal_to([True]),
            label="Dead",
        )
