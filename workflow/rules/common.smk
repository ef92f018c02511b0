# Plan the jobs, and define the words that the rules are written in.
#
#   needs(JOB, reads=, gates=)           The rules whose tables it reads, and those that must have
#                                        passed. A study uses those of them that it has. Write the
#                                        names out: the plan takes its edges from this text.
#   evidence(JOB)                        results/JOB/KEY/evidence.json, a link to the newest attempt
#   log_of(JOB)                          results/logs/JOB.KEY.log
#   alone                                All cores, for a job that runs a model
#   REQUESTS                             What the job asks of a cluster
#
# KEY hashes the job's code, settings and inputs, as its feature declares them in `jobs.py`.

import functools
import os
import subprocess
import sys

from draftgate.errors import DraftgateError
from draftgate.evidence.attempts import refuse_bundle
from draftgate.evidence.notes import one_line, take_notes
from draftgate.host.keeper import own_servers
from draftgate.pipeline.agenda import Agenda, jobs_named
from draftgate.pipeline.forecast import forecast
from draftgate.pipeline.outputs import Outputs
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.resources import request_of, requests


def refusing(action, *arguments, **keywords):
    try:
        return action(*arguments, **keywords)
    except (DraftgateError, OSError) as error:
        raise WorkflowError(f"draftgate: {one_line(error)}") from None


# The words as they were typed: Snakemake's own reading, as YAML, cuts a value at " #".
given = workflow.config_settings
typed = dict(word.split("=", 1) for word in given.config_args or [])
plan = refusing(Plan.for_snakemake, dict(given.config or {}) | typed, given.configfiles or [])
refusing(refuse_bundle, plan.root)
outputs = Outputs(plan)
own_servers()
if workflow.is_main_process and plan.root.is_dir():
    refusing(outputs.claim)

PLAN_FILE = str(plan.file_in(plan.jobs_folder))
REQUESTS = requests(plan, workflow.resource_settings.default_resources)
# These go by the environment, so that a command's text, which Snakemake records, never changes.
os.environ.update(DRAFTGATE_PYTHON=sys.executable, DRAFTGATE_PLAN=PLAN_FILE)
# All that a job says goes to its log and to the terminal, which is descriptor 3. `draftgate run`
# hides Snakemake's stderr, and names another descriptor for it.
PYTHON = 'exec 3>&${{DRAFTGATE_JOB_FD:-2}}; DRAFTGATE_BAR_FD=3 "$DRAFTGATE_PYTHON"'
LOGGED = "2>&1 | tee -i {log:q} >&3"
# The job checks its own upstream evidence, and does nothing if its own is already current.
RUN_JOB = f"{PYTHON} -m draftgate.pipeline.runner {{output:q}} {{log:q}} {LOGGED}"
PUBLISH = f"{PYTHON} -m draftgate.pipeline.publish"
RENDER_REPORT = f'{PUBLISH} report "$DRAFTGATE_PLAN" {LOGGED}'
RUN_JOB_AND_SHOW_VERDICT = f'{RUN_JOB}; if [ "${{{{DRAFTGATE_GOES_ON:-}}}}" = True ]; then {PUBLISH} verdict "$DRAFTGATE_PLAN"; fi'


@functools.cache
def agenda():
    """What is to run, and the jobs' specs. The targets are known only once the DAG is built."""
    asked = workflow.dag_settings
    if not (workflow.is_main_process and asked):
        return Agenda(plan)
    words = [*asked.forcerun, *(asked.targets if asked.forcetargets else ())]
    forced = set(plan.specs) if asked.forceall else jobs_named(plan, words)
    found = Agenda(plan, [*(asked.targets or ["all"]), *asked.forcerun], forced)
    runs = workflow.execution_settings is not None  # Not for --summary, --report or --dag.
    if runs and not plan.frozen:  # `draftgate run` has said it already.
        print(forecast(found), file=sys.stderr)
    if not runs or workflow.output_settings.dryrun:
        outputs.drop(found, runs=runs)
        return found
    refusing(outputs.freeze, found)
    os.environ.update(DRAFTGATE_GOES_ON=str(found.goes_on_after("serving_decision")))
    # A cluster job reads this file again, on other hardware and later. It must not plan afresh.
    given.config_args = [refusing(plan.as_argument, plan.jobs_folder)]
    return found


def needs(job, reads=(), gates=()):
    """Dates say nothing that the keys do not, so every input is `ancient`."""

    def evidence_needed(wildcards):
        return ancient(refusing(outputs.inputs, agenda(), job.format(**wildcards)))

    return evidence_needed


def stages(names):
    return lambda wildcards: outputs.with_open_gates(agenda(), names)


def other_targets(wildcards):
    return ancient(outputs.with_open_gates(agenda(), agenda().asked))


def evidence(job):
    return report(outputs.of(job), category="Evidence", labels={"job": job})


log_of = outputs.log


def alone(wildcards, rulename):
    """Here, all cores, so that Snakemake starts nothing beside the job."""
    if workflow.non_local_exec or workflow.remote_exec:
        return request_of(plan, rulename).threads
    return workflow.cores


def bases_first(wildcards):
    """The pilot's limits must not be used up by variants, whose names hold a `_`."""
    return -2 if "_" in wildcards.part else -1


def publish():
    command = [sys.executable, "-m", "draftgate.pipeline.publish", "everything", PLAN_FILE]
    return subprocess.run(command).returncode


onsuccess:
    if publish():
        raise WorkflowError("draftgate: the report or the MLflow index could not be refreshed")


onerror:
    publish()
    for note in take_notes(plan.jobs_folder):
        print(f"draftgate: {note}", file=sys.stderr)
