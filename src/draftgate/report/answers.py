"""A study's four answers in plain words, for the report, MLflow and `draftgate compare`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from draftgate.evidence.records import Manifest
from draftgate.report.blocks import Answer
from draftgate.report.drafter_names import drafter_meanings
from draftgate.report.text import clipped, several, times
from draftgate.report.traffic import TIMINGS, Traffic
from draftgate.report.wording import training_sentence

_NAMED = 3  # More kinds of prompt than this are counted.
_NO_CHECKS = ("workload", "draft_sweep", "lookup_baseline", "prefix_cache", "teacher", "train_")
_WITH_SERVER = ("serving_decision", "server_")
_BY_THE_BAR = ("the interval spans", "the whole interval")
UNKNOWN = "not known"


class Answers:
    def __init__(self, jobs: Mapping[str, Manifest], failed: Mapping[str, str]) -> None:
        """`jobs` are the current ones, and `failed` has the reason of each stage that failed."""
        self._jobs, self._failed = jobs, failed
        self.training = self._summary("go_no_go").get("training")
        # The first results of format 1 have the serving verdict in go_no_go alone.
        self.decision = self._summary("serving_decision") or self._summary("go_no_go")
        self.baseline_speedup = self._summary("lookup_baseline").get("speedup")
        self._server = self.decision.get("server")
        timed = next((jobs[name] for name in TIMINGS if name in jobs), None)
        self._decoding = timed.ingredients.settings["decoding"] if timed else {}
        self.broken = [
            job
            for name, job in jobs.items()
            if job.verdict == "failed"
            and not name.startswith(_NO_CHECKS)
            and (not self._server or name.startswith(_WITH_SERVER))
        ]

    def __iter__(self) -> Iterator[Answer]:
        yield from (self.correct(), self.serve(), self.settings(), self.train())

    def correct(self) -> Answer:
        question = "Is it correct?"
        if self.broken:
            job = self.broken[0]
            text = f"A check of the outputs failed, in {job.job}: {clipped(job.reason, 240)}."
            return Answer(question, "failed", text, ["Do not serve it until that is explained."])
        if self._server:
            return self._server_correct(question)
        if not (gate := self._summary("verifier_gate") or self._summary("server_gate")):
            return Answer(question, UNKNOWN, self._missing("the check of the outputs"))
        if "arms" in gate:
            found = ", ".join(f"{name} {outcome}" for name, outcome in gate["arms"].items())
            return Answer(question, "checked", f"Against the server without speculation: {found}.")
        timed, decoding = self._jobs.get("baseline_timing"), self._decoding
        if decoding.get("lenience"):
            text = "No: decoding.lenience accepts guesses that the model would not have made."
            return Answer(question, "approximate", text)
        if ties := sum(self._summary(job).get("near_ties", 0) for job in self._jobs):
            text = (
                f"Yes, but for rounding. In {several(ties, 'comparison')} the model chose "
                "another token, where its best choices were too close for its arithmetic to rank."
            )
            return Answer(question, "rounding", text, ["Outputs can differ from run to run."])
        text = "Yes. Speculation changed no token of the model's output in any check."
        logged = decoding.get("logged")
        sampled = logged["sampled_share"] if logged else bool(decoding.get("temperature"))
        if sampled == 1:
            text = "Yes. With speculation, each output is as likely as it is without."
        elif sampled:
            text = "Yes. No greedy output changed, and each sampled one is as likely as before."
        caveats = ["It says nothing of how good the outputs are."]
        if not timed:
            caveats.append("So far only greedy decoding, on a few prompts.")
        text += f" There were {gate['checks']:,} checks of the mechanism"
        text += ", and one of each output timed with it." if timed and not sampled else "."
        return Answer(question, "yes", text, caveats)

    def _server_correct(self, question: str) -> Answer:
        outcome, arm = self.decision["server"]["exactness"], self.decision["server"]["arm"]
        verdict, text = {
            "identical": ("yes", f"Yes for {arm}: each output checked is as without speculation."),
            "rounding": (
                "rounding",
                f"Yes for {arm}, but for rounding. A few tokens differ from those without "
                "speculation, each by no more than the server's own arithmetic explains.",
            ),
            "passed": (
                "yes",
                f"Yes for {arm}, as far as samples can show: no test told the two servers apart.",
            ),
        }.get(outcome, (outcome, "Some outputs could not be checked; see the decision below."))
        arms = self.decision["server"]["arms"].items()
        caveats = [
            f"{name} changes outputs: do not use it." for name, one in arms if one == "fault"
        ]
        return Answer(question, verdict, text, caveats)

    def serve(self) -> Answer:
        question = "Should I serve it?"
        if not (rows := self.decision.get("serving")):
            return Answer(question, UNKNOWN, self._missing("the timing"))
        verdicts = {row["verdict"] for row in rows}
        verdict = "on in part" if "on" in verdicts else "inconclusive"
        verdict = next(iter(verdicts)) if len(verdicts) == 1 else verdict
        leads = {"on": "Yes for", "off": "No for", "inconclusive": "Not settled for"}
        text = " ".join(
            f"{lead} {_kinds(own)}."
            for word, lead in leads.items()
            if (own := [row for row in rows if row["verdict"] == word])
        )
        if overall := self._server["overall"] if self._server else self.decision.get("overall"):
            verdict, lead = overall["verdict"], leads[overall["verdict"]]
            text = f"{lead} all prompts together: {_gain(overall)}. By kind, {_counts(rows)}."
        others = [row for row in (overall, *rows) if row and row["verdict"] != "on"]
        causes = [row["reason"].partition("; ")[0] for row in others]
        if doubt := next((one for one in causes if not one.startswith(_BY_THE_BAR)), None):
            text += f" In the way of a verdict: {clipped(doubt, 90)}."
        elif others and (bar := self._bar()):
            text += f" A yes needs the whole range at {times(bar)} or more."
        caveats = list(self._serve_caveats())
        if self.broken:
            verdict, caveats = "failed", ["These timings are void while a check fails.", *caveats]
        return Answer(question, verdict, text, caveats)

    def _bar(self) -> float | None:
        decided = self._jobs.get("serving_decision")
        return decided.ingredients.settings["thresholds"]["min_speedup"] if decided else None

    def _serve_caveats(self) -> Iterator[str]:
        if self._server:
            own = self._server["caveats"]
            yield from (f"{clipped(caveat, 170)}." for caveat in own[:2])
            if len(own) > 2:
                yield f"The decision below lists {len(own) - 2} more."
        else:
            yield "Timed on draftgate's own engine, on this machine. Your server may differ."
        if "workload" in self._jobs and "shipped" in self._jobs["workload"].inputs:
            yield "These are our sample prompts, not yours. Most of them favour speculation."
        yield from Traffic(self._jobs, self._decoding).caveats()
        if (again := self.decision.get("retimed")) and again["first"] and again["second"]:
            drift = abs(again["second"] / again["first"] - 1)
            yield f"Timed a second time, the gain moved by {drift:.0%}."

    def settings(self) -> Answer:
        question = "With which settings, and up to which load?"
        if not (rows := self.decision.get("serving")):
            return Answer(question, UNKNOWN, "That follows from the timing.")
        on = [row for row in rows if row["verdict"] == "on"]
        advised = (self._server["overall"]["verdict"] == "on") if self._server else bool(on)
        verdict, load, caveats = self._load(advised and not self.broken)
        lead = "Use" if advised and not self.broken else "None is advised. The best tried was"
        if self._server:
            code = self._server["flags"] or self._server["command"] or self._server["url"]
            text = f"{lead} the server setting named {self._server['arm']}, shown below. {load}"
            return Answer(question, verdict, text, caveats, code)
        if not (arms := advised_arms(rows)):
            return Answer(question, verdict, f"None is advised. {load}", caveats)
        name, _, cap = arms[0].partition("@")
        meaning = drafter_meanings(self._jobs).get(name, "guesses the next tokens")
        text = f"{lead} {arms[0]}: up to {cap} guesses at a time from a drafter that {meaning}."
        if len(arms) > 1:
            caveats.append("Some kinds of prompt do better with another; see the table below.")
        return Answer(question, verdict, f"{text} {load}", caveats)

    def _load(self, advised: bool) -> tuple[str, str, list[str]]:
        load = self.decision.get("load", {})
        alone = "one request at a time" if advised else "none"
        if "clients" not in load:
            return alone, "Several clients at once were not tried.", []
        clients, gain = several(load["clients"], "client"), _gain(load, "gain")
        caveats, limit = [], self._summary("server_baseline").get("limit")
        if not self._server:
            limit = self._summary("serving").get("limits", {}).get("closed_loop")
        if limit:
            where = "Over all the loads tried" if self._server else "In a second, longer test"
            caveats.append(f"{where}, {limit['finding']}.")
        most = int(limit["pays_up_to"] or 1) if limit else 1
        if load["verdict"] == "on":
            text = f"With {clients} at once it pays: {gain}."
            up_to = f"up to {several(max(most, load['clients']), 'client')}"
            return up_to if advised else alone, text, caveats or ["Try your own load."]
        if advised and 1 < most < load["clients"]:
            alone = f"up to {most} clients"
        ending = "it does not pay" if load["verdict"] == "off" else "it is not shown to pay"
        return alone, f"With {clients} at once {ending}: {gain}.", caveats

    def train(self) -> Answer:
        question = "Should I train a drafter?"
        if not self.training and self._server:
            text = "This study did not try training. To find out, run go_no_go on the model."
            return Answer(question, UNKNOWN, text)
        if not self.training:
            return Answer(question, UNKNOWN, self._missing("a trial of training (go_no_go)"))
        text, step = training_sentence(self.training), self.training["next_step"]
        mix = self.training["verdict"] == "go"
        pays = [row["stratum"] for row in self.training.get("strata", ()) if row["verdict"] == "go"]
        caveats = [f"It would pay for {', '.join(pays)} alone."] if pays and not mix else []
        return Answer(question, self.training["verdict"], f"{text} Next: {step}.", caveats)

    def _missing(self, what: str) -> str:
        if not self._failed:
            return f"{what[:1].upper()}{what[1:]} has not run with these settings and this code."
        return f"There is no answer: {next(iter(self._failed))} failed before {what}."

    def _summary(self, job: str) -> dict[str, Any]:
        found = self._jobs.get(job)
        return found.summary if found and found.verdict == "passed" else {}


def advised_arms(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Of the strata that are on, or else of all. The one that most of them chose comes first."""
    chosen = [row for row in rows if row["verdict"] == "on"] or rows
    arms = [f"{row['drafter']}@{row['cap']}" for row in chosen if row["cap"]]
    return sorted(dict.fromkeys(arms), key=arms.count, reverse=True)


def _gain(row: Mapping[str, Any], column: str = "speedup") -> str:
    if row[column] is None:
        return "no figure"
    interval = "" if row["low"] is None else f" ({row['low']:.2f} to {row['high']:.2f})"
    return f"{times(row[column])} the speed{interval}"


def _kinds(rows: Sequence[Mapping[str, Any]]) -> str:
    if len(rows) <= _NAMED:
        return "; ".join(
            f"“{clipped(row['stratum'], 28)}” prompts, at {_gain(row)}" for row in rows
        )
    gains = [row["speedup"] for row in rows if row["speedup"] is not None]
    span = f", at {times(min(gains))} to {times(max(gains))} the speed" if gains else ""
    return f"{len(rows)} kinds of prompt{span}"


def _counts(rows: Sequence[Mapping[str, Any]]) -> str:
    words = {"on": "yes", "off": "no", "inconclusive": "not settled"}
    counts = {word: sum(row["verdict"] == one for row in rows) for one, word in words.items()}
    return ", ".join(f"{word} for {amount}" for word, amount in counts.items() if amount)
