"""Imports Beam, which is most of the time that a small update takes."""

import gc
import logging
import sys
from importlib import import_module

from memobeam.job import Job

OPTIONAL_CONNECTORS = (
    "apache_beam.io.gcp.bigquery",
    "apache_beam.io.gcp.gcsfilesystem",
    "apitools",
    "google.cloud.dataflow",
    "pyarrow",
    "pymongo",
)


def load_beam(job: Job) -> None:
    """Beam imports every connector that is installed, which doubles its import time.

    A local wave uses none, so the command hides them. A user's own program may, and gets Beam whole.
    """
    if "apache_beam" in sys.modules:
        return
    hidden = [name for name in OPTIONAL_CONNECTORS if job.owns_process and name not in sys.modules]
    logging.getLogger("apache_beam.io.mongodbio").disabled = bool(hidden)  # It warns of the absence.
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import_module("apache_beam")
    finally:
        for name in hidden:
            del sys.modules[name]
    if job.owns_process:
        gc.freeze()  # Or the next collection would visit all of Beam, and free nothing.
