"""Makes what an earlier release stored read as today's types. All guesses about it are here.

It only adds what is missing, in memory: no file changes, and nor does a stored verdict or figure.
"""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from draftgate.errors import EvidenceError
from draftgate.evidence.names import PILOT_PREFIX, POOLED
from draftgate.evidence.public import WITHHELD

if TYPE_CHECKING:  # Planning a run reads manifests, and seldom needs to load it.
    import pyarrow as pa

Json = dict[str, Any]

_ENGINE = "draftgate's own engine"
_CAUSES = {  # Format 1 has only the sentence.
    "is at or above": "above_bar",
    "whole interval is below": "below_bar",
    "interval spans": "spans_bar",
    "no test prompts": "not_timed",
    "none of its prompts": "not_timed",
    "too few test documents": "too_few",
    "cores busy": "contention",
    "most outputs loop": "mostly_loops",
    "without the outputs that loop": "only_with_loops",
    "nothing to speculate on": "nothing_to_speculate_on",
    "had to be sent again": "resent",
    "may remember them": "remembered",
    "requests are lost": "lost_requests",
    "delivered no token": "no_tokens",
    "gives no interval": "one_group",
}
_BY_THE_BAR = {"on": "above_bar", "off": "below_bar", "inconclusive": "spans_bar"}
_POLICIES = {0.0: "greedy", 1.0: "sampled"}  # By the share of requests that sample.
_CORRECT = {"mismatch": "fault", "unpaired": "cannot_tell", "near_tie": "rounding"}  # Worst first.
_INTERVALS = {  # By the column of an estimate: the ends of its interval, which came later.
    "predicted_speedup": ("predicted_low", "predicted_high"),
    "predicted_decode_speedup": ("predicted_decode_low", "predicted_decode_high"),
    "ceiling_speedup": ("ceiling_low", "ceiling_high"),
    "headroom": ("headroom_low", "headroom_high"),
}
_COLUMNS: dict[str, Json] = {  # By table: what held for every row before it had the column.
    "requests": {"subsample": True, "in_thought": False, "reused_tokens": None},
    "served": {"reused_tokens": None},
    "predictions": {"borrowed": False},
    "serving": {"looks": 1, "confidence": None},
}


def upgraded(content: Json, folder: Path, stored: Callable[[Path], Json]) -> Json:
    """`content` is the manifest in `folder`, and `stored` reads that of any other attempt."""
    if content["format_version"] > 1:
        return content
    old = _Stored(content, folder, stored)
    return content | {
        "summary": old.summary,
        "faults": content.get("faults") or _faults(old),
        "ingredients": content["ingredients"] | {"settings": _settings(old)},
        "unscreened": _unscreened(old),
    }


def upgraded_table(table: "pa.Table", name: str, format_version: int) -> "pa.Table":
    if format_version > 1:
        return table
    import pyarrow as pa

    known = table.column_names
    fills = {end: None for one in known for end in _INTERVALS.get(one, ())} | _COLUMNS.get(name, {})
    added = {
        column: pa.array(
            [fill] * len(table), pa.float64() if fill is None else pa.scalar(fill).type
        )
        for column, fill in fills.items()
    }
    if name in ("serving", "gains") and "verdict" in known:
        rows = [_serving_row(row) for row in table.to_pylist()]
        for column in ("cause", "ended") if name == "serving" else ("cause",):
            added[column] = pa.array([row[column] for row in rows], pa.string())
    for column, values in added.items():
        if column not in known:
            table = table.append_column(column, values)
    return table


def screened_error(error: str) -> str:
    """Of a start that kept its error as it was raised, which may quote a prompt."""
    kind, said, _ = error.partition(": ")
    if not re.fullmatch(r"[A-Z]\w*(Error|Exception)", kind):
        return f"an error; {WITHHELD}"
    return f"{kind}; {WITHHELD}" if said else kind


