# Plan the jobs, and set their markers right from the evidence.

import functools
import shlex
import subprocess
import sys

from draftgate.errors import DraftgateError
from draftgate.pipeline.config import split_overrides
from draftgate.pipeline.jobs import STAGES
from draftgate.pipeline.markers import Markers
from draftgate.pipeline.plan import Plan

try:
    plan = Plan(split_overrides(config))
    markers = Markers(plan)
    if workflow.is_main_process:
        markers.reconcile()
except (DraftgateError, OSError) as error:
    raise WorkflowError(f"draftgate: {error}") from None

PYTHON = sys.executable
OVERRIDES = shlex.join(plan.overrides)
# The job checks its own upstream evidence, and does nothing if its own is already current.
JOB = "{PYTHON:q} -m draftgate.stages.runner {output:q}.json && touch {output:q}"


@functools.cache
def freeze():
    """Write the jobs' specs. What is forced is known only once Snakemake builds its DAG."""
    # A cluster job reads this file again, and must keep to the specs that it was submitted with.
    if workflow.is_main_process and workflow.dag_settings:
        forced = markers.forced(workflow.dag_settings)
        markers.drop(forced)
        if not workflow.output_settings.dryrun:
            markers.freeze(forced)


def needs(job):
    """The markers of the jobs that `job` reads or is gated on."""

    def markers_needed(wildcards):
        freeze()
        return markers.needs(job.format(**wildcards))

    return markers_needed


def alone(wildcards):
    """All cores, so that Snakemake starts nothing beside the job."""
    return workflow.cores


def publish():
    command = [PYTHON, "-m", "draftgate.pipeline.publish", "everything", *plan.overrides]
    return subprocess.run(command).returncode


onsuccess:
    if publish():
        raise WorkflowError("draftgate: the report or the MLflow index could not be refreshed")


onerror:
    publish()
