"""The pilot's trained drafters as arms."""

from dataclasses import replace
from typing import cast

from draftgate.drafters.learned.file import load_learned
from draftgate.drafters.pooling import ADDED
from draftgate.drafters.recipe import Learned, Recipe
from draftgate.evidence.job import Job, Skip
from draftgate.evidence.names import EAGER, PILOT_PREFIX
from draftgate.pilot.contest import TEACHER_NGRAMS, curve_point
from draftgate.pilot.records import Candidates, Entry, PilotSweep, SweepJob
from draftgate.pilot.training import shard_files
from draftgate.subjects.engine.arms import Arm, Recipes, calibrated, configured, ngram_responses
from draftgate.subjects.engine.prediction import CostModel
from draftgate.targets.protocol import Target
from draftgate.training.drafting.shards import read_shard


def trained_entries(job: Job) -> dict[str, Entry]:
    """The arms whose training was not skipped."""
    entries = job.settings(Candidates).arms
    verdicts = {name: job.upstream(entry.trained_by).manifest for name, entry in entries.items()}
    trained = {name: entries[name] for name in entries if verdicts[name].verdict == "passed"}
    if not trained:
        raise Skip(next(iter(verdicts.values())).reason)
    return trained


def trained_file(job: Job, trained_by: str, shape: str = "chain") -> Learned:
    return Learned(job.upstream(trained_by).folder / "drafter.safetensors", load_learned, shape)


def entry_recipe(job: Job, entry: Entry, shape: str = "") -> Recipe:
    return Recipe(learned=trained_file(job, entry.trained_by, shape or entry.shape), tau=entry.tau)


def pilot_arms(job: Job, target: Target) -> list[Arm]:
    return [
        Arm(name, cap, drafter)
        for name, (recipe, caps) in pilot_recipes(job).items()
        for drafter in [recipe.build(target, configured)]
        for cap in caps
    ]


def pilot_recipes(job: Job) -> Recipes:
    """The candidates, each merged one under both policies, and the points of the learning curves.

    A tree that has stopped asking a weak drafter would show none of its progress, so a merged
    curve is eager.
    """
    recipes = calibrated(candidate_recipes(job), job, PilotSweep.JOB)
    for name in [name for name in recipes if name.endswith("_merged")]:
        recipe, caps = recipes[name]
        scales = dict(recipe.arguments.get("calibration", {}))
        scales.pop(ADDED, None)
        arguments = {**recipe.arguments, "calibration": scales}
        recipes[name + EAGER] = replace(recipe, arguments=arguments), caps
    curves = job.settings(SweepJob).curves if job.ingredients.job == PilotSweep.JOB else {}
    for base, jobs in curves.items():
        alone = PILOT_PREFIX + base
        for name in sorted(recipes.keys() & {alone, f"{alone}_merged{EAGER}"}):
            recipe, caps = recipes[name]
            for one in jobs:
                if job.upstream(one).manifest.verdict == "passed":
                    learned = trained_file(job, one, cast(Learned, recipe.learned).shape)
                    recipes[curve_point(name, one)] = replace(recipe, learned=learned), caps[-1:]
    return recipes


def candidate_recipes(job: Job) -> Recipes:
    """Each candidate, and a control that has the teacher's text as n-grams but no training.

    Without that control, a merged candidate could take credit for what the text alone gives.
    """
    entries, costs = trained_entries(job), CostModel.frozen(job)
    responses = ngram_responses(job)
    responses += [
        one.outputs.tolist() for path in shard_files(job) for one in read_shard(path).streams
    ]
    auto = "draftgate.drafters.auto.Auto"
    tree = Recipe(factory=auto, arguments={"floor": 0}, responses=responses, costs=costs.table)
    widest = [costs.widest - 1]
    recipes = {TEACHER_NGRAMS: (tree, widest)}
    for name, entry in entries.items():
        recipes[PILOT_PREFIX + name] = entry_recipe(job, entry), sorted(set(entry.caps))
        if name in job.settings(Candidates).merged:
            merged = replace(tree, learned=trained_file(job, entry.trained_by))
            recipes[f"{PILOT_PREFIX}{name}_merged"] = merged, widest
    return recipes
