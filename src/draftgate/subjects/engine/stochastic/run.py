"""Run the three layers of the stochastic gate. `verdict.verdict` judges the record."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from draftgate.decoding.options import Options, prompt_tokens
from draftgate.decoding.transform import Transform
from draftgate.errors import ConfigError, UnsupportedError
from draftgate.host.progress import track
from draftgate.stats.regret import CEILING, MULTIPLE, Limits
from draftgate.subjects.engine.stochastic.enumerable import enumerable_cases
from draftgate.subjects.engine.stochastic.exact import enumerate_case
from draftgate.subjects.engine.stochastic.lenient import lenient_distances
from draftgate.subjects.engine.stochastic.records import Declared, Planned, Record
from draftgate.subjects.engine.stochastic.replayed import POSITIONS, replayed_cases
from draftgate.subjects.engine.stochastic.state import NEW_TOKENS, check_state, reference_noise
from draftgate.subjects.engine.stochastic.statistical import departures, whole_outputs
from draftgate.subjects.engine.stochastic.verdict import LAW_TOLERANCE
from draftgate.targets.protocol import Target

FEWEST_DRAWS = 100
_DRAWN_CASES = ("point_mass", "eos_inside", "top_k", "sampled_tree", "factorised")


def run_gate(
    target: Target,
    reference_model: Any,
    prompts: Mapping[str, list[int]],
    *,
    temperature: float,
    top_k: int | None = None,
    top_p: float | None = None,
    lenience: float = 0.0,
    draws: int = 2000,
    alpha: float = 0.001,
    seed: int = 0,
    noise_multiple: float = MULTIPLE,
    ceiling: float = CEILING,
) -> Record:
    """`reference_model` is an untouched instance of the checkpoint. Time grows with the prompts.

    The layers always test exact acceptance. A `lenience` adds that policy's distance from it.
    """
    given = Options(temperature=temperature, top_k=top_k, top_p=top_p, lenience=lenience, seed=seed)
    options = replace(given, lenience=0.0, eos_token_id=[])
    named = [(name, prompt_tokens(ids, target.info.vocab_size)) for name, ids in prompts.items()]
    _check(target, named, temperature, draws, alpha)
    applied = Transform.resolve(target.generation_config, temperature, top_k, top_p)
    # A short neighbour makes the batch ragged, and a batch even of a single prompt.
    ragged = [*named, (f"{named[0][0]}/start", named[0][1][:5])]
    noises = reference_noise(reference_model, ragged, seed)
    limits = Limits.of(noises, target.info.dtype, noise_multiple)
    if blind := limits.blind(ceiling):
        raise UnsupportedError(f"the stochastic gate {blind}")
    declared = Declared(
        temperature=applied.temperature,
        top_k=applied.top_k,
        top_p=applied.top_p,
        min_p=applied.min_p,
        lenience=lenience,
        draws=draws,
        alpha=alpha,
        seed=seed,
        dtype=target.info.dtype,
        logit_tolerance=limits.row,
    )

    cases = enumerable_cases()
    replays = [one for each in named for one in replayed_cases(target, *each, options, seed)]
    experiments = [whole_outputs(case) for case in cases if case.name in _DRAWN_CASES]
    experiments += [departures(replay) for replay in replays]
    groups = {"chain": [[one] for one in named], "batch": [ragged]}
    if target.info.can_branch:
        groups["tree"] = groups["chain"]
    lenient = [one for one in replays if lenience and not one.case.name.endswith("/tree")]
    plan = [
        *(Planned("exact", case.name, len(LAW_TOLERANCE)) for case in cases),
        *(Planned("statistical", one.case.name, len(one.probabilities)) for one in experiments),
        *(Planned("state", mode, sum(map(len, group))) for mode, group in groups.items()),
        *(Planned("lenient", one.case.name, POSITIONS) for one in lenient),
    ]

    record = Record(declared, plan, exact=[], cells=[], branches=[], state=[], lenient=[])
    for case in track(cases, "stochastic_gate: exact"):
        for arithmetic in LAW_TOLERANCE:
            row, branches = enumerate_case(case, arithmetic)
            record.exact.append(row)
            record.branches.append(branches)
    for experiment in track(experiments, "stochastic_gate: draws"):
        cells, branches = experiment.draw(draws, seed)
        record.cells.extend(cells)
        record.branches.append(branches)
    for mode, group in track([*groups.items()], "stochastic_gate: state"):
        for together in group:
            record.state.extend(check_state(target, reference_model, mode, together, options, seed))
    for replay in lenient:
        record.lenient.extend(lenient_distances(replay, lenience))
    return record


def _check(
    target: Target, named: list[tuple[str, list[int]]], temperature: float, draws: int, alpha: float
) -> None:
    if not temperature:
        raise ConfigError("the stochastic gate needs a temperature above 0")
    if not isinstance(draws, int) or draws < FEWEST_DRAWS:
        raise ConfigError(f"draws must be an integer of at least {FEWEST_DRAWS}, not {draws!r}")
    if not 0 < alpha < 1:
        raise ConfigError(f"alpha must lie between 0 and 1, not {alpha!r}")
    if not named:
        raise ConfigError("the stochastic gate needs at least one prompt")
    limit = target.info.context_limit
    for name, prompt in named:
        if limit is not None and len(prompt) + NEW_TOKENS > limit:
            raise ConfigError(
                f"prompt {name} leaves fewer than {NEW_TOKENS} tokens of the context of {limit}; "
                "give the gate shorter prompts"
            )
