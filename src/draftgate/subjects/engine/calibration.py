"""Calibrate the confidences of a study's `auto` drafters, on requests that are not timed."""

import inspect
from collections import defaultdict
from dataclasses import replace
from typing import Any, cast

from hydra.utils import get_object

from draftgate.backends.engine import EngineBackend
from draftgate.drafters.auto import Auto
from draftgate.drafters.recipe import Recipe
from draftgate.evidence.job import Job, Rows
from draftgate.study.prompts import Encoded, by_document, prompts_of, spread
from draftgate.study.records import Requests
from draftgate.subjects.engine.arms import (
    CALIBRATIONS,
    Fitted,
    Recipes,
    built,
    ngram_responses,
    uncalibrated_recipes,
)
from draftgate.targets.protocol import Target
from draftgate.targets.reuse import held
from draftgate.training.drafting.pooling import Example, Listener, fit, log_loss

_PROMPTS, _TOKENS, _CAP = 12, 64, 8  # Some 700 examples, for ten numbers at most.


def calibrate_free(job: Job, target: Target) -> None:
    """On the train split. Without train prompts, the `calibrations` table is empty."""
    train = prompts_of(job, "train")
    prompts = spread(by_document(train, 2)[0], _PROMPTS) if train else []
    documents = {prompt.document for prompt in prompts}
    # N-grams that had counted these very outputs would look far surer than they are.
    responses = ngram_responses(job, {one.prompt_id for one in train if one.document in documents})
    has_text = any(len(ids) > 1 for ids in responses)
    recipes = {
        name: (replace(recipe, responses=recipe.responses and responses), caps)
        for name, (recipe, caps) in uncalibrated_recipes(job).items()
        if prompts and (has_text or recipe.responses is None)
    }
    calibrate(job, target, recipes, prompts)


def calibrate(job: Job, target: Target, recipes: Recipes, prompts: list[Encoded]) -> None:
    """Write the `calibrations` table, for those of `recipes` that take one."""

    def rows(_: object) -> Rows:
        drafters, cap = dict[str, Auto](), 1
        for name, (recipe, caps) in recipes.items():
            if _wants_calibration(recipe):
                drafters[name] = cast(
                    Auto, built(name, replace(recipe, tau=0.0, costs=None), target)
                )
                cap = max(cap, min(caps[-1], _CAP))
        # A request yields one kind of features. Drafters that read none go with the first.
        kinds = [*dict.fromkeys(one.features for one in drafters.values())]
        kinds = [kind for kind in kinds if kind] or kinds
        groups = [
            {name: one for name, one in drafters.items() if (one.features or kinds[0]) == kind}
            for kind in kinds
        ]
        some = spread(prompts, _PROMPTS)
        return {
            CALIBRATIONS: [r for own in groups if own for r in _fitted(job, target, own, some, cap)]
        }

    job.in_shards([CALIBRATIONS], [target], rows)


def _fitted(
    job: Job, target: Target, drafters: dict[str, Auto], prompts: list[Encoded], cap: int
) -> list[Fitted]:
    decoding, seed = job.settings(Requests).decoding, job.settings(Requests).seed
    listener, examples = Listener(drafters), defaultdict[str, list[Example]](list)
    for prompt in prompts:
        query = prompt.query(decoding, seed)
        query = replace(query, max_new_tokens=min(query.max_new_tokens, _TOKENS))
        with held(target, keep=False):
            tokens = EngineBackend(target, listener, cap).answer(query).tokens
        for name, found in listener.examples([*prompt.tokens, *tokens]).items():
            examples[name] += found
    return [row for name, one in drafters.items() for row in _rows(name, one, examples[name])]


def _wants_calibration(recipe: Recipe) -> bool:
    made: Any = recipe.factory and get_object(recipe.factory)
    takes_it = isinstance(made, type) and issubclass(made, Auto)
    return (
        takes_it and "calibration" in inspect.signature(made).parameters.keys() - recipe.arguments
    )


def _rows(name: str, drafter: Auto, examples: list[Example]) -> list[Fitted]:
    sources = list(drafter.parts)
    scales = fit(examples, sources)
    return [
        Fitted(
            drafter=name,
            source=source,
            weight=weight,
            power=power,
            examples=len(examples),
            prior_log_loss=log_loss(examples, sources, {}),
            log_loss=log_loss(examples, sources, scales),
        )
        for source, (weight, power) in scales.items()
    ]
