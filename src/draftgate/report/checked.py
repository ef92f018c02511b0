"""What was checked of a server's answers, in its clients' terms, and where to see them."""

from collections.abc import Iterator

from draftgate.report.basis import Basis
from draftgate.report.text import several
from draftgate.study.verdicts import ClientChecks, Decision
from draftgate.subjects.server.records import PAGE, script_name


def what_was_checked(decision: Decision) -> str:
    if not (own := decision.checked):
        return ""
    found = [*_counts(own)]
    if (itself := decision.against_itself) and itself.greedy:
        changes = f"{itself.changed} of {itself.greedy}"
        found.append(f"the ordinary server changes {changes} against itself under load")
    text = f"Checked: {several(own.greedy + own.sampled, 'answer')}"
    if decision.covered is not None:
        text += f", which stand for {covered_share(decision.covered)} of the requests"
    if own.features:
        text += f", with {', '.join(own.features)}"
    return f"{text}. Of these: {'; '.join(found)}."


def covered_share(covered: float) -> str:
    """Rounded down, so that a few requests left out never read as 100%."""
    return f"{int(1000 * covered) / 10:g}%"


def _counts(own: ClientChecks) -> Iterator[str]:
    for what, (arm, ordinary, pairs) in (("JSON", own.json_valid), ("tool calls", own.calls_valid)):
        if pairs and arm == ordinary:
            yield f"{what} valid in {arm} of {pairs} on both"
        elif pairs:
            yield f"{what} valid in {arm} of {pairs}, and in {ordinary} without speculation"
    if own.calls:
        yield f"{own.calls_changed} of {own.calls} greedy tool calls changed"
    unscored = f" ({own.unscored} where no score shows why)" if own.unscored else ""
    yield f"{own.changed} of {own.greedy} greedy outputs changed{unscored}"
    if (arm := own.loops[0]) > own.loops[1]:
        yield f"{arm} outputs loop, and {own.loops[1]} without speculation"


def private_files(basis: Basis) -> Iterator[str]:
    """They hold requests, so only their paths are given."""
    folders = {f"{job.job}/{job.key}/{job.attempt}": job.outputs for job in basis.jobs.values()}
    scripts = [
        f"{folder}/{script_name(arm)}"
        for folder, outputs in folders.items()
        for arm in basis.arms
        if script_name(arm) in outputs
    ]
    pages = [f"{folder}/{PAGE}" for folder, outputs in folders.items() if PAGE in outputs]
    if scripts:
        folder, _, script = scripts[-1].rpartition("/")
        yield f"In {folder} of the results, {PAGE} shows the fault and {script} repeats it."
    elif pages:
        yield f"The outputs that differ are side by side in the results: {', '.join(pages)}."