class _Stored:
    """An attempt of format 1. Where one is gone or damaged, it is as if it had found nothing."""

    def __init__(self, content: Json, folder: Path, stored: Callable[[Path], Json]) -> None:
        self.content, self._folder, self._stored = content, folder, stored
        self.job: str = content.get("job", "")
        self.settings: Json = content.get("ingredients", {}).get("settings", {})

    @property
    def summary(self) -> Json:
        stored: Json = self.content.get("summary", {})
        upgrade = _SUMMARIES.get(self.job.partition(".")[0])
        return upgrade(self, stored) if stored and upgrade else stored

    def upstream(self, *jobs: str) -> "_Stored":
        """The first of `jobs` that it read."""
        links = self.content.get("upstream", {})
        try:
            job = next(job for job in jobs if job in links)
            folder = self._folder.parents[2] / job / links[job]["key"] / str(links[job]["attempt"])
            return _Stored(self._stored(folder), folder, self._stored)
        except (StopIteration, IndexError, EvidenceError):
            return _Stored({}, self._folder, self._stored)

    def rows(self, table: str, *columns: str) -> list[Json]:
        if f"{table}.parquet" not in self.content.get("outputs", {}):
            return []
        import pyarrow.parquet as pq

        try:
            with pq.ParquetFile(self._folder / f"{table}.parquet") as file:
                return list(file.read(list(columns)).to_pylist())
        except (OSError, ValueError):
            return []


def _settings(old: _Stored) -> Json:
    added: dict[str, Json] = {
        "workload": {
            "workload": {
                "shipped": ["copy", "edit", "continue"],
                "encoding": None,
                "unreadable": "refuse",
                "template": "auto",
                "template_arguments": {},
                "date": "2026-01-01",
                "by_length": False,
                "later_turns": 0,
            }
        },
        "verifier_gate": {"prompt_reuse": False},
        "cost_table": {"sampled": False},
        "target_streams": {"field": "response"},
        "baseline_timing": {
            "timing": dict.fromkeys(("documents", "subsample", "generate_subsample"))
        },
        "serving_replay": {"timestamps": {"path": None}},
        # Any gain counted, before the load had a threshold.
        "serving": {
            "thresholds": {"min_speedup": 1.0, "max_contention": old.settings.get("max_contention")}
        },
    }
    if old.job in ("pilot_sweep", "pilot_timing", "pilot_quality", "drafter_pilot"):
        added[old.job] = {"arms": {arm: {"share": 1.0} for arm in old.settings.get("arms", ())}}
    if old.job == "pilot_sweep":
        added[old.job] |= {"prompts": None, "curves": {}}
    return _filled(old.settings, added.get(old.job, {}))


def _filled(stored: Json, defaults: Json) -> Json:
    return defaults | {
        name: _filled(one, defaults[name]) if isinstance(defaults.get(name), dict) else one
        for name, one in stored.items()
    }


def _faults(old: _Stored) -> dict[str, str]:
    if old.job == "server_gate":
        if "fault" not in old.content["summary"].get("arms", {}).values():
            return {}
        rows = old.rows("arms", "arm", "outcome", "reason")
        faults = {row["arm"]: row["reason"] for row in rows if row["outcome"] == "fault"}
        return {} if "ordinary" in faults else faults  # Then nothing can be held against an arm.
    if old.job == "server_sweep" and old.content["summary"].get("faulty") == []:
        return {}
    if old.job == "server_sweep":
        rows = old.rows("swept", "arm", "faults")
        how = "differs by more than rounding on {faults} of the tune prompts"
        return {row["arm"]: how.format(**row) for row in rows if row["faults"]}
    if old.content["verdict"] != "failed":
        return {}
    if old.job in ("verifier_gate", "stochastic_gate"):
        unsure = old.summary.get("correct") == "cannot_tell"
        return {} if unsure else {"the verifier": str(old.content["reason"])}
    outputs = old.rows("requests", "arm", "identity")
    if served := old.rows("served", "identity"):
        [arm] = old.rows("setup", "arm") or [old.upstream("server_sweep").summary]
        outputs = [arm | row for row in served]
    wrong = {row["arm"] for row in outputs if "arm" in row and row.get("identity") == "mismatch"}
    return dict.fromkeys(sorted(wrong - {"ordinary", "generate"}), str(old.content["reason"]))


