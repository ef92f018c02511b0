"""The verifier gate: every fixture, on the configured target."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from draftgate.errors import ConfigError, UnsupportedError
from draftgate.evidence.public import public_line
from draftgate.host.progress import track
from draftgate.stats.regret import CEILING, MULTIPLE, Limits
from draftgate.subjects.engine.verifier import chains, reuse, sharing
from draftgate.subjects.engine.verifier.cases import Case, Skip
from draftgate.subjects.engine.verifier.material import FREE, SHORT_BUDGET, Material
from draftgate.subjects.engine.verifier.probe import ContractError
from draftgate.subjects.engine.verifier.records import GateRecord
from draftgate.subjects.engine.verifier.reference import Reference
from draftgate.subjects.engine.verifier.scripts import comb, flawed, in_turn, oracle, runner_up
from draftgate.subjects.engine.verifier.trial import Trial
from draftgate.subjects.engine.verifier.verdict import FIXTURES
from draftgate.targets.protocol import Target

NOISE_CASE = "the reference's noise"
_BUILDERS = vars(chains) | vars(sharing) | vars(reuse)  # Each fixture has a function of its name.


def run_gate(
    target: Target,
    reference_model: Any,
    prompts: Mapping[str, Sequence[int]],
    *,
    max_new_tokens: int,
    max_draft: int,
    prompt_reuse: bool = False,
    noise_multiple: float = MULTIPLE,
    ceiling: float = CEILING,
) -> GateRecord:
    """Check `target` against `reference_model`, an untouched instance of the same checkpoint.

    The reference's own noise fixes the limits first. Every prompt is decoded whole under the
    checkpoint's own settings. The many small cases then run on the tail of the first. `verdict`
    decides from the record's checks.
    """
    if not prompts or not all(prompts.values()):
        raise ConfigError("the verifier gate needs at least one prompt, and none may be empty")
    if min(max_new_tokens, max_draft) < 1:
        raise ConfigError("the verifier gate needs max_new_tokens and max_draft of 1 or more")
    record, reference = GateRecord(), Reference(reference_model, target.tokenizer)
    materials = {
        prompt_id: Material(target, reference, prompt, max_new_tokens, max_draft)
        for prompt_id, prompt in prompts.items()
    }
    first = next(iter(materials))

    def trial_of(fixture: str, prompt_id: str = first) -> Trial:
        limits = Limits.of(record.noise, target.info.dtype, noise_multiple)
        return Trial(target, reference, limits, record, fixture, prompt_id)

    with _failing(trial_of("no_proposal"), NOISE_CASE):
        for name, prompt, budget, settings in track([*_heard(materials)], "verifier_gate: noise"):
            record.noise.extend(reference.noise(name, prompt, budget, settings))
    if blind := (trial := trial_of("no_proposal")).limits.blind(ceiling):
        trial.note(NOISE_CASE, "failed", blind)
    if record.checks:
        return record

    for prompt_id, material in track([*materials.items()], "verifier_gate: whole prompts"):
        for fixture, case in _whole_prompt(material):
            _run(trial_of(fixture, prompt_id), case)
    fixtures = [name for name, mode in FIXTURES.items() if prompt_reuse or mode != "reuse"]
    for fixture in track(fixtures, "verifier_gate: short fixtures"):
        trial = trial_of(fixture)
        with _failing(trial, "set-up"):
            for short in _BUILDERS[fixture](materials[first]):
                _run(trial, short)
    return record


def _heard(materials: Mapping[str, Material]) -> Iterator[tuple[str, Any, int, dict[str, Any]]]:
    """Each kind of prompt that the cases use, since their noise differs."""
    name, m = next(iter(materials.items()))
    yield f"{name}/short", m.short, m.fit(SHORT_BUDGET), FREE
    yield f"{name}/one token", m.short[-1:], m.fit(SHORT_BUDGET), FREE
    for name, m in materials.items():
        yield name, m.prompt, m.budget, {}


def _whole_prompt(m: Material) -> Iterator[tuple[str, Case]]:
    width = m.max_draft
    yield "no_proposal", m.whole("whole prompt, ordinary decoding", None)
    yield "no_proposal", m.whole("whole prompt", oracle(0))
    yield "oracle_proposal", m.whole("whole prompt", oracle(width), needs=lambda c: c.accepted > 0)
    seconds = runner_up(m.reference.runners_up[tuple(m.prompt)])
    yield "wrong_first_token", m.whole("whole prompt, runners-up", seconds)
    flaws = in_turn(*(flawed(width, depth) for depth in range(width)))
    yield "later_mismatch", m.whole("whole prompt", flaws, needs=lambda c: c.accepted < c.drafted)
    if m.target.info.can_branch:
        yield "widest_tree", m.whole("whole prompt", comb(width), needs=sharing.branches)


def _run(trial: Trial, case: Case | Skip) -> None:
    if isinstance(case, Skip):
        trial.note(case.name, "not_applicable", case.reason)
        return
    with _failing(trial, case.name):
        trial.run(case)


@contextmanager
def _failing(trial: Trial, case: str) -> Iterator[None]:
    """An exception is a failed check. Most messages stay out of it: they may quote the prompt."""
    try:
        yield
    except ContractError as error:
        trial.note(case, "failed", str(error))
    except UnsupportedError as error:
        trial.note(case, "failed", public_line(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{frame.name} ({Path(frame.filename).name}:{frame.lineno})"
        trial.note(case, "failed", f"error: {type(error).__name__} in {place}")
