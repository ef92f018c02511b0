"""SD-2: the NCM's codec. If it cannot reconstruct held-out text, the NCM arms are skipped."""

from dataclasses import asdict

from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.pilot.limits import within_limits
from draftgate.pilot.records import CodecJob, Reconstructed
from draftgate.pilot.training import CURVE, drop_optimiser_state, training_inputs
from draftgate.training.drafting.codec import NcmRecipe, Reconstruction, train_codec

RECONSTRUCTION = Table("reconstruction", Reconstruction)


def measure(job: Job) -> None:
    with within_limits(job) as left_s:
        given = dict(job.settings(CodecJob).recipe)
        recipe = NcmRecipe(**given, time_limit_s=left_s, codec_time_limit_s=left_s)
        trained = train_codec(recipe, training_inputs(job, recipe.codec_schedule().precision))
    job.keep(trained.path, private=True)
    job.write(CURVE, trained.run.curve)
    job.write(RECONSTRUCTION, [trained.reconstruction])
    drop_optimiser_state(job)


def derive(evidence: Evidence) -> Findings:
    (found,) = evidence.rows("reconstruction", Reconstruction)
    needed = evidence.settings(CodecJob).min_reconstruction
    reason = (
        f"the codec reconstructs {found.accuracy:.1%} of held-out tokens (its vocabulary covers "
        f"{found.coverage:.1%})"
    )
    summary = Reconstructed(**asdict(found))
    if found.accuracy < needed:
        return Findings("skipped", f"{reason}, below the {needed:.0%} that an NCM needs", summary)
    return Findings("passed", reason, summary)
