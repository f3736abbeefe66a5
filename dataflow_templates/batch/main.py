"""The batch template's launcher. Dataflow starts the job only once this has exited."""

import sys

from dataflow_templates.launcher import template_pipeline
from memobeam.pipelines.batch import build_batch

if __name__ == "__main__":
    template_pipeline("batch", build_batch, sys.argv[1:]).run()
