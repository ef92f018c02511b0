"""How long each job should take: its work, counted from the config, at this machine's pace.

Each public method is named after a rule. The constants were fitted to runs of SmolLM2-135M on two
AVX2 cores. They set no result: a forecast only tells the user what to expect.
"""

from collections.abc import Mapping
from typing import Any

from draftgate.host.probe import Pace
from draftgate.pilot import records as pilot
from draftgate.pipeline.sizes import ModelSize
from draftgate.pipeline.survey import Survey
from draftgate.settings.root import Config
from draftgate.study.selection import LEAST_IN_A_STRATUM, TEST_DOCUMENTS

_START_S, _DERIVE_S = 6.0, 2.5  # A job that imports torch, and one that only reads tables.
_DRAFTED_SHARE = 0.6  # Of ordinary decoding's time, what a drafting arm takes after its prefill.
_LIVE_DRAFTERS = ("recycling", "auto", "auto_assistant", "eagle3")  # They cannot be replayed.
_STEP_GFLOP = {
    "eagle": 60,
    "head": 25,
    "assistant": 11,
    "ncm": 29,
}  # Of training, at 512 positions.


class Durations:
    def __init__(self, config: Config, model: ModelSize, sizes: Survey, pace: Pace) -> None:
        self._config, self._model, self._sizes, self._pace = config, model, sizes, pace
        read_s = model.parameters * model.bytes_each / pace.bytes_per_s
        self._framework_s = 2.5 * read_s + 0.002 * model.layers  # A step of `generate`.
        on_framework = config.target.engine == "transformers"
        self._step_s = self._framework_s if on_framework else 1.1 * read_s + 3e-4
        # Where arithmetic is the limit. The engine beats the probe's library at it.
        self._row_s = 1.25 * model.parameters / pace.flops
        self._prefill_s = sizes.tokens * self._row_s
        self._load_s = _START_S + 2e-8 * model.parameters
        logged = config.decoding.logged
        self._tokens = 0.9 * (logged.output_tokens if logged else config.decoding.max_new_tokens)
        self._ordinary_s = self._prefill_s + self._tokens * self._step_s
        self._drafted_s = self._prefill_s + _DRAFTED_SHARE * self._tokens * self._step_s
        self._audit_s = (1 - config.decoding.sampled_share) * 1.6 * self._prefill_s
        self._tune = sizes.prompts(config.workload.tune_documents, 0.25)
        each = max(LEAST_IN_A_STRATUM, TEST_DOCUMENTS / len(sizes.documents))
        self._test = sizes.prompts(config.workload.test_documents or each, 0.5)
        self._first = min(self._test, sizes.prompts(config.timing.documents, 0.5))

    def of(self, rule: str, settings: Mapping[str, Any]) -> float:
        """Seconds. `settings` are the job's own."""
        return float(getattr(self, rule)(settings)) if hasattr(self, rule) else _DERIVE_S

    def workload(self, _: Any) -> float:
        return _START_S

    def verifier_gate(self, _: Any) -> float:
        gate = self._config.verifier
        whole_s = 12 * self._prefill_s + 3 * gate.max_new_tokens * self._step_s
        whole_s += gate.max_new_tokens * self._framework_s
        return self._load_s + gate.prompts * whole_s + 230 * self._framework_s

    def stochastic_gate(self, _: Any) -> float:
        gate = self._config.stochastic
        draws_s = (5 + 3 * gate.prompts) * gate.draws * 1.6e-3
        return self._load_s + 3 + draws_s + gate.prompts * 13 * self._prefill_s

    def cost_table(self, _: Any) -> float:
        costs, widest = self._config.costs, self._config.verifier.max_draft + 1

        def cell_s(batch: int, context: int, widths: list[int]) -> float:
            passes_s = sum(self._pass_s(batch * rows) for rows in widths) * (1 + context / 3000)
            prefills = 4 if batch == 1 else batch
            return (costs.repeats + 1) * passes_s + prefills * context * self._row_s

        alone = sum(cell_s(1, context, [*range(1, widest + 1)]) for context in costs.contexts)
        some = [1, 2, 3, 5, 9, 17]
        shared = sum(
            cell_s(b, context, some) for b in costs.batches for context in costs.contexts[:2]
        )
        return self._load_s + alone + shared

    def target_streams(self, _: Any) -> float:
        train = self._sizes.prompts(self._config.workload.train_documents or 1e-9, 0.25)
        return self._load_s + (train + self._tune) * self._batched_s(12, self._tokens)

    def draft_sweep(self, _: Any) -> float:
        entries = self._config.active_drafters.values()
        live = sum(len(one.caps) for one in entries if one.target.split(".")[-2] in _LIVE_DRAFTERS)
        train = self._sizes.prompts(self._config.workload.train_documents or 1e-9, 0.25)
        calibration_s = min(12, train // 2) * self._drafted_s
        return calibration_s + self._sweep_s(self._tune, live, replayed_s=0.3, probes=3)

    def baseline_timing(self, _: Any) -> float:
        timing, drafters = self._config.timing, self._config.active_drafters
        pair_s = self._ordinary_s + (timing.finalists or len(drafters)) * self._drafted_s
        caps = sum(len(drafters[name].caps) for name in timing.every_cap if name in drafters)
        subsample = min(self._first, timing.subsample or self._first)
        more_s = (timing.repeats - 1) * pair_s + self._ordinary_s + caps * self._drafted_s
        generated = min(subsample, timing.generate_subsample or subsample) * timing.generate_repeats
        return (
            self._timer_s(4 + caps)
            + self._first * (pair_s + self._audit_s)
            + subsample * more_s
            + generated * (self._prefill_s + self._tokens * self._framework_s)
        )

    def decision_timing(self, _: Any) -> float:
        """Most answers are settled at the first look, and some stratum then takes its time."""
        pair_s, asked = self._ordinary_s + self._drafted_s, self._config.decision
        further_s = 60 * min(asked.strata_minutes, asked.max_minutes)
        pairs = min(self._test - self._first, further_s / pair_s)
        return _START_S + bool(pairs) * (self._timer_s(2) + pairs * (pair_s + self._audit_s))

    def serving_replay(self, _: Any) -> float:
        traffic = self._config.serving
        tokens = 0.9 * sum(traffic.output_tokens) / len(traffic.output_tokens)
        request_s = sum(self._batched_s(clients, tokens) for clients in traffic.clients)
        request_s += sum(self._batched_s(traffic.max_batch, tokens) / x for x in traffic.loads)
        return self._replays_s(traffic.max_batch, traffic.repeats * traffic.requests * request_s)

    def load_check(self, _: Any) -> float:
        if not (clients := self._config.decision.clients):
            return _DERIVE_S
        requests = 2 * clients * self._config.decision.schedules
        return self._replays_s(clients, requests * self._batched_s(clients, self._tokens))

    def prefix_cache_gate(self, _: Any) -> float:
        return 12.0

    def prefix_cache_training(self, _: Any) -> float:
        recipe = self._config.prefix_cache.recipe
        flop = sum(
            200
            * one.steps
            * one.batch
            * one.layers
            * one.width**2
            * (recipe.size**2 + sum(recipe.levels))
            for one in (recipe.codec, recipe.generator)
        )
        return _START_S + 1.9 * flop / self._pace.flops

    def prefix_cache_timing(self, _: Any) -> float:
        timing = self._config.prefix_cache.timing
        return _START_S + timing.repetitions * sum(0.04 + 3e-3 * size for size in timing.batches)

    def prefix_cache_quality(self, _: Any) -> float:
        return _START_S + 0.01 * self._config.prefix_cache.test_boards

    def teacher_shard(self, settings: Mapping[str, Any]) -> float:
        if "teacher" not in settings:  # The shard of tune prompts.
            return self._load_s + self._tune * self._batched_s(24, self._tokens)
        teacher = pilot.ShardJob(**settings).teacher
        # Built prompts are short. A user's own are as long as the workload's.
        prompt_tokens = max(130, self._sizes.tokens * bool(self._config.workload.path))
        tokens = teacher.prompts_per_shard * (prompt_tokens + teacher.max_new_tokens)
        return self._load_s + tokens * self._row_s

    rollout_shard = teacher_shard

    def train_codec(self, settings: Mapping[str, Any]) -> float:
        return (
            self._load_s + pilot.CodecJob(**settings).recipe.codec_steps * 1e10 / self._pace.flops
        )

    def train_drafter(self, settings: Mapping[str, Any]) -> float:
        recipe = (asked := pilot.DrafterJob(**settings)).recipe
        size = recipe.streams * recipe.positions / 512
        wider = (self._model.width / 576) ** 2
        scales = {"eagle": wider, "head": wider, "ncm": recipe.vocab_size / 16384}
        size *= scales.get(asked.kind, 1)
        step_s = size * 1e9 * _STEP_GFLOP[asked.kind] / self._pace.flops
        judging_s = (recipe.evaluations + 1) * recipe.tune_positions * 2e-3
        return self._load_s + recipe.steps * step_s + judging_s

    def pilot_sweep(self, settings: Mapping[str, Any]) -> float:
        asked, entered = pilot.SweepJob(**settings), pilot.Candidates(**settings)
        prompts, arms = min(self._tune, asked.prompts or self._tune), len(entered.arms)
        merged = [name for name in entered.merged if name in entered.arms]
        live = 1 + sum(2 + 2 * (name in asked.curves) for name in merged)
        arms += 2 * len(asked.curves)
        calibration_s = len(merged) * min(12, prompts) * self._drafted_s
        return calibration_s + self._sweep_s(prompts, live, arms * self._tokens * 4e-3, arms)

    def pilot_timing(self, settings: Mapping[str, Any]) -> float:
        contest, entered = pilot.TimingJob(**settings).contest, pilot.Candidates(**settings)
        prompts = min(self._test, contest.prompts or self._test)
        finalists = contest.finalists or len(entered.arms)
        turn_s = self._ordinary_s + (2 + finalists) * self._drafted_s
        more_s = (contest.repeats - 1) * turn_s + 3 * self._ordinary_s
        subsample = min(prompts, contest.subsample or prompts)
        return self._timer_s(7) + prompts * (turn_s + self._audit_s) + subsample * more_s

    def pilot_quality(self, settings: Mapping[str, Any]) -> float:
        asked, entered = pilot.QualityJob(**settings), pilot.Candidates(**settings)
        prompts, arms = min(self._test, asked.prompts or self._test), len(entered.arms)
        shares = sum(max(one.share, 0.2) for one in entered.arms.values())
        offline_s = shares * min(4000, prompts * self._tokens) * 3e-3
        live_s = (arms + 1) * (3 * self._ordinary_s + 6 * self._prefill_s)
        return self._load_s + prompts * self._batched_s(12, self._tokens) + offline_s + live_s

    def _replays_s(self, batch: int, one_side_s: float) -> float:
        return self._load_s + 2 * (batch * self._prefill_s + one_side_s)

    def _pass_s(self, rows: int) -> float:
        return max(self._step_s, 0.3 * self._step_s + rows * self._row_s)

    def _batched_s(self, batch: int, tokens: float) -> float:
        """One request's share of the time, among `batch` of them."""
        return self._prefill_s + tokens * self._pass_s(batch) / batch

    def _timer_s(self, arms: int) -> float:
        """Loading the target and the reference, and warming up."""
        calls = (1 + self._config.timing.warmups) * arms
        return 2 * self._load_s - _START_S + calls * (self._prefill_s + 8 * self._step_s)

    def _sweep_s(self, prompts: float, live: int, replayed_s: float, probes: int) -> float:
        paired_s = (min(6, prompts) + probes) * self._ordinary_s
        return self._load_s + paired_s + prompts * (live * self._drafted_s + replayed_s)
