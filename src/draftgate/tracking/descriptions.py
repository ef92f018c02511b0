"""What a run says of itself, in Markdown.

A link to another run is written as (run:NAME), and one to a study's jobs as (jobs:STUDY).
"""

from collections.abc import Mapping, Sequence

from draftgate.evidence.layout import study_name
from draftgate.report.answers import Answers, study_notice
from draftgate.report.blocks import Cards, Code
from draftgate.report.markdown import escaped, to_markdown
from draftgate.report.studies import Study
from draftgate.report.text import clipped, count, speedup, times
from draftgate.settings.server import Endpoint
from draftgate.settings.study import StudySettings
from draftgate.tracking.arms import PAIRED_GAIN, TimedArm
from draftgate.tracking.entries import Entry, linked, name_of

_MOST_LINKS, _MOST_HASHES = 20, 12  # MLflow keeps 8,000 characters.
_PASSED = "It ran, and its own checks held. That is no advice to serve or to train."
_STATES = {
    "damaged": "Its evidence is damaged, so its figures are withdrawn",
    "stale": "Do not rely on it",
}


def describe_study(study: Study, answers: Answers, setback: Entry | None) -> str:
    """The UI folds all but its first three lines."""
    lines = [escaped(study_notice(StudySettings.model_validate(study.config["study"])))]
    if setback:
        job = _links({setback.job: setback.name})
        lines.append(f"**This study is not whole.** {job}: {_state(setback)}")
    lines += [
        f"**Correct: {answers.correct.verdict}. Serve: {answers.serve.verdict}. Train: "
        f"{answers.train.verdict}.** [Its jobs, in order](jobs:{study.name}).",
        to_markdown([Cards(list(answers))]),
    ]
    for stage, reason in study.failed.items():
        lines.append(f"**{escaped(stage)} failed:** {escaped(clipped(reason, 200))}")
    jobs = study.manifests.values()
    if shared := {one.job: name_of(one) for one in jobs if study_name(one.config) != study.name}:
        lines.append(f"Jobs that it shares, under the study that ran them: {_links(shared)}.")
    return _paragraphs(lines)


def describe_job(
    entry: Entry, answers: Answers | None, studies: Sequence[Study], *, current: bool
) -> str:
    """`answers` are those of a job that decides."""
    if not (manifest := entry.manifest):
        return _state(entry)
    if answers:
        train = [answers.train] if answers.verdict.train else []
        lines = [to_markdown([Cards([answers.serve, answers.settings, *train])])]
    elif entry.state == "passed":
        lines = [f"{escaped(clipped(entry.reason, 1000))}.", _PASSED]
    else:
        lines = [_state(entry)]
    if not current:
        lines.append("No study stands on this attempt any more.")
    related = {
        "Studies": {one.name: f"study/{one.name}" for one in studies},
        "It read": linked(manifest.upstream),
        "It was gated on": linked(manifest.gates),
    }
    lines += [f"{title}: {_links(runs)}." for title, runs in related.items() if runs]
    lines.append(f"Its settings are its parameters. Source digest: `{manifest.source_digest}`")
    hashes = [
        f"- {escaped(name)}, {escaped(clipped(file, 60))}: `{sha256}`"
        for name, files in manifest.input_hashes.items()
        for file, sha256 in files.items()
    ]
    if len(hashes) > _MOST_HASHES:
        hashes[_MOST_HASHES:] = [f"- {len(hashes) - _MOST_HASHES} more files, in evidence.json"]
    if hashes:
        lines += ["Files read, by SHA-256:", "\n".join(hashes)]
    return _paragraphs(lines)


def describe_arm(entry: Entry, arm: TimedArm, meaning: str | None, server: Endpoint | None) -> str:
    lines = [f"{escaped(f'{arm.name} {meaning}')}."] if meaning else []
    if (tuned := arm.figure("tune_speedup")) is not None:
        lines.append(f"{times(tuned)} on the tune split, which chose an arm and is no result.")
    if arm.figure(PAIRED_GAIN) is not None:
        lines.append(
            f"{_figure(arm, PAIRED_GAIN)} the speed of the best free drafter, on the same prompts. "
            "Rank trained drafters by this."
        )
    if arm.figure("speedup") is not None:
        lines.append(
            f"{_figure(arm, 'speedup')} the speed of ordinary decoding, on "
            f"{count(arm.figure('documents'))} test documents. Another arm may have had others."
        )
    elif arm.strata:
        lines.append("It was timed on only some strata, so its speed-ups are given by stratum.")
    if server:
        lines += ["It is this server:", to_markdown([Code([server.url or server.line])])]
    return _paragraphs([*lines, f"Measured in {_links({entry.job: entry.name})}."])


def _figure(arm: TimedArm, name: str) -> str:
    return speedup(*(arm.figure(name + end) for end in ("", "_low", "_high")))


def _state(entry: Entry) -> str:
    lead = _STATES.get(entry.state, entry.state.capitalize())
    return f"{lead}: {escaped(clipped(entry.reason, 1000))}."


def _links(runs: Mapping[str, str]) -> str:
    links = [f"[{escaped(text)}](run:{name})" for text, name in runs.items()]
    if len(links) > _MOST_LINKS:
        links[_MOST_LINKS:] = [f"and {len(links) - _MOST_LINKS} more"]
    return ", ".join(links)


def _paragraphs(lines: Sequence[str]) -> str:
    return "\n\n".join(line.rstrip("\n") for line in lines if line)
