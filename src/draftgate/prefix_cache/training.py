"""PC-2: train the Sudoku checkpoint that the bench measures."""

from dataclasses import asdict, dataclass

from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.prefix_cache.model import CHECKPOINT, open_device
from draftgate.prefix_cache.records import Trained, TrainingJob
from draftgate.settings.prefix_cache import PartSettings, RecipeSettings
from draftgate.training.schedule import Schedule
from draftgate.training.sudoku import Part, SudokuRecipe, train_sudoku


@dataclass(frozen=True, slots=True)
class CurveRow:
    part: str
    metric: str
    step: int
    value: float


@dataclass(frozen=True, slots=True)
class PartRow:
    part: str
    steps: int
    kept_step: int
    elapsed_s: float  # Over all resumes.


CURVE = Table("curve", CurveRow)
PARTS = Table("parts", PartRow)
_CODEBOOK_SIZE = 16
_WARMUP_SHARE = 0.05


def sudoku_recipe(settings: RecipeSettings) -> SudokuRecipe:
    def part(own: PartSettings) -> Part:
        schedule = Schedule(
            steps=own.steps,
            learning_rate=own.learning_rate,
            warmup_steps=int(_WARMUP_SHARE * own.steps),
            evaluate_every=own.evaluate_every,
            time_limit_s=settings.time_limit_s,
            precision=settings.precision,
        )
        return Part(own.width, own.heads, own.layers, own.batch, schedule)

    return SudokuRecipe(
        size=settings.size,
        levels=tuple(settings.levels),
        codebook_size=_CODEBOOK_SIZE,
        pool_boards=settings.pool_boards,
        validation_boards=settings.validation_boards,
        codec=part(settings.codec),
        generator=part(settings.generator),
    )


def measure(job: Job) -> None:
    settings = job.settings(TrainingJob)
    device, recipe = open_device(job, settings.recipe.precision), sudoku_recipe(settings.recipe)
    # Like any shard, the states to resume from last until the job has finished.
    trained = train_sudoku(recipe, job.folder / "shards", settings.seed, device)
    job.keep(trained.checkpoint.replace(job.folder / CHECKPOINT), private=False)
    runs = {"codec": trained.codec, "generator": trained.generator}.items()
    job.write(CURVE, [CurveRow(part, **asdict(point)) for part, run in runs for point in run.curve])
    job.write(
        PARTS,
        [PartRow(part, run.curve[-1].step, run.kept_step, run.elapsed_s) for part, run in runs],
    )


def derive(evidence: Evidence) -> Findings:
    codec, generator = evidence.rows("parts", PartRow)
    validation = {
        point.metric: point.value
        for point in evidence.rows("curve", CurveRow)
        if (point.part, point.step) == (generator.part, generator.kept_step)
        and point.metric not in ("batch_loss", "train_loss", "learning_rate")
    }
    summary = Trained(
        codec_steps=codec.steps,
        generator_steps=generator.steps,
        kept_step=generator.kept_step,
        training_s=codec.elapsed_s + generator.elapsed_s,
        validation=validation,
    )
    reason = (
        f"step {generator.kept_step:,} of {generator.steps:,} solves "
        f"{validation['solved_easy']:.1%} of the easy validation boards"
    )
    return Findings("passed", reason, summary)
