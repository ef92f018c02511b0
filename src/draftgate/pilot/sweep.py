"""SD-2: screen each candidate on the tune split, and freeze its prediction before the test."""

from functools import partial

from draftgate.evidence.job import Job
from draftgate.evidence.names import CURVE_MARK, POOLED
from draftgate.evidence.view import Evidence, Findings
from draftgate.pilot.candidates import candidate_recipes, pilot_arms, trained_entries
from draftgate.pilot.records import PilotSweep, SweepJob
from draftgate.pilot.training import frozen_parts, tune_streams
from draftgate.study.prompts import prompts_of, spread
from draftgate.subjects.engine.calibration import calibrate
from draftgate.subjects.engine.screening import PREDICTIONS, Screening
from draftgate.subjects.engine.sweep import Recording, sweep
from draftgate.subjects.engine.target import open_certified


def measure(job: Job) -> None:
    trained_entries(job)
    tune, recordings = prompts_of(job, "tune"), {}
    settings = job.settings(SweepJob)
    decoding = settings.decoding
    if not (decoding.temperature or decoding.from_log):  # The teacher's are greedy, to one budget.
        frozen = frozen_parts(job)
        recordings = {
            prompt.prompt_id: Recording(stream.outputs.tolist(), partial(frozen.features, stream))
            for prompt, stream in zip(tune, tune_streams(job), strict=True)
        }
    target = open_certified(job)  # After the parts, so that the device never holds two models.
    prompts = spread(tune, settings.prompts)
    calibrate(job, target, candidate_recipes(job), prompts)
    sweep(job, target, pilot_arms(job, target), prompts, recordings)


def derive(evidence: Evidence) -> Findings:
    rows = Screening.of(evidence).ranking()
    pooled = (row for row in rows if row[0].stratum == POOLED)
    best, _, figures = next(row for row in pooled if CURVE_MARK not in row[0].arm)
    reason = f"the best on the tune split is {best.arm}, predicted {figures.predicted_speedup:.2f}x"
    summary = PilotSweep(best_arm=best.arm, policy=evidence.settings(SweepJob).decoding.policy)
    return Findings("passed", reason, summary, {PREDICTIONS: rows})
