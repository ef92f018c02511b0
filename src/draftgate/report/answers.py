"""A study's answers in plain words, for the report, the terminal and MLflow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from draftgate.report.at_load import capacity_change, headlines, load_caveats, p95_change
from draftgate.report.basis import Basis, arm_of
from draftgate.report.blocks import Answer
from draftgate.report.checked import covered_share, private_files, what_was_checked
from draftgate.report.headroom import without_a_pilot
from draftgate.report.searched import about_own_setting, coverage, why_it_gains_little
from draftgate.report.text import clipped, interval, several, times
from draftgate.report.traffic import traffic_caveats
from draftgate.report.verdict import StudyVerdict
from draftgate.settings.study import StudySettings
from draftgate.stats.outcomes import ArmOutcome, Cause, Correct, Serve, Train
from draftgate.study.records import Workload
from draftgate.study.verdicts import Decision, ServingRow
from draftgate.subjects.engine.records import Serving
from draftgate.subjects.server.records import Gate

UNKNOWN = "not known"
_NAMED = 3  # More kinds of request, or arms, than this are counted.
_CAVEATS = 2  # Of the subject's own. The report's decision has them all.


@dataclass(frozen=True, slots=True)
class Answers:
    """Each answer's `verdict` is a label for people. Code reads `Answers.verdict`."""

    basis: Basis
    verdict: StudyVerdict
    correct: Answer
    serve: Answer
    settings: Answer
    train: Answer

    @classmethod
    def of(cls, basis: Basis) -> Self:
        verdict = StudyVerdict.of(basis)
        answers = (answer(basis, verdict) for answer in (_correct, _serve, _settings, _train))
        return cls(basis, verdict, *answers)

    def __iter__(self) -> Iterator[Answer]:
        yield from (self.correct, self.serve, self.settings, self.train)


def study_notice(study: StudySettings) -> str:
    """Empty for a user's own study, and for a prespecified one that ran as it was declared."""
    if study.smoke:
        return "Smoke test: a small run that only checks the set-up. Do not act on it, or quote it."
    if study.departs:
        return f"This run departs from the prespecified study {study.claims}."
    return ""


def gain(value: float | None, low: float | None, high: float | None, bar: float) -> str:
    if value is None:
        return "no figure"
    ends = "" if low is None else f" ({interval(low, high, bar, between=' to ')})"
    return f"{times(value)} the speed{ends}"


def _correct(basis: Basis, verdict: StudyVerdict) -> Answer:
    answer = _outputs(basis, verdict)
    checked = what_was_checked(basis.decision) if basis.decision else ""
    if basis.unreached and basis.jobs:
        checked += (
            f" But {_listed(basis.unreached, 'servers')} cannot be reached now: every answer here "
            "is for the server as it was when it was measured."
        )
    return replace(
        answer,
        text=f"{answer.text} {checked.strip()}".rstrip(),
        caveats=[*answer.caveats, *private_files(basis)],
    )


def _outputs(basis: Basis, verdict: StudyVerdict) -> Answer:
    question, decision = "Is it correct?", basis.decision
    if basis.disqualifying:
        fault = basis.disqualifying[0]
        text = f"No. {fault.job} found a fault in {fault.arm}: {clipped(fault.how, 240)}."
        stands = (
            "Another try does not undo a fault. Mend its cause or, if you are sure that it was "
            f"none, run again with set_aside=[{fault.attempt}]."
        )
        return Answer(question, "fault", text, [stands])
    if verdict.approximate:
        text = "No: decoding.lenience accepts guesses that the model would not have made."
        return Answer(question, "approximate", text)
    faulty = [arm for arm, outcome in verdict.arms.items() if outcome is ArmOutcome.FAULT]
    caveats = (
        [f"Do not use {_listed(faulty, 'of the arms')}: outputs were wrong."] if faulty else []
    )
    if verdict.correct in (Correct.CANNOT_TELL, Correct.FAULT):
        label = verdict.correct.replace("_", " ")
        if decision:
            lead = "No" if verdict.correct is Correct.FAULT else "Not every output could be checked"
            return Answer(question, label, f"{lead}: {clipped(decision.claim, 240)}.", caveats)
        return Answer(question, label, _missing(basis, "The check of the outputs"), caveats)
    if not (decision or basis.decoding):
        caveats.append("So far only the gate's few prompts were checked.")
    yes = f"Yes for {decision.arm}" if decision and decision.launch else "Yes"
    if verdict.correct is Correct.ROUNDING:
        each = (
            "as a rule" if decision and decision.checked and decision.checked.unscored else "each"
        )
        text = (
            f"{yes}, but for rounding. Some tokens differ from those without speculation, {each} "
            "where the model's best choices were too close for its arithmetic to rank."
        )
        return Answer(question, "rounding", text, [*caveats, "Outputs can differ from run to run."])
    sampled = decision or basis.decoding
    share = sampled.sampled_share if sampled else 0.0
    if decision and (checked := decision.checked):
        share = checked.sampled / (checked.sampled + checked.greedy)
    text = {
        0.0: "Each output that was checked is the same as without speculation.",
        1.0: "No test told the sampled outputs from those without speculation.",
    }.get(
        share,
        "No greedy output changed, and no test told the sampled ones apart.",
    )
    return Answer(question, "yes", f"{yes}. {text}", caveats)


