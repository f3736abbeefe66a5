"""The streaming template's launcher. Dataflow starts the job only once this has exited."""

import sys

from dataflow_templates.launcher import template_pipeline
from memobeam.pipelines.streaming import build_stream

if __name__ == "__main__":
    template_pipeline("stream", build_stream, sys.argv[1:]).run()
