"""Build the configured drafters. An arm is one of them at one draft cap."""

import contextlib
import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from draftgate.backends.engine import EngineBackend
from draftgate.decoding.draft import AnyDrafter
from draftgate.drafters.recipe import Recipe
from draftgate.errors import ConfigError
from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.settings.baseline import DECLARED, DrafterSettings
from draftgate.subjects.engine.prediction import CostModel
from draftgate.subjects.engine.records import FreeDrafters
from draftgate.targets.protocol import Target


@dataclass(frozen=True, slots=True)
class Arm:
    name: str  # Of its drafter's config entry, or of a control.
    cap: int = 0
    drafter: AnyDrafter | None = None

    @property
    def id(self) -> str:
        return f"{self.name}@{self.cap}" if self.cap else self.name

    def backend(self, target: Target) -> EngineBackend:
        return EngineBackend(target, self.drafter, self.cap or 1)


@dataclass(frozen=True, slots=True)
class Fitted:
    """How far one drafter believes one of its sources, or their sum."""

    drafter: str
    source: str
    weight: float
    power: float
    examples: int  # These three are the drafter's, on the tokens that it was fitted to.
    prior_log_loss: float
    log_loss: float


CALIBRATIONS = Table("calibrations", Fitted)
Recipes = dict[str, tuple[Recipe, list[int]]]  # By the drafter's name, with its caps.
GENERATE, ORDINARY = Arm("generate"), Arm("ordinary")


def free_arms(job: Job, target: Target) -> list[Arm]:
    """Every entry of `drafters`, at each of its caps."""
    arms = []
    for name, (recipe, caps) in free_recipes(job).items():
        drafter = built(name, recipe, target)
        arms += [Arm(name, cap, drafter) for cap in caps]
    if not arms:
        raise ConfigError("every drafter needs n-grams; add train prompts, or set responses.path")
    return arms


def built(name: str, recipe: Recipe, target: Target) -> AnyDrafter:
    with _naming(name):
        return recipe.build(target, configured)


def free_recipes(job: Job) -> Recipes:
    return calibrated(uncalibrated_recipes(job), job, "draft_sweep")


def calibrated(recipes: Recipes, job: Job, swept_by: str) -> Recipes:
    """With the calibrations that the sweep fitted. That of an earlier release has none."""
    sweep = job if job.ingredients.job == swept_by else job.upstream(swept_by)
    if (sweep.folder / CALIBRATIONS.file).exists():
        rows = sweep.rows(CALIBRATIONS.name, Fitted)
        for name, (recipe, caps) in recipes.items():
            if own := {one.source: [one.weight, one.power] for one in rows if one.drafter == name}:
                arguments = {**recipe.arguments, "calibration": own}
                recipes[name] = replace(recipe, arguments=arguments), caps
    return recipes


def uncalibrated_recipes(job: Job) -> Recipes:
    costs, responses, recipes = CostModel.frozen(job).table, ngram_responses(job), {}
    for name, given in job.settings(FreeDrafters).drafters.items():
        entry = DrafterSettings.model_validate(given)
        inputs = {
            key.removeprefix(f"{name}."): job.input(key)
            for key in job.ingredients.inputs
            if key.startswith(f"{name}.")
        }
        inputs = {key: found for key, found in inputs.items() if not key.startswith(DECLARED)}
        with _naming(name):
            wanted = set(inspect.signature(get_object(entry.target)).parameters)
        wanted -= entry.arguments.keys()
        if "responses" in wanted and all(len(ids) < 2 for ids in responses):
            job.say(f"leaves out {name}: there are no train outputs or logs for its n-grams")
            continue
        recipe = Recipe(
            factory=entry.target,
            arguments=entry.arguments | {k: v for k, v in inputs.items() if isinstance(v, str)},
            files={key: found for key, found in inputs.items() if isinstance(found, Path)},
            takes_target="target" in wanted,
            responses=responses if "responses" in wanted else None,
            tau=entry.tau,
            costs=costs if entry.adaptive else None,
        )
        recipes[name] = recipe, sorted(set(entry.caps))
    return recipes


def configured(factory: str, arguments: Mapping[str, Any]) -> Any:
    return instantiate({"_target_": factory, **arguments}, _partial_=True, _convert_="all")


def ngram_responses(job: Job, without: Collection[str] = ()) -> list[list[int]]:
    """The target's outputs on the train split, but for some prompts; then the user's logs."""
    streams = job.upstream("target_streams")
    own, logged = streams.frame("streams"), streams.frame("responses")
    own = own[(own["split"] == "train") & ~own["prompt_id"].isin(without)]
    return [ids.tolist() for ids in (*own["tokens"], *logged["tokens"])]


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, InstantiationException, TypeError, ConfigError) as error:
        raise ConfigError(f"drafters.{name}: {' '.join(str(error).split())}") from error