def _serve(basis: Basis, verdict: StudyVerdict) -> Answer:
    question = "Should I serve it?"
    if verdict.correct is Correct.FAULT:
        return Answer(question, verdict.serve, "No, at any speed, until that fault is explained.")
    if not (decision := basis.decision):
        return Answer(question, UNKNOWN, _missing(basis, "The timing"))
    label: str = verdict.serve
    if overall := decision.overall:
        exceptions = [row for row in decision.serving if row.verdict != overall.verdict]
        if len(decision.serving) == 1 or overall.cause in (Cause.PARTLY_COVERED, Cause.CUT_SHORT):
            exceptions = []  # What withholds the verdict holds for them too.
        sentences = [_overall(overall, decision.min_speedup), *_by_kind(decision, exceptions)]
        if decision.spent and overall.verdict is Serve.OFF:
            sentences += filter(None, [why_it_gains_little(decision.spent)])
    else:
        sentences = list(_by_kind(decision, decision.serving))
        if verdict.serve is Serve.INCONCLUSIVE and is_advised(decision):
            label = "on in part"
    if traffic := decision.traffic:
        found = [*map(p95_change, headlines(traffic))]
        if at_load := traffic.gain:
            figure = gain(at_load.gain, at_load.low, at_load.high, decision.min_speedup)
            found.insert(0, f"At your log's load it gives {figure}.")
        sentences[1:1] = found + ([capacity_change(traffic.capacity)] if traffic.capacity else [])
    return Answer(question, label, " ".join(sentences), list(_serve_caveats(basis, decision)))


def _overall(overall: ServingRow, bar: float) -> str:
    figure = gain(overall.speedup, overall.low, overall.high, bar)
    found = f"Over all the traffic, one request at a time, it gives {figure}"
    if overall.cause is Cause.ABOVE_BAR:
        return f"Yes. {found}."
    if overall.cause.by_the_bar:
        lead = "No" if overall.verdict is Serve.OFF else "It is too close or too noisy to call"
        return f"{lead}. {found}, and a yes needs that whole range at {times(bar)} or more."
    lead = "No" if overall.verdict is Serve.OFF else "There is no verdict"
    return f"{lead}: {clipped(overall.reason, 160)}. {found}."


def _by_kind(decision: Decision, strata: Sequence[ServingRow]) -> Iterator[str]:
    """Without a verdict for all the traffic, these are the answer, and so carry their figures."""
    leads = {
        Serve.ON: "Speculation pays on",
        Serve.OFF: "Speculation does not pay on",
        Serve.INCONCLUSIVE: "There is no verdict on",
    }
    for verdict, lead in leads.items():
        if not (rows := [row for row in strata if row.verdict == verdict]):
            continue
        if all(row.cause is Cause.SPANS_BAR for row in rows):
            lead = "It is too close or too noisy to call on"
        sentence = f"{lead} {_listed([row.stratum for row in rows], 'kinds of request')}"
        if not decision.overall:
            sentence += _figures(rows, decision.min_speedup)
            if doubt := next((row for row in rows if not row.cause.by_the_bar), None):
                sentence += f": {clipped(doubt.reason, 160)}"
        yield f"{sentence}."


def _figures(rows: Sequence[ServingRow], bar: float) -> str:
    if not (speedups := [row.speedup for row in rows if row.speedup is not None]):
        return ""
    if len(rows) == 1:
        return f", at {gain(rows[0].speedup, rows[0].low, rows[0].high, bar)}"
    return f", at {times(min(speedups))} to {times(max(speedups))} the speed"


def _serve_caveats(basis: Basis, decision: Decision) -> Iterator[str]:
    if decision.covered is not None and decision.covered < 1:
        yield f"The verdict speaks for {covered_share(decision.covered)} of the requests."
    if decision.stalls.counted:
        stalled = several(len(decision.stalls.arm), "prompt")
        yield f"Speculation stalled again and again, on {stalled}. The figure includes that."
    elif decision.stalls.arm:
        yield "Speculation stalled on one prompt, and never again. The figure leaves that out."
    yield from (f"{clipped(caveat, 170)}." for caveat in decision.caveats[:_CAVEATS])
    if (more := len(decision.caveats) - _CAVEATS) > 0:
        yield f"The report's decision lists {several(more, 'more caveat')}."
    if not decision.launch:
        yield f"Timed on {decision.subject}, on this machine. Your server may differ."
    if (workload := basis.passed(Workload.JOB)) and "shipped" in workload.inputs:
        yield "These are our sample prompts, and most of them favour speculation. Use your own log."
    yield from traffic_caveats(basis)


