"""How faithfully a study measured the user's requests, in sentences."""

from collections.abc import Iterator, Mapping

from draftgate.report.basis import TIMINGS, Basis
from draftgate.report.text import clipped, several
from draftgate.settings.decoding import DecodingSettings
from draftgate.study.records import Workload
from draftgate.study.verdicts import Replayed, Timed

_SHARE_WORTH_REUSING, _TOKENS_WORTH_REUSING = 0.25, 64


def traffic_caveats(basis: Basis) -> Iterator[str]:
    """What could change the verdict."""
    timed, read = basis.summary(Timed, *TIMINGS), basis.summary(Workload)
    if timed and timed.ended_in_thought:
        yield (
            f"{timed.ended_in_thought} of {timed.prompts} outputs ended while the model was still "
            "thinking, so only the opening of its thoughts was timed. Raise the budget, or "
            "switch thinking off with workload.template_arguments."
        )
    if not (read and read.shares):
        return
    if read.read_as_windows_1252:
        yield "The file was read as Windows-1252. If it is not, set workload.encoding."
    if read.renamed:
        renamed = several(sum(read.renamed.values()), "request")
        yield f"The log has another name for the model in {renamed}. They went to the server's own."
    if read.translated and read.routes:
        yield f"Requests for {_counted(read.translated)} were translated to OpenAI's completions."
    if read.incomplete:
        yield (
            f"The log lacks the schema or the tools of {several(read.incomplete, 'request')}, so "
            "the verdict does not speak for them. A gateway's log has whole bodies."
        )
    if read.unhonoured:
        yield (
            f"Our engine cannot honour {_counted(read.unhonoured)}. Those requests were timed "
            "without, and the verdict does not speak for them. A server study sends them whole."
        )
    if not (decoding := basis.decoding):
        return
    given = [name for name in ("max_tokens", "temperature") if name not in decoding.unset]
    if read.routes and given:
        yield f"The study sets {' and '.join(given)}, so requests did not go as they were logged."
    elif timed and timed.ended_at_budget and decoding.has_default_budget:
        yield (
            f"The file gives no lengths, and decoding.max_new_tokens cut {timed.ended_at_budget} "
            f"of {timed.prompts} outputs at {decoding.max_new_tokens} tokens."
        )
    if decoding.prompt_reuse:
        return
    if read.shared_share >= _SHARE_WORTH_REUSING and read.shared_tokens >= _TOKENS_WORTH_REUSING:
        yield (
            f"{read.shared_share:.0%} of the prompt tokens repeat an earlier prompt's start, and "
            "were computed anew each time. If your server caches prompts, set "
            "decoding.prompt_reuse=true."
        )


def traffic_account(basis: Basis, decoding: DecodingSettings) -> Iterator[str]:
    """What became of the file's records, and of their fields."""
    if decoding.prompt_reuse and (timed := basis.summary(Timed, *TIMINGS)):
        yield _reuse(timed, basis.summary(Replayed, "server_load", "load_check"))
    if not ((read := basis.summary(Workload)) and read.shares):
        return
    if read.sources or read.files > 1:
        kind = f", as logged by {_counted(read.sources)}" if read.sources else ""
        yield f"The records came from {several(read.files, 'file')}{kind}."
    if read.translated and not read.routes:
        yield f"They hold requests for {_counted(read.translated)}."
    if read.sampled:
        yield f"The prompts were drawn from a weighted sample of {read.sampled:,} requests."
    yield (
        f"Of {several(read.records.read, 'record')} read, the study skipped "
        f"{read.records.skipped:,}, and used {several(read.records.used, 'prompt')} of the rest. "
        "workload.test_documents and its like set how many."
    )
    causes = [
        f"{count:,} with {cause} (first at {clipped(read.first_skipped[cause], 60)})"
        for cause, count in read.skipped.items()
    ]
    if read.skipped_overlong:
        causes.append(f"{read.skipped_overlong:,} as too long")
    if causes:
        yield f"Skipped: {'; '.join(causes)}."
    if read.routes:
        features = f" They have {_counted(read.features)}." if read.features else ""
        yield f"Requests go to {_counted(read.routes)}, streamed.{features}"
    if read.rendered:
        yield f"Taken as already rendered: {several(read.rendered, 'prompt')}."
    if read.lost_tools:
        yield (
            f"The tools of {several(read.lost_tools, 'prompt')} are not in the tokens: no chat "
            "template printed them."
        )
    own, used = read.own_settings, set[str](decoding.from_log)
    for lead, counts in (
        ("Taken from each request", {name: n for name, n in own.items() if name in used}),
        ("Overridden by the study", {name: n for name, n in own.items() if name not in used}),
        ("Ignored", read.ignored),
    ):
        if counts:
            yield f"{lead}: {_counted(counts)}."
    if read.untimed_turns:
        yield f"Not timed: {several(read.untimed_turns, 'later turn')}; see workload.later_turns."


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _reuse(timed: Timed, loaded: Replayed | None) -> str:
    if timed.reused_share is None:
        return "Prompt reuse was on for every arm. The server does not say how often it hit."
    text = f"Prompt reuse was on for every arm, and spared {timed.reused_share:.0%} of the prompt"
    if loaded and loaded.reused_share is not None:
        return f"{text} tokens, and {loaded.reused_share:.0%} under load."
    return f"{text} tokens."