def _unscreened(old: _Stored) -> list[str]:
    if old.job != "report" or old.settings.get("errors_screened"):
        return []
    return [
        stage
        for stage, one in old.settings.get("stages", {}).items()
        # A job that failed a check left evidence, which the report read. One that raised left none.
        if one["state"] == "failed"
        and not old.content["upstream"].keys() & {stage, one["reason"].partition(": ")[0]}
    ]


def _workload(old: _Stored, stored: Json) -> Json:
    used, skipped = sum(stored["prompts"].values()), stored["skipped_overlong"]
    return {
        "records": {"read": used + skipped, "skipped": skipped, "used": used},
        **{name: {} for name in ("skipped", "first_skipped", "ignored", "own_settings", "shares")},
        **dict.fromkeys(("rendered", "lost_tools", "commonest_share", "untimed_turns"), 0),
        "read_as_windows_1252": False,
        "shared_tokens": 0.0,
        "shared_share": 0.0,
    } | stored


def _verifier_gate(old: _Stored, stored: Json) -> Json:
    outcome = "rounding" if stored["near_ties"] else "identical"
    outcome = stored.get("outcome", "fault" if stored["failed"] else outcome)
    return {
        "outcome": outcome,
        "correct": outcome.replace(" ", "_"),
        "rounded_tokens": stored["near_ties"],
        "noise_samples": 0,
        **dict.fromkeys(("largest_regret", "noise", "limit", "row_limit")),
    } | stored


def _target_streams(old: _Stored, stored: Json) -> Json:
    return {"logged_tokens": 0, "logged_seconds": 0.0, "logged_left_out": None} | stored


def _draft_sweep(old: _Stored, stored: Json) -> Json:
    if "considered" in stored:
        return stored
    gate, ranked = old.upstream("verifier_gate"), old.rows("predictions", "stratum", "arm", "rank")
    best = {row["stratum"]: row["arm"] for row in ranked if row["rank"] == 1}
    outcome = "rounding" if gate.summary.get("near_ties") else "identical"
    return {
        "arm": stored["best_free_arm"],
        "by_stratum": {stratum: arm for stratum, arm in best.items() if stratum != POOLED},
        "subject": _ENGINE,
        "arms": dict.fromkeys([stored["best_free_arm"], *best.values()], outcome),
        "considered": len({row["arm"] for row in ranked}),
        "gate_claim": gate.content.get("reason", ""),
        "gate_rounded_tokens": gate.summary.get("rounded_tokens", 0),
        "headroom_low": None,
        "headroom_high": None,
    } | stored


def _server_sweep(old: _Stored, stored: Json) -> Json:
    if "considered" in stored:
        return stored
    gate, arm = old.upstream("server_gate"), stored["arm"]
    gated = _row_of(arm, gate.rows("arms", "arm", "reason", "divergences"))
    server = _row_of(arm, gate.rows("servers", "arm", "build", "model"))
    kind = f"{gate.summary.get('server', 'a server')} {server.get('build', '')}".strip()
    outputs = old.rows("requests", "arm", "identity")
    rounded = {row["arm"]: "rounding" for row in outputs if row["identity"] == "near_tie"}
    arms = gate.summary.get("arms", {}) | rounded | dict.fromkeys(stored.get("faulty", ()), "fault")
    own, ordinary = (old.settings["servers"][name] for name in (arm, "ordinary"))
    adds_flags = own["command"] == ordinary["command"] and not ordinary["flags"]
    return {
        "subject": f"{kind} with {server['model']}" if server else kind,
        "arms": arms,
        "considered": len(old.rows("swept", "arm")) or 1,
        "gate_claim": f"in the gate's greedy requests, {gated['reason']}" if gated else "",
        "gate_rounded_tokens": gated.get("divergences", 0),
        "launch": {
            "flags": own["flags"] if adds_flags else None,
            "command": " ".join(filter(None, [own["command"], own["flags"]])) or None,
            "url": own["url"],
        },
    } | stored


