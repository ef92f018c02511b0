"""What a run says of itself, in Markdown. A link to another run is written as (run:NAME)."""

from collections.abc import Sequence

from draftgate.evidence.layout import study_name
from draftgate.evidence.records import Manifest
from draftgate.report.answers import Answers
from draftgate.report.basis import Basis
from draftgate.report.markdown import escaped
from draftgate.report.studies import Study
from draftgate.report.text import clipped, count, speedup, times
from draftgate.settings.study import StudySettings
from draftgate.tracking.arms import TimedArm
from draftgate.tracking.entries import Entry

_MOST_LINKS, _MOST_HASHES = 40, 12  # MLflow keeps 8,000 characters.
_STATES = {
    "passed": "It ran, and its own checks held. That is no advice to serve or to train",
    "damaged": "Its evidence is damaged, so its figures are withdrawn",
    "stale": "Do not rely on it",
}


def describe_study(study: Study, answers: Answers, jobs: Sequence[tuple[Manifest, str]]) -> str:
    """`jobs` are in stage order, each with the name of its run."""
    lines = [
        f"**Correct: {answers.correct.verdict}. Serve: {answers.serve.verdict}. Train: "
        f"{answers.train.verdict}.** "
        f"{StudySettings.model_validate(study.config['study']).label}. [Its jobs, in the order of "
        "the stages](jobs)."
    ]
    for answer in answers:
        text = " ".join([answer.text, answer.code, *answer.caveats])
        lines.append(f"**{answer.question}** {escaped(text)}")
    lines += [
        f"**{stage} failed:** {escaped(clipped(why, 200))}" for stage, why in study.failed.items()
    ]
    shared = [(job, name) for job, name in jobs if study_name(job.config) != study.name]
    own = [pair for pair in jobs if pair not in shared]
    listed = {
        "Jobs that it shares, nested under the study that ran them": shared,
        "Its own jobs": own,
    }
    left = _MOST_LINKS
    for title, pairs in listed.items():
        if shown := pairs[:left]:
            lines.append(
                f"{title}: {_links([(job.job, name) for job, name in shown], len(pairs))}."
            )
            left -= len(shown)
    return "\n\n".join(lines)


def describe_job(entry: Entry, studies: Sequence[Study], *, current: bool) -> str:
    manifest, reason = entry.manifest, escaped(clipped(entry.reason, 1000))
    lines = [f"{_STATES.get(entry.state, entry.state.capitalize())}: {reason}."]
    if manifest is None:
        return lines[0]
    if entry.state == "passed":
        lines = [f"{reason}.", f"{_STATES['passed']}."]
        answers = Answers.of(Basis({manifest.job: manifest}))
        if answers.verdict.decided:
            lines = [f"**Serve: {answers.serve.verdict}.** {escaped(answers.serve.text)}"]
        if answers.verdict.train:
            lines.append(f"**Train: {answers.train.verdict}.** {escaped(answers.train.text)}")
    if not current:
        lines.append("No study stands on this attempt any more.")
    lines.append(f"Studies: {_links([(one.name, f'study/{one.name}') for one in studies])}.")
    for title, links in (("It read", manifest.upstream), ("It was gated on", manifest.gates)):
        if found := [(job, f"{job}/{to.key}/{to.attempt}") for job, to in links.items()]:
            lines.append(f"{title}: {_links(found)}.")
    hashes = [
        f"- {escaped(name)}, {escaped(clipped(file, 60))}: `{sha256}`"
        for name, files in manifest.input_hashes.items()
        for file, sha256 in files.items()
    ]
    if len(hashes) > _MOST_HASHES:
        hashes[_MOST_HASHES:] = [f"- {len(hashes) - _MOST_HASHES} more files, in evidence.json"]
    lines.append(f"Its settings are its parameters. Source digest: `{manifest.source_digest}`")
    return "\n\n".join(
        [*lines, *(["Files read, by SHA-256:", "\n".join(hashes)] if hashes else [])]
    )


def describe_arm(entry: Entry, arm: TimedArm, meaning: str | None) -> str:
    if (tuned := arm.figure("tune_speedup")) is not None:
        text = f"{times(tuned)} on the tune split, which chose among the arms and is no result."
    else:
        figure = speedup(*(arm.figure(f"speedup{end}") for end in ("", "_low", "_high")))
        text = (
            f"{figure} the speed of ordinary decoding, on {count(arm.figure('documents'))} test "
            "documents. Arms may have been timed on different prompts: see `strata` and `prompts`."
        )
    about = f"{escaped(f'{arm.name} {meaning}')}." if meaning else ""
    return "\n\n".join(
        filter(
            None, [about, text, f"Measured in {_links([(arm.params['measured_in'], entry.name)])}."]
        )
    )


def _links(runs: Sequence[tuple[str, str]], total: int = 0) -> str:
    more = max(total, len(runs)) - len(runs[:_MOST_LINKS])
    links = ", ".join(f"[{escaped(text)}](run:{name})" for text, name in runs[:_MOST_LINKS])
    return links + f", and {more} more" * bool(more)
