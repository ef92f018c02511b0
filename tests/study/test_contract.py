"""What the shared jobs owe to every subject. Faults are planted in the chosen arm's answers."""

import contextlib
import copy
import shutil
from dataclasses import dataclass, field, replace
from unittest import mock

import pytest
from support import standin
from support.requests import in_process

from draftgate.cli import main
from draftgate.evidence.records import Manifest
from draftgate.evidence.verify import verify
from draftgate.evidence.view import Finished
from draftgate.measure.load_replay import Replay
from draftgate.pipeline import runner
from draftgate.pipeline.plan import Plan
from draftgate.pipeline.publish import refresh_report
from draftgate.stats.outcomes import ArmOutcome, Cause, Correct, Serve
from draftgate.study import load
from draftgate.study.prompts import prompts_of
from draftgate.study.records import DecisionJob
from draftgate.study.verdicts import Decision
from draftgate.subjects.engine.subject import EngineSubject
from draftgate.subjects.server.subject import ServerSubject

pytestmark = pytest.mark.slow
SMALL = [
    "experiment=tiny",
    *("workload.shipped=[copy]", "workload.test_documents=32", "timing.every_cap=[]"),
    *("decision.max_contention=100", "decision.schedules=2", "decision.clients=2"),
]


@dataclass
class Planted:
    """Stands between a subject and its backends. Times are made up, so no test waits for them."""

    speedup: float = 2.0
    stalls: set = field(default_factory=set)  # These three hold prompts.
    corrupt: set = field(default_factory=set)
    cut_short: set = field(default_factory=set)
    corrupt_under_load: bool = False

    def result(self, arm, query, result):
        prompt, total_ms = tuple(query.prompt), 10.0 * len(result.tokens)
        if arm not in ("ordinary", "generate"):
            total_ms = total_ms / self.speedup + 10_000 * (prompt in self.stalls)
            self.stalls.discard(prompt)
            if prompt in self.corrupt:
                result = corrupted(result)
            if prompt in self.cut_short:
                result = with_tokens(result, result.tokens[:-1])
        return replace(result, prefill_ms=1.0, total_ms=total_ms)


def with_tokens(result, tokens):
    if hasattr(result, "seen"):  # A server's client sees text.
        seen = copy.deepcopy(result.seen)
        said, short = seen.completion.first, len(tokens) < len(result.tokens)
        said.content = said.content[:-3] if short else "#" * len(said.content)
        result = replace(result, seen=seen)
    return replace(result, tokens=tokens)


def corrupted(result):
    return with_tokens(result, [(token + 7) % 256 for token in result.tokens])


class Study:
    def __init__(self, results, settings):
        self.results, self._settings = results, [*SMALL, *settings]
        self.planted = Planted()

    def run(self, job="serving_decision", *settings):
        """Gives the reason of the first job that fails."""
        self.plan = Plan([*self.words, *settings])
        return self._finish(job)

    @property
    def words(self):
        return [*self._settings, f"results_dir={self.results}"]

    def _finish(self, job):
        spec = self.plan.specs[job]
        if self.plan.store().standing(job, spec.key).usable:
            return None
        failures = map(self._finish, (*spec.ingredients.upstream, *spec.gates))
        return next(filter(None, failures), None) or runner.run(spec, self.plan.root)

    def evidence(self, job):
        return Finished(self.plan.store().standing(job, self.plan.specs[job].key).folder)

    def decision(self, *settings):
        assert self.run("serving_decision", *settings) is None
        return self.evidence(Decision.JOB).manifest.summary_as(Decision)

    @property
    def jobs(self):
        return DecisionJob(**self.plan.specs[Decision.JOB].ingredients.settings)

    def late_prompts(self):
        """By id, two that only the shared timing job reaches."""
        late = prompts_of(self.evidence(self.jobs.chosen_by), "test")[20:22]
        return {prompt.prompt_id: tuple(prompt.tokens) for prompt in late}