def _row_of(arm: str, rows: list[Json]) -> Json:
    return next((row for row in rows if row["arm"] == arm), {})


def _audited(old: _Stored, stored: Json, rows: list[Json]) -> Json:
    """`rows` have the `identity` of each audited output, and later also its `check`."""
    outputs = stored.get("outputs") or dict(Counter(row["identity"] for row in rows))
    counts = {
        "near_tie": stored.get("near_ties", outputs.get("near_tie", 0)),
        "mismatch": stored.get("mismatches", outputs.get("mismatch", 0)),
    }
    found = outputs | counts
    return {
        "policy": _POLICIES.get(_sampled(old), "greedy and sampled"),
        "correct": next((word for of, word in _CORRECT.items() if found.get(of)), "identical"),
        "outputs": outputs,
        "checks": dict(Counter(row["check"] for row in rows if "check" in row)),
        "near_ties": counts["near_tie"],
        "mismatches": counts["mismatch"],
        "reused_share": None,
    } | stored


def _timed(old: _Stored, stored: Json) -> Json:
    if "correct" in stored:
        return stored
    rows = old.rows("requests", "arm", "prompt_id", "condition", "identity", "check")
    measured = [row for row in rows if (row["arm"], row["condition"]) == ("ordinary", "measured")]
    sampled = {row["prompt_id"] for row in measured if row["identity"] == "sampled"}
    return {
        "requests": len(rows),
        "prompts": len({row["prompt_id"] for row in measured}),
        "sampled_prompts": len(sampled),
        "ended_in_thought": 0,
        "retried": 0,
    } | _audited(old, stored, rows)


def _replayed(old: _Stored, stored: Json) -> Json:
    if "correct" in stored:
        return stored
    rows = old.rows("served", "speculation", "identity", "check")
    pairs = [row for row in rows if row["speculation"] and row["identity"] != "unpaired"]
    return {"pairs": len(pairs)} | _audited(old, stored, pairs)


def _sampled(old: _Stored) -> float:
    decoding = old.settings.get("decoding", {})
    logged = decoding.get("logged")
    return float(logged["sampled_share"] if logged else bool(decoding.get("temperature")))


def _with_cause(judged: Json) -> Json:
    if "cause" in judged or judged["verdict"] == "not checked":
        return judged
    causes = (cause for words, cause in _CAUSES.items() if words in judged["reason"])
    return judged | {"cause": next(causes, _BY_THE_BAR[judged["verdict"]])}


def _serving_row(row: Json) -> Json:
    ended = "out of documents" if row["verdict"] == "inconclusive" else "settled"
    return {"ended": ended, "looks": 1} | _with_cause(row)


def _server_baseline(old: _Stored, stored: Json) -> Json:
    return stored | {"overall": _serving_row(stored["overall"])}


