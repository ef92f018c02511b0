"""A script: run each job of a finished study again, so that it meets an error of other code.

Every drafter raises one. A job that asks no drafter gets one in place of its own work. The last
line says which it was for each job.
"""

import importlib
import json
import sys
from unittest import mock

from draftgate.drafters.auto import Auto
from draftgate.drafters.recipe import Recipe
from draftgate.evidence.layout import evidence_link
from draftgate.evidence.notes import take_notes
from draftgate.pipeline import runner
from draftgate.pipeline.outputs import write_spec
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.publish import publish


def fail(*_):
    raise KeyError("Zanzibar's dose")


class Failing(Auto):
    """The sweep calibrates an `Auto` first, and asks it for its source."""

    start = source = fail


def fails(plan, spec):
    again = spec.model_copy(update={"supersedes": plan.store().newest(spec.name, spec.key)})
    write_spec(plan, again)
    return runner.main(evidence_link(plan.root, spec.name, spec.key)) == 1


def main():
    plan, ended = Plan(sys.argv[1:]), {}
    for name, spec in reversed(plan.specs.items()):  # What a job reads is then still whole.
        if plan.store().standing(name, spec.key).state != "passed":
            continue
        drafts = spec.timed and spec.ingredients.settings.keys() & {"drafters", "arms"}
        if drafts and name != "decision_timing":  # The tiny baseline leaves it nothing to time.
            ended[name] = "drafter"
            planted = mock.patch.object(Recipe, "build", return_value=Failing())
        else:
            ended[name], stage = "own work", importlib.import_module(spec.module)
            planted = mock.patch.object(stage, "measure", fail, create=True)
        with planted:
            assert fails(plan, spec), name
    take_notes(plan.jobs_folder)
    publish(plan)
    print(json.dumps(ended))


if __name__ == "__main__":
    main()