@pytest.fixture(scope="module", params=["engine", "server"])
def chosen(request, tmp_path_factory):
    """A study as far as its choice of an arm."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(in_process())
        settings, job = [], "draft_sweep"
        if request.param == "server":
            settings, job = ["server.dialect=vllm", "server.clients=[]"], "server_sweep"
            for name, words in {"ordinary": [], "arms.arm": ["--spec"]}.items():
                server = stack.enter_context(
                    standin.running(standin.Standin(standin.options(words)))
                )
                settings += [f"server.{name}.url={server.url}", f"server.{name}.remembers=false"]
        study = Study(tmp_path_factory.mktemp("chosen") / "results", settings)
        assert study.run(job) is None
        yield study


@pytest.fixture
def study(chosen, tmp_path, monkeypatch):
    study = copy.copy(chosen)
    study.results = shutil.copytree(chosen.results, tmp_path / "results", symlinks=True)
    study.planted = planted = Planted()

    class Tampered:
        def __init__(self, arm, backend):
            self._arm, self._backend = arm, backend

        def __getattr__(self, name):
            return getattr(self._backend, name)

        def answer(self, query):
            return planted.result(self._arm, query, self._backend.answer(query))

    def tamper(kind):
        backend, replay = kind.backend, kind.replay

        def replayed(own, arm, *arguments) -> Replay:
            done = replay(own, arm, *arguments)
            if planted.corrupt_under_load and arm != "ordinary":
                done.results[0] = corrupted(done.results[0])
            return done

        monkeypatch.setattr(
            kind, "backend", lambda own, arm, *more: Tampered(arm, backend(own, arm, *more))
        )
        monkeypatch.setattr(kind, "replay", replayed)

    tamper(EngineSubject)
    tamper(ServerSubject)
    return study


@pytest.mark.parametrize(("speedup", "verdict"), [(2.0, Serve.ON), (1.0, Serve.OFF)])
def test_the_verdict_follows_from_paired_timings_of_held_out_prompts(study, speedup, verdict):
    study.planted.speedup = speedup
    decision = study.decision()
    assert (decision.correct, decision.overall.verdict) == (Correct.IDENTICAL, verdict)
    assert (decision.overall.speedup, decision.overall.documents) == (pytest.approx(speedup), 32)
    assert (decision.load.clients, decision.covered) == (2, 1)
    timing = study.evidence(study.jobs.timed_by)
    timed = timing.frame("requests").query("condition == 'measured'")
    assert set(timed["prompt_id"]) <= {prompt.prompt_id for prompt in prompts_of(timing, "test")}
    assert set(timed.groupby("arm")["place"].mean()) == {0.5}
    assert verify(study.results).faults == []


@pytest.mark.parametrize("count", [1, 2])
def test_a_stall_is_timed_again_and_named_and_counts_if_it_recurs(study, count):
    stalled = dict([*study.late_prompts().items()][:count])
    study.planted.stalls |= {*stalled.values()}
    decision = study.decision("decision.clients=null")
    assert (decision.stalls.arm, decision.stalls.counted) == ([*stalled], count > 1)
    assert (decision.overall.verdict is Serve.ON) == (count == 1)
    assert (decision.overall.speedup == pytest.approx(2)) == (count == 1)
    requests = study.evidence(study.jobs.timed_by).frame("requests").query("arm != 'ordinary'")
    both = requests[requests["prompt_id"] == next(iter(stalled))]
    assert both["condition"].tolist() == ["measured", "retimed"]


@pytest.mark.parametrize("flaw", ["corrupt", "cut_short"])
def test_a_wrong_output_ends_the_timing_and_stands_until_it_is_set_aside(study, flaw):
    wrong = getattr(study.planted, flaw)
    wrong |= {*study.late_prompts().values()}
    assert study.run()
    failed = study.evidence(study.jobs.timed_by)
    manifest = failed.manifest
    assert (manifest.verdict, len(manifest.faults)) == ("failed", 1)
    assert failed.frame("requests")["identity"].tolist().count("mismatch") == 1

    wrong.clear()
    aside = f"set_aside=[{manifest.job}/{manifest.key}/1]"
    assert aside in study.run("serving_decision", "decision.max_minutes=9")
    assert aside in study.run()
    assert study.evidence(manifest.job).manifest.attempt == 1
    assert study.decision(aside).correct is Correct.IDENTICAL


def test_an_output_that_is_wrong_only_under_load_leaves_no_decision(study):
    study.planted.corrupt_under_load = True
    assert study.run()
    manifest = study.evidence(study.jobs.loaded_by).manifest
    assert (manifest.verdict, len(manifest.faults)) == ("failed", 1)


def test_a_studys_bundle_has_a_fault_that_was_seen_with_other_budgets(study, tmp_path):
    study.planted.corrupt |= {*study.late_prompts().values()}
    assert study.run("serving_decision", "decision.max_minutes=9")
    faulty = "/".join(study.evidence(study.jobs.timed_by).folder.parts[-3:])
    study.planted.corrupt.clear()
    study.decision(f"set_aside=[{faulty}]")
    refresh_report(study.plan)
    assert main(["export", str(tmp_path / "out"), *study.words, f"set_aside=[{faulty}]"]) == 0
    assert Manifest.read(tmp_path / "out" / faulty).faults
    assert verify(tmp_path / "out").faults == []


def test_a_fault_stands_though_its_job_never_finished(study, monkeypatch):
    study.planted.corrupt_under_load = True
    with monkeypatch.context() as patch:
        patch.setattr(load, "derive", mock.Mock(side_effect=MemoryError))
        with pytest.raises(MemoryError):
            study.run()
    study.planted.corrupt_under_load = False
    spec = study.plan.specs[study.jobs.loaded_by]
    name = f"{spec.name}/{spec.key}/1"
    assert name in runner.run(spec.model_copy(update={"supersedes": 1}), study.results)
    assert study.decision(f"set_aside=[{name}]").correct is Correct.IDENTICAL


def test_a_subject_of_one_file_gets_the_whole_chain(tmp_path):
    study = Study(tmp_path, ["subject=support.parrot.Parrot"])
    with in_process():
        decision = study.decision()
    assert (decision.arm, decision.overall.cause) == ("eager", Cause.ABOVE_BAR)
    assert decision.overall.speedup == pytest.approx(2)
    assert decision.arms["deaf"] is ArmOutcome.FAULT
    assert decision.load.verdict == "not checked"
    assert "support.parrot" in study.evidence("decision_timing").ingredients.source
    assert verify(tmp_path).faults == []
