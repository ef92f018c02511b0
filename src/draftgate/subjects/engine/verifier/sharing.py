"""The fixtures in which rows share a pass, or requests a target: trees, batches, reentrancy."""

from dataclasses import replace

from draftgate.subjects.engine.verifier.cases import Counts, Scripted, Skip
from draftgate.subjects.engine.verifier.chains import Cases
from draftgate.subjects.engine.verifier.material import Material, free
from draftgate.subjects.engine.verifier.scripts import comb, flawed, forks, in_turn, opening, oracle

NO_TREES = "the target cannot branch"


def branches(counts: Counts) -> bool:
    return counts.depth < counts.drafted


def _three_jobs(m: Material) -> list[Scripted]:
    """They differ in prompt, in budget, and in draft length: 4, 2 and 0."""
    other = [(token + 1) % m.target.info.vocab_size for token in m.short[: len(m.short) // 2 + 1]]
    return [
        m.job(in_turn(flawed(4, 1), flawed(4, 2))),
        m.job(in_turn(oracle(2), flawed(2, 0)), 8, prompt=other),
        m.job(oracle(0), 7, prompt=m.short[-1:]),
    ]


def cancellation(m: Material) -> Cases:
    first, second, _ = _three_jobs(m)
    for rounds in (0, 1):
        jobs = replace(first, cancel_after=rounds), replace(second, joins_at=rounds + 1)
        yield free(f"after {rounds} rounds, then another request", *jobs, schedule="together")
    yield free("a closed stream, then its prompt again", first, schedule="after_closed_stream")


def reentrancy(m: Material) -> Cases:
    first, second, third = _three_jobs(m)
    yield free("A, B, then A again", first, second, first)
    yield free("a drafter calls generate", first, second, schedule="nested")
    yield free("interleaved streams", first, second, third, schedule="interleaved")


def best_chain(m: Material) -> Cases:
    job = m.job(forks(2), cap=9, verified=oracle(3), note="cannot branch")
    limits = {"can_branch": False}
    yield free("a tree on a target that cannot branch", job, limits=limits, every_row=True)


def tree(m: Material) -> Cases:
    for branch, name in ((2, "the last branch"), (0, "the first branch"), (None, "no branch")):
        if not m.target.info.can_branch:
            yield Skip(name, NO_TREES)
            continue
        # The second round reads the compacted path.
        job = m.job(opening(forks(branch), oracle(9) if branch is None else forks(1)), cap=9)
        yield free(name, job, every_row=True, needs=branches)


def widest_tree(m: Material) -> Cases:
    name, width = "a wrong sibling at every depth", max(m.max_draft, 2)
    if not m.target.info.can_branch:
        yield Skip(name, NO_TREES)
        return
    job = m.job(opening(comb(width), oracle(width)), width + 4, cap=width)
    yield free(name, job, every_row=True, needs=branches)


def ragged_batch(m: Material) -> Cases:
    jobs = _three_jobs(m)
    remark = "" if m.target.info.can_batch else "scored one forward after another"
    for order in ((0, 1, 2), (2, 0, 1), (1, 2, 0)):
        name = f"draft lengths {', '.join(str(4 - 2 * i) for i in order)}"
        permuted = [jobs[i] for i in order]
        yield free(name, *permuted, schedule="together", every_row=True, remark=remark)
    yield free("one prompt twice", jobs[0], m.job(oracle(4)), schedule="together", remark=remark)
    if not m.target.info.can_branch:
        yield Skip("trees beside chains", NO_TREES)
        return
    mixed = jobs[1], m.job(forks(2), cap=9), replace(jobs[2], script=comb(4))
    yield free("trees beside chains", *mixed, schedule="together", every_row=True)


def changing_batch(m: Material) -> Cases:
    first, second, third = _three_jobs(m)
    jobs = third, replace(first, cancel_after=2), replace(second, joins_at=3)
    late = m.job(oracle(4), 4, joins_at=5)
    yield free("joining, finishing and cancelling", *jobs, late, schedule="together")
