"""Build the configured drafters. An arm is one of them at one draft cap."""

import inspect
from dataclasses import dataclass
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from draftgate.analysis.prediction import CostModel
from draftgate.backends.engine import EngineBackend
from draftgate.decoding.draft import AnyDrafter
from draftgate.drafters.policies import with_policy
from draftgate.errors import ConfigError
from draftgate.experiment.job import Job
from draftgate.settings.baseline import DrafterSettings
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


GENERATE, ORDINARY = Arm("generate"), Arm("ordinary")


def free_arms(job: Job, target: Target) -> list[Arm]:
    """Every entry of `drafters`, at each of its caps."""
    costs, responses = CostModel.frozen(job), ngram_responses(job)
    arms = []
    for name, entry in job.settings("drafters", dict[str, DrafterSettings]).items():
        drafter = _build(job, name, entry, {"target": target, "responses": responses}, costs)
        if drafter is None:
            job.say(f"leaves out {name}: there are no train outputs or logs for its n-grams")
        else:
            arms += [Arm(name, cap, drafter) for cap in sorted(set(entry.caps))]
    if not arms:
        raise ConfigError("every drafter needs n-grams; add train prompts, or set responses.path")
    return arms


def ngram_responses(job: Job) -> list[list[int]]:
    """The target's outputs on the train split, then the user's logged responses."""
    streams = job.upstream("target_streams")
    own, logged = streams.frame("streams"), streams.frame("responses")
    return [
        ids.tolist() for ids in (*own.loc[own["split"] == "train", "tokens"], *logged["tokens"])
    ]


def _build(
    job: Job, name: str, entry: DrafterSettings, offered: dict[str, Any], costs: CostModel
) -> AnyDrafter | None:
    arguments = entry.arguments
    for key in ("model", "path"):
        if job.has_input(f"{name}.{key}"):
            arguments[key] = str(job.input(f"{name}.{key}"))
    try:
        wanted = inspect.signature(get_object(entry.target)).parameters
        factory = instantiate(
            {"_target_": entry.target, **arguments}, _partial_=True, _convert_="all"
        )
        given = {key: offered[key] for key in offered if key in wanted and key not in arguments}
        if "responses" in given and all(len(ids) < 2 for ids in given["responses"]):
            return None
        drafter = factory(**given)
        return with_policy(drafter, tau=entry.tau, costs=costs.table if entry.adaptive else None)
    except (ImportError, InstantiationException, TypeError, ConfigError) as error:
        raise ConfigError(f"drafters.{name}: {' '.join(str(error).split())}") from error