def _decision(old: _Stored, stored: Json) -> Json:
    if "correct" in stored:
        return stored
    # The first release gave the serving verdict in go_no_go, which read only the baseline.
    decided = old.upstream("serving_decision") if "load" in stored else old
    decided = decided if decided.job else old
    reader = decided if "load" in stored else old.upstream("lookup_baseline")
    choice = reader.upstream("draft_sweep", "server_sweep").summary
    timing = reader.upstream("baseline_timing", "server_timing")
    load = reader.upstream("load_check", "server_load")
    rounding = stored.get("rounding") or {
        "gate_tokens": choice.get("gate_rounded_tokens", 0),
        "timed_outputs": timing.summary.get("near_ties", 0),
        "load_outputs": load.summary.get("near_ties", 0),
    }
    bars = decided.settings.get("thresholds") or decided.settings["decision"]
    summary = {
        "prespecified": False,
        "subject": _ENGINE,
        "correct": "rounding" if any(rounding.values()) else "identical",
        "approximate": bool(timing.settings.get("decoding", {}).get("lenience")),
        "sampled_share": _sampled(timing),
        "rounding": rounding,
        "arm": choice.get("arm", ""),
        "arms": choice.get("arms", {}),
        "considered": choice.get("considered", 0),
        "min_speedup": bars["min_speedup"],
        "stalls": {},
        "load": {"verdict": "not checked", "reason": "this study is older than the load check"},
        "limit": decided.upstream("server_baseline").summary.get("limit"),
        "caveats": [],
        **dict.fromkeys(("launch", "covered", "overall", "retimed", "server")),
    } | stored
    if server := stored.get("server"):
        summary |= _server_answer(server, summary)
    return summary | {
        "overall": summary["overall"] and _serving_row(summary["overall"]),
        "serving": [_serving_row(row) for row in summary["serving"]],
        "load": _with_cause(summary["load"]),
    }


def _server_answer(server: Json, summary: Json) -> Json:
    correct = summary["correct"]
    if "rounding" in (server["exactness"], summary["arms"].get(server["arm"])):
        correct = "rounding"
    return {
        "correct": "cannot_tell" if server["exactness"] == "partly audited" else correct,
        "launch": {name: server[name] for name in ("flags", "command", "url")},
        "server": server | {"overall": _serving_row(server["overall"])},
        **{name: server[name] for name in ("arm", "arms", "overall", "caveats")},
    }


def _pilot_plan(old: _Stored, stored: Json) -> Json:
    return {"max_scale": 1} | stored  # At first, a verdict spoke of no larger run.


def _train_drafter(old: _Stored, stored: Json) -> Json:
    if "tune_accepted_length" in stored or "kept_step" not in stored:
        return stored
    curve = old.rows("curve", "step", "metric", "value")
    kept = {row["metric"]: row["value"] for row in curve if row["step"] == stored["kept_step"]}
    return stored | {"tune_accepted_length": kept.get("accepted_length", float("nan"))}


def _drafter_pilot(old: _Stored, stored: Json) -> Json:
    plan = _pilot_plan(old, stored["plan"]) if stored["plan"] else None
    summary: Json = {"stopped_variants": []} | stored | {"plan": plan}
    if "candidate" not in stored or "gains" in stored:
        return summary
    rows = old.rows("gains", "stratum", "subset", "arm", "gain", "low", "high")
    gains = {
        row["arm"]: {name: row[name] for name in ("gain", "low", "high")}
        for row in sorted(rows, key=lambda row: -row["gain"])
        if (row["stratum"], row["subset"]) == (POOLED, "all")
    }
    drafter = stored["candidate"].partition("@")[0]
    arm = drafter.removeprefix(PILOT_PREFIX).removesuffix("_merged")
    return {"trained_arm": arm, "gains": gains, "cost_s": {}, "best_of_each_base": {}} | summary


_SUMMARIES: dict[str, Callable[[_Stored, Json], Json]] = {
    "workload": _workload,
    "verifier_gate": _verifier_gate,
    "target_streams": _target_streams,
    "draft_sweep": _draft_sweep,
    "server_sweep": _server_sweep,
    "server_baseline": _server_baseline,
    "pilot_plan": _pilot_plan,
    "train_drafter": _train_drafter,
    "drafter_pilot": _drafter_pilot,
    **dict.fromkeys(
        ("baseline_timing", "decision_timing", "pilot_timing", "server_timing"), _timed
    ),
    **dict.fromkeys(("load_check", "serving_replay", "server_load"), _replayed),
    **dict.fromkeys(("serving_decision", "go_no_go"), _decision),
}
