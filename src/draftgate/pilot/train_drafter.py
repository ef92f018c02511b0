"""SD-2: train one arm, and keep the checkpoint with the best acceptance on the tune split."""

from dataclasses import dataclass
from typing import Any

from draftgate.evidence.job import Job, Skip
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.pilot.limits import within_limits
from draftgate.pilot.records import DrafterJob, Trained
from draftgate.pilot.training import CURVE, drop_optimiser_state, training_inputs
from draftgate.training.drafting.assistant import AssistantRecipe, train_assistant
from draftgate.training.drafting.codec import NcmRecipe
from draftgate.training.drafting.eagle import EagleRecipe, train_eagle
from draftgate.training.drafting.head import HeadRecipe, train_head
from draftgate.training.drafting.ncm import train_ncm


@dataclass(frozen=True, slots=True)
class Training:
    kept_step: int
    teacher_tokens: int
    tokens_seen: int
    history_models: list[str]
    seconds: float


TRAINING = Table("training", Training)


def measure(job: Job) -> None:
    with within_limits(job) as left_s:
        settings = job.settings(DrafterJob)
        values: dict[str, Any] = settings.recipe.model_dump() | {"time_limit_s": left_s}
        inputs = training_inputs(job, settings.recipe.precision)
        match settings.kind:
            case "eagle":
                if not inputs.tune[0].layers:
                    raise Skip("an EAGLE-3 head reads layers, and this target shows none")
                done = train_eagle(EagleRecipe(**values), inputs)
            case "head":
                done = train_head(HeadRecipe(**values), inputs)
            case "assistant":
                done = train_assistant(AssistantRecipe(**values), inputs)
            case "ncm":
                codec = next(name for name in job.upstream_names if name.startswith("train_codec"))
                file = job.upstream(codec).folder / "codec.safetensors"
                recipe = NcmRecipe(**values, codec_time_limit_s=left_s)
                done = train_ncm(recipe, inputs, file)
    job.keep(done.path, private=True)
    job.write(CURVE, done.run.curve)
    sizes = done.teacher_tokens, done.tokens_seen
    job.write(
        TRAINING, [Training(done.run.kept_step, *sizes, [*done.history_models], done.seconds)]
    )
    drop_optimiser_state(job)


def derive(evidence: Evidence) -> Findings:
    (training,), curve = evidence.rows("training", Training), evidence.frame("curve")
    kept = curve[curve["step"] == training.kept_step].set_index("metric")["value"]
    summary = Trained(
        kept_step=training.kept_step,
        teacher_tokens=training.teacher_tokens,
        history_models=training.history_models,
        seconds=training.seconds,
        tune_first_draft=kept["first_draft"],
        tune_accepted_length=kept["accepted_length"],
    )
    reason = f"{kept['first_draft']:.1%} of first drafts accepted on the tune split"
    return Findings("passed", f"{reason}, at step {training.kept_step}", summary)
