# Plan the jobs, and set their markers right from the evidence.
# A rule says `input: needs(JOB)`, `output: markers.of(JOB)` and `shell: JOB`, and adds
# `threads: alone` if it runs a model. Its resources come from here.

import functools
import subprocess
import sys

from draftgate.errors import DraftgateError
from draftgate.evidence.notes import one_line, take_notes
from draftgate.host.keeper import own_servers
from draftgate.pipeline.forecast import forecast
from draftgate.pipeline.markers import Markers
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.resources import request_of


def refusing(action, *arguments):
    try:
        return action(*arguments)
    except (DraftgateError, OSError) as error:
        raise WorkflowError(f"draftgate: {one_line(error)}") from None


# The words as they were typed: Snakemake's own reading, as YAML, cuts a value at " #".
typed = dict(word.split("=", 1) for word in workflow.config_settings.config_args or [])
plan = refusing(Plan.for_snakemake, config | {key: typed[key] for key in typed.keys() & {"set"}})
markers = Markers(plan)
own_servers()
if workflow.is_main_process and plan.root.is_dir():
    refusing(markers.claim)

PYTHON = sys.executable
PLAN_FILE = str(plan.file_in(plan.jobs_folder))
# `draftgate run` hides Snakemake's stderr, and has the jobs speak on stdout.
FINISH = " 2>&${{DRAFTGATE_JOB_FD:-2}} && touch {output:q}"
# The job checks its own upstream evidence, and does nothing if its own is already current.
JOB = "{PYTHON:q} -m draftgate.stages.runner {output:q}.json" + FINISH


@functools.cache
def freeze():
    """Write the jobs' specs. What is forced is known only once Snakemake builds its DAG."""
    if not (workflow.is_main_process and workflow.dag_settings):
        return
    forced = markers.forced(workflow.dag_settings)
    if not plan.frozen:  # `draftgate run` has said it already.
        print(forecast(markers, workflow.dag_settings.targets, forced), file=sys.stderr)
    if workflow.output_settings.dryrun:
        markers.drop(forced)
        return
    refusing(markers.freeze, forced)
    # A cluster job reads this file again, on other hardware and later. It must not plan afresh.
    workflow.config_settings.config_args = [refusing(plan.as_argument, plan.jobs_folder)]


def needs(job):
    """The markers of the jobs that `job` reads or is gated on."""

    def markers_needed(wildcards):
        freeze()
        return refusing(markers.needs, job.format(**wildcards))

    return markers_needed


def goes_on_after(stage):
    """A run that ends with this stage prints its result anyway."""
    asked = set(workflow.dag_settings.targets) or {"all"}
    return asked != {stage} and (asked, plan.stages_of("all")) != ({"all"}, [stage])


def alone(wildcards, rulename):
    """Here, all cores, so that Snakemake starts nothing beside the job."""
    if workflow.non_local_exec or workflow.remote_exec:
        return request_of(plan, rulename).threads
    return workflow.cores


def add_resources(defaults):
    """Each rule starts from a copy of Snakemake's defaults, so these reach every later rule."""
    given = defaults.get("slurm_extra")

    def slurm_extra(wildcards, input, attempt, threads, rulename, async_run):
        context = dict(input=input, attempt=attempt, threads=threads, async_run=async_run)
        flags = [given.evaluate(wildcards, rulename=rulename, **context).value]
        flags += ["--exclusive"] * request_of(plan, rulename).exclusive
        return " ".join(filter(None, flags)) or None

    defaults["slurm_extra"] = slurm_extra
    if "runtime" not in defaults:
        defaults["runtime"] = lambda wildcards, rulename: request_of(plan, rulename).runtime_min
    if defaults.get("mem_mb").raw in (None, defaults.DEFAULTS["full"]["mem"]):
        defaults["mem_mb"] = lambda wildcards, rulename: request_of(plan, rulename).mem_mb


add_resources(workflow.resource_settings._parsed_default_resources)


def publish():
    command = [PYTHON, "-m", "draftgate.pipeline.publish", "everything", PLAN_FILE]
    return subprocess.run(command).returncode


onsuccess:
    if publish():
        raise WorkflowError("draftgate: the report or the MLflow index could not be refreshed")


onerror:
    publish()
    for note in take_notes(plan.jobs_folder):
        print(f"draftgate: {note}", file=sys.stderr)
