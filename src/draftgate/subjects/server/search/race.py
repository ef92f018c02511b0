"""Race the settings that can still win, and put the finalists in order for the gate."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from draftgate.backends.servers.command import added_flags
from draftgate.backends.servers.settings import Setting
from draftgate.errors import ServerError
from draftgate.evidence.job import Job, Rows
from draftgate.measure.timer import counterbalanced
from draftgate.settings.server import ORDINARY, YOURS
from draftgate.study.prompts import prompts_of
from draftgate.study.records import Requests
from draftgate.study.timed_rows import WARM_UP_TOKENS
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.records import SearchSettings
from draftgate.subjects.server.search import records, track
from draftgate.subjects.server.search.discovery import NAMED_LENGTH, Discovery, Drafter
from draftgate.subjects.server.search.finalists import EVEN, by_batch_size, drafts_enough, finalists
from draftgate.subjects.server.search.records import Standing
from draftgate.subjects.server.search.standings import Standings
from draftgate.subjects.server.search.track import Runner
from draftgate.subjects.server.search.widths import timed_widths

_RECORDING_SHARE, _WIDTHS_SHARE = 0.3, 0.2  # Of the search's time.
_STINT, _LANES = 3, 3  # Requests in a row; settings that are timed side by side.
_ERRORS = 1.5  # A setting can still win if it is within so many of the leader.
_WORTH_A_START = 1.005  # What a setting must be predicted to gain on the best raced of its method.
_MOST_OF_A_METHOD = 3
_MOST_HOPE = 0.025  # Or every setting without a price would go before those that have one.
_BY_TURNS = "the servers do not fit in memory together, and it would take another start"


class Race:
    def __init__(
        self, job: Job, fleet: Fleet, lanes: int, seconds: Callable[[float], float]
    ) -> None:
        """So many `lanes` fit beside the ordinary server. With none, the servers take turns.

        `seconds` gives the race's time from that of a request, which is 0 until it is known.
        """
        self._job, self._fleet, self._lanes = job, fleet, lanes
        self._asked, self._seconds = job.settings(SearchSettings), seconds
        self._found = Discovery(fleet, self._asked.draft_models)
        self._runners: dict[str, Runner] = {}
        self._retired: set[str] = set()
        self._crowded: set[str] = set()  # The drafters that have been timed under load.
        self._owed: dict[str, Drafter | None] = {}  # Settings that are raced whatever their hopes.
        self._unvaried: set[str] = set()  # Drafters.

    def run(self) -> Rows:
        found, job, began = self._found, self._job, time.monotonic()
        lookups, drafters = found.lookups(), [*found.own_layers(), *found.drafters()]
        if not self._asked.draft_models:
            found.missing["draft models and trained heads"] = "server.draft_model names none"
        for what, why in found.missing.items():
            job.say(f"does not search {what}: {why}")
        job.say("records the ordinary server on the tune split")
        recordings = track.record(job, self._fleet.ordinary(), _RECORDING_SHARE * self._seconds(0))
        if not recordings:
            found.missing["any setting"] = "no tune request had an answer of two tokens or more"
            return {records.NOT_SEARCHED: self._not_searched()}
        request_ms = fmean(one.lap.prefill_ms + one.lap.decode_ms for one in recordings)
        self._until = began + self._seconds(request_ms / 1e3)
        self._standings = standings = Standings(recordings, self._asked.clients)
        for setting in lookups:
            standings.add(setting)
        job.say(f"replayed {len(standings.counts)} settings on {len(recordings)} outputs")
        self._owe(drafters)
        self._time_crowding()
        until = time.monotonic() + _WIDTHS_SHARE * (self._until - began)
        widths = [*timed_widths(job, self._fleet, recordings, until)] if self._lanes else []
        while heat := self._heat(standings.table()):
            self._stint(heat)
        return {**self._rows(), records.WIDTHS: widths}

    def _owe(self, drafters: Sequence[Drafter]) -> None:
        """A drafter's long run shows its acceptance by position, and so prices every length."""
        if YOURS in self._fleet.endpoints:
            self._owed[YOURS] = None
            flags = added_flags(self._fleet.endpoints[ORDINARY], self._fleet.endpoints[YOURS])
            self._standings.add(Setting(YOURS, "your command", flags or ""))
        counted = self._standings.recordings[0].lap.drafted is not None
        for drafter in drafters:
            setting = self._found.setting(drafter, drafter.longest if counted else NAMED_LENGTH)
            self._standings.add(setting)
            self._owed[setting.name] = drafter

    def _time_crowding(self) -> None:
        standings = self._standings
        if standings.clients > 1:
            ordinary, first = self._fleet.ordinary(), standings.recordings[: self._stint_size]
            if laps := track.crowded_laps(ordinary, first, standings.clients):
                steps = {one.lap.prompt_id: one.lap.step_ms for one in first}
                laps = [replace(lap, step_ms=steps[lap.prompt_id]) for lap in laps]
                standings.crowding = sum(lap.token_ms / lap.step_ms for lap in laps) / len(laps)
                standings.laps += laps

    @property
    def _stint_size(self) -> int:
        """A server that takes turns has only one."""
        return _STINT if self._lanes else len(self._standings.recordings)

    def _heat(self, table: list[Standing]) -> list[str]:
        """The settings to time next. Those that cannot win are stopped."""
        table = [row for row in table if drafts_enough(row)] or table
        most = max(1, min(_LANES, self._lanes))
        if owed := [name for name in self._owed if name in self._standings.settings]:
            return owed[:most]
        raced = {row.method for row in table if row.prompts}
        if not table:
            return []
        if not self._lanes or (raced and time.monotonic() > self._until):
            # However late it is, a leader cannot be chosen until its method has run.
            leader = next((row for row in table if row.predicted or row.prompts), table[0])
            return [] if leader.method in raced or leader.arm in self._retired else [leader.arm]
        hopeful = self._hopeful(table)
        open_ = [row.arm for row in hopeful if row.arm not in self._retired]
        if len(hopeful) == 1 and hopeful[0].prompts >= 2 * _STINT:
            return []
        for name in self._runners.keys() - set(open_[: max(most, self._lanes)]):
            self._retire(name)
        return open_[:most]

    def _hopeful(self, table: list[Standing]) -> list[Standing]:
        """Those that can win for one client, or tie there and win under load, by their hopes."""
        leader, hopeful, entered = table[0], [], set[str]()
        raced = Counter(row.method for row in table if row.prompts)
        best_raced = {row.method: row for row in reversed(table) if row.prompts}
        for row in table:
            reach = math.exp(_ERRORS * row.error)
            tie = EVEN if row.loaded > leader.loaded else 1.0
            if row.estimate * reach * tie < leader.estimate:
                continue
            if not row.prompts:
                sibling = best_raced.get(row.method)
                foreseen = sibling and row.predicted and row.replay_agrees is not False
                if sibling and foreseen and row.estimate < _WORTH_A_START * sibling.estimate:
                    continue
                if row.method in entered or raced[row.method] >= _MOST_OF_A_METHOD:
                    continue
                entered.add(row.method)
            hopeful.append(row)
        return sorted(hopeful, key=lambda row: -row.estimate * math.exp(min(row.error, _MOST_HOPE)))

    def _stint(self, heat: list[str]) -> None:
        standings, fleet = self._standings, self._fleet
        self._job.say(f"races {', '.join(heat)}")
        new = [name for name in heat if name not in self._runners]
        idle = [name for name in self._runners if name not in heat]
        for name in idle[: max(0, len(self._runners) + len(new) - max(1, self._lanes))]:
            self._retire(name)
        for name in new:
            self._guarded(name, self._start)
        by_place = defaultdict[int, list[str]](list)
        for name in self._runners.keys() & heat:
            by_place[self._runners[name].done].append(name)
        for first, names in by_place.items():
            for at, recording in [*enumerate(standings.recordings)][first:][: self._stint_size]:
                if at >= track.LEAST_RECORDED > first and time.monotonic() > self._until:
                    break
                step_ms, begun = recording.lap.step_ms, len(standings.laps)
                for name in counterbalanced([ORDINARY, *sorted(names)], at):
                    if name != ORDINARY:
                        self._guarded(name, self._lap)
                    elif self._lanes:
                        step_ms = track.step_ms(fleet.ordinary(), recording)
                standings.laps[begun:] = [
                    replace(lap, step_ms=step_ms) for lap in standings.laps[begun:]
                ]
        for name in heat:
            self._guarded(name, self._conclude)
            self._owed.pop(name, None)
        if self._lanes and not self._owed:
            self._vary()

    def _guarded(self, name: str, action: Callable[[str], None]) -> None:
        """A server that fails takes its method out of the race."""
        if name not in self._standings.settings:
            return
        try:
            action(name)
        except ServerError as error:
            method = self._standings.settings[name].method
            self._job.say(f"leaves out {method}: {error}")
            self._found.missing[method] = error.cause
            self._standings.drop(method)
            for other in self._runners.keys() - self._standings.settings.keys():
                self._retire(other)
            self._fleet.release(name)

    def _start(self, name: str) -> None:
        setting, asked = self._standings.settings[name], self._job.settings(Requests)
        if name != YOURS:
            counting = self._fleet.dialect.COUNTING_FLAGS if name in self._owed else ""
            self._fleet.add(name, f"{setting.flags} {counting}".rstrip())
        runner = self._runners[name] = Runner(setting, self._fleet.server(name))
        for prompt in prompts_of(self._job, "train")[:1]:
            runner.warm_up(track.capped(prompt.query(asked.decoding, asked.seed), WARM_UP_TOKENS))

    def _lap(self, name: str) -> None:
        runner, standings = self._runners[name], self._standings
        if lap := runner.lap(standings.recordings[runner.done]):
            standings.laps.append(lap)

    def _conclude(self, name: str) -> None:
        runner, standings = self._runners[name], self._standings
        if drafter := self._owed.get(name):
            self._price_lengths(drafter, runner)
        family = runner.setting.drafter
        if standings.clients > 1 and name in standings.counts and family not in self._crowded:
            self._crowded.add(family)
            first = standings.recordings[: self._stint_size]
            steps = {one.lap.prompt_id: one.lap.step_ms * standings.crowding for one in first}
            standings.laps += [
                replace(runner.with_drafts(lap), step_ms=steps[lap.prompt_id])
                for lap in track.crowded_laps(runner.server, first, standings.clients)
            ]
        if runner.done == len(standings.recordings):
            self._retired.add(name)

    def _price_lengths(self, drafter: Drafter, runner: Runner) -> None:
        standings, longest = self._standings, runner.setting.length or 1
        for length in range(1, longest + 1) if runner.accepted else (longest // 2, 2 * longest):
            setting = self._found.setting(drafter, length)
            if runner.accepted:
                standings.add_length(setting, runner.accepted)
            else:
                standings.add(setting)
        self._unvaried.add(drafter.name)

    def _vary(self) -> None:
        standings = self._standings
        ranked = [standings.settings[row.arm] for row in standings.table() if row.predicted]
        lookup = next((one for one in ranked if not one.drafter), None)
        while self._unvaried:
            drafter = self._unvaried.pop()
            for best in [one for one in ranked if one.drafter == drafter][:1]:
                for variant in self._fleet.dialect.variants(best, lookup):
                    standings.add(variant)

    def _retire(self, name: str) -> None:
        self._retired.add(name)
        self._runners.pop(name)
        self._fleet.release(name)

    def _rows(self) -> Rows:
        standings = self._standings
        every = standings.table()
        table = [row for row in every if row.prompts or row.predicted]
        hopeful = {row.method for row in self._hopeful(every)} if every else set()
        for method in {row.method for row in every} - {row.method for row in table}:
            why = "study.minutes left no time" if self._lanes else _BY_TURNS
            self._found.missing[method] = why if method in hopeful else "too far behind to win"
        for method in {row.method for row in table if row.replay_agrees is False}:
            self._found.missing[f"other sizes of {method}"] = "the server's counts belie our replay"
        running = [] if self._lanes else [*self._runners]
        order = [*finalists(table, running)]
        for best in order[:1]:  # The plain one follows, if this build cannot run the table.
            if varied := by_batch_size(table, best, self._fleet.dialect, standings.clients):
                order, table = [varied, *order], [varied, *table]
        places = {row.arm: at for at, row in enumerate(order, 1)}
        for name in [*self._runners] if self._lanes else ():  # The gate gets a fresh server.
            self._retire(name)
        return {
            records.STANDINGS: [
                replace(
                    row, place=places.get(row.arm), extra_bytes=self._fleet.extra_bytes(row.arm)
                )
                for row in table
            ],
            records.LAPS: [*(one.lap for one in standings.recordings), *standings.laps],
            records.COSTS: [*standings.costs()],
            records.NOT_SEARCHED: self._not_searched(),
        }

    def _not_searched(self) -> list[records.NotSearched]:
        return [records.NotSearched(*pair) for pair in sorted(self._found.missing.items())]