def _settings(basis: Basis, verdict: StudyVerdict) -> Answer:
    question = "With which settings, and up to which load?"
    if verdict.correct is Correct.FAULT:
        return Answer(question, "none", "None is advised while a fault stands.")
    if not (decision := basis.decision):
        return Answer(question, UNKNOWN, "That follows from the timing.")
    advised = is_advised(decision)
    label, load, caveats = _load(basis, decision)
    label, lead = (label, "Use") if advised else ("none", "None is advised. The best tried was")
    if launch := decision.launch:
        text = (
            f"{about_own_setting(decision)} {lead} the server setting named {decision.arm}. {load}"
        )
        caveats[:0] = load_caveats(decision)
        caveats += coverage(decision.searched) if decision.searched else ()
        started = launch.flags or ("" if launch.request else launch.command or launch.url)
        if launch.request:
            caveats.append(f"Its requests also have {launch.request}.")
        return Answer(question, label, text.lstrip(), caveats, started or launch.request or "")
    cap = decision.arm.partition("@")[2]
    text = f"{lead} {decision.arm}"
    if cap:
        text += f", which guesses up to {cap} tokens at a time"
    if {arm_of(row) for row in decision.serving if row.drafter} - {decision.arm}:
        caveats.append("Some kinds of request were timed with another, which the report names.")
    return Answer(question, label, f"{text}. {load}", caveats)


def is_advised(decision: Decision) -> bool:
    rows = [decision.overall] if decision.overall else decision.serving
    return any(row.verdict is Serve.ON for row in rows)


def _load(basis: Basis, decision: Decision) -> tuple[str, str, list[str]]:
    """The heaviest load at which it is shown to pay, a sentence, and its caveats."""
    load, alone = decision.load, "one request at a time"
    if decision.traffic and decision.traffic.gain and load.verdict is not Serve.ON:
        alone = "at your log's load"
    if load.clients is None:
        return alone, "Several clients at once were not tried.", []
    limit, where = decision.limit, "Over all the loads tried"
    longer = None if decision.launch else basis.summary(Serving)
    if longer and "closed_loop" in longer.limits:
        limit, where = longer.limits["closed_loop"], "In a second, longer test"
    caveats = []
    if limit and (limit.pays_up_to or load.verdict is Serve.ON):  # Else it says nothing new.
        caveats.append(f"{where}, {limit.finding}.")
    most = int(limit.pays_up_to or 1) if limit else 1
    clients = several(load.clients, "client")
    figure = gain(load.gain, load.low, load.high, decision.min_speedup)
    if load.verdict is Serve.ON:
        label = f"up to {several(max(most, load.clients), 'client')}"
        return (
            label,
            f"With {clients} at once it pays: {figure}.",
            caveats or ([] if decision.traffic else ["Try your own load."]),
        )
    label = f"up to {most} clients" if 1 < most < load.clients else alone
    ending = "it does not pay" if load.verdict is Serve.OFF else "it is not shown to pay"
    return label, f"With {clients} at once {ending}: {figure}.", caveats


def _train(basis: Basis, verdict: StudyVerdict) -> Answer:
    question, training = "Should I train a drafter?", basis.training
    if not verdict.train and basis.decision and basis.decision.spent:
        text = (
            "The timings do not show what a drafter would need: outputs had one token, or the "
            "server held most of its streams back. A trial of training (go_no_go) has not run."
        )
        return Answer(question, UNKNOWN, text)
    if not verdict.train:
        return Answer(question, UNKNOWN, _missing(basis, "A trial of training (go_no_go)"))
    if verdict.headroom and not training:
        gate = basis.summary(Gate)
        return without_a_pilot(question, verdict.headroom, shows_ids=bool(gate and gate.shows_ids))
    if not training or verdict.train != training.verdict:
        return Answer(question, verdict.train, "Not until that fault is explained.")
    leads = {Train.GO: "Yes, train one", Train.NO_GO: "No, do not train one"}
    lead = leads.get(training.verdict, "Not on this evidence")
    pays = [row.stratum for row in training.strata if row.verdict is Train.GO]
    caveats = []
    if pays and training.verdict is not Train.GO:
        caveats.append(f"It would pay for {_listed(pays, 'kinds of request')} alone.")
    text = f"{lead}: {training.reason}. Next: {training.next_step}."
    return Answer(question, training.verdict, text, caveats)


def _missing(basis: Basis, what: str) -> str:
    for stage, reason in basis.failed.items():
        return f"There is no answer, as {stage} did not pass: {clipped(reason, 160).rstrip('.')}."
    return f"{what} has not run with these settings and this code."


def _listed(names: Sequence[str], plural: str) -> str:
    if len(names) > _NAMED:
        return f"{len(names):,} {plural}"
    *others, last = (f"“{clipped(name, 28)}”" for name in names)
    return f"{', '.join(others)} and {last}" if others else last
