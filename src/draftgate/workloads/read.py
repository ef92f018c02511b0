"""Read a file of prompts or a log of requests, and account for every record of it."""

import contextlib
import os
import pickle
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from draftgate.errors import ConfigError, InputError
from draftgate.workloads import files, moments, shapes, source
from draftgate.workloads.asked import answer_tokens, own_settings, reply_in
from draftgate.workloads.bodies import beyond_the_engine, is_for_completions, logged_request
from draftgate.workloads.chats import EMPTY, LETTERS_A_TOKEN, NoRequestError
from draftgate.workloads.entries import Entry, Item, Items, answer_of, entry_of, is_incomplete
from draftgate.workloads.fields import AmbiguousError, Fields, is_blank, listed
from draftgate.workloads.gateways.known import MARKS
from draftgate.workloads.gateways.recovered import LONG_ID
from draftgate.workloads.log import Log
from draftgate.workloads.records import Prompt, derived_document
from draftgate.workloads.requests import FEATURES, Route, asks_for
from draftgate.workloads.sample import Sample, SeenIds
from draftgate.workloads.withheld import NO_TRAFFIC, TWICE, WithheldError

Unreadable = Literal["refuse", "skip"]
MAX_RECORDS, MAX_HELD_RECORDS = 10_000_000, 2_000_000
_QUIET_S = 10
_LABELS = ("id", "category", "document")
_NO_LABELS = dict.fromkeys(_LABELS)
_FEATURES = tuple(FEATURES)
_BODIES = (
    ("model", "input"),
    ("url", "body"),
    ("url", "request"),
    ("timestamp", "request"),
    ("request_body",),
)


def read_prompts(
    path: str | os.PathLike[str],
    *,
    fields: Mapping[str, str] | None = None,
    unreadable: Unreadable = "refuse",
    encoding: str | None = None,
) -> list[Prompt]:
    """The prompts of a file, a folder or the files that match a pattern, in their order.

    `fields` names the field that holds the `prompt`, `id`, `category` or `document`, where the
    file doesn't use a usual name. A broken or ambiguous file raises InputError. So does a record
    that holds no request, unless `unreadable` is "skip": then one warning counts them by cause.
    A record that a logger redacted or shortened, or that asks for no text, is always skipped so.
    A guess that the file is Windows-1252 is warned of too.
    """
    log = read_log(path, fields=fields, unreadable=unreadable, encoding=encoding)
    if log.skipped.keys() - {EMPTY} or (log.skipped and unreadable == "skip"):
        causes = ", ".join(f"{count} with {cause}" for cause, count in log.skipped.items())
        warnings.warn(f"{path}: records were skipped: {causes}", stacklevel=2)
    if log.encoding == source.WINDOWS and not encoding:  # Other code pages look much the same.
        warnings.warn(f"{path} was read as Windows-1252; if it is not, give encoding", stacklevel=2)
    return log.prompts


def read_log(
    path: str | os.PathLike[str],
    *,
    fields: Mapping[Any, str] | None = None,
    unreadable: Unreadable = "skip",
    encoding: str | None = None,
    bodies: bool = False,
    sample: int | None = None,
    tell: Callable[[str], None] | None = None,
) -> Log:
    """With `bodies`, each prompt keeps the whole request that was logged.

    With `sample`, at most so many prompts are kept, and their weights add up to the log's requests.
    """
    if unreadable not in ("refuse", "skip"):
        raise ConfigError(f"unreadable must be refuse or skip, not {unreadable!r}")
    path, names = Path(path).expanduser(), Fields(fields, MARKS + _BODIES)
    items = Items(path, names, encoding, files.MAX_BYTES if sample else source.MAX_HELD_BYTES)
    due = time.monotonic() + _QUIET_S
    with contextlib.closing(SeenIds()) as seen:
        reader = _Reader(names, seen, sample, skips=unreadable == "skip", bodies=bodies)
        for count, item in enumerate(items, 1):
            reader.add(item)
            if tell and not count % 1024 and time.monotonic() > due:
                tell(f"has read {count:,} records")
                due = time.monotonic() + _QUIET_S
    log = reader.finish(path)
    log.files = len(items.files)
    log.encoding = source.WINDOWS if source.WINDOWS in items.encodings else max(items.encodings)
    return log


@dataclass(slots=True)
class _Read:
    item: Item
    entry: Entry
    number: int
    labels: dict[str, str | None]


class _Reader:
    def __init__(
        self, fields: Fields, seen: SeenIds, sample: int | None, *, skips: bool, bodies: bool
    ) -> None:
        self._fields, self._seen, self._skips, self._bodies = fields, seen, skips, bodies
        self._log, self._records = Log(), 0
        self._sample = Sample[_Read](sample) if sample else None
        self._most = MAX_RECORDS if sample else MAX_HELD_RECORDS
        self._unseen, self._first_names = set(fields.chosen) - {"prompt"}, list[str]()
        self._faults = dict[bool, InputError]()  # The first, by whether its record was traffic.
        self._clock: moments.Clock | None = moments.Clock()
        self._time_name, self._timed, self._in_ms = "", 0, True
        self._ids = set[str]()
        self._shared: dict[str | bytes, Any] = {}  # A log repeats its tools and its system prompts.

    def add(self, item: Item) -> None:
        values = item.row.values
        if "messages" not in values and all(map(is_blank, values.values())):
            self._log.skip(EMPTY, item.place)  # Like an empty row, it has no number.
            self._log.blank += 1
            if self._log.blank > self._most:
                raise self._too_many(item)
            return
        self._records += 1
        if self._records > self._most:
            raise self._too_many(item)
        if item.row.size > source.MAX_RECORD_CHARS:
            raise item.refusal(source.record_too_long())
        if item.source:
            self._log.sources[item.source] += 1
        try:
            entry = entry_of(item, self._fields, bodies=self._bodies)
            names = shapes.USUAL if item.found else self._fields
            labels = _NO_LABELS.copy()
            for role in _LABELS:
                if entry.record.among(names.names[role]):
                    labels[role] = shapes.label(entry.record, names, role)
            if labels["id"] is not None:
                self._refuse_repeat(item, entry, labels["id"], unique=not item.found)
            elif entry.record.among(("request_id",)) and (own := entry.record.get("request_id")):
                self._refuse_repeat(item, entry, str(own), unique=False)
            read = _Read(item, entry, self._records, labels)
            self._note_arrival(entry)
            if self._unseen:
                self._unseen = {role for role in self._unseen if labels[role] is None}
                self._first_names = self._first_names or list(values)
            if self._sample is None:
                self._keep(read, 1)
                return
            if not self._skips:
                self._prompt(read)  # It may be refused, though it is not drawn.
            self._offer(self._sample, read)
        except (NoRequestError, ValueError) as error:
            self._pass_over(item, error, 1)

    def finish(self, path: Path) -> Log:
        log, drawn = self._log, self._sample.weighted() if self._sample else ()
        for read, weight in sorted(drawn, key=lambda pair: pair[0].number):
            try:
                self._keep(read, weight)
            except (NoRequestError, ValueError) as error:
                self._pass_over(read.item, error, weight)
        if not log.prompts:
            fault = self._faults.get(True) or self._faults.get(False)
            raise fault or InputError(f"{path} holds no prompts.")
        if self._unseen:
            role = min(self._unseen)
            raise InputError(
                f"{path}: no record has a value under {self._fields.chosen[role]!r}, which "
                f"workload.fields.{role} names. The fields are {listed(self._first_names)}."
            )
        if self._clock:
            if self._sample and not self._in_ms:  # Only a study replays the times.
                self._clock.refuse_day_numbers(path)
            log.arrivals_s = self._clock.seconds("ms" if self._in_ms else "auto")
        else:
            log.ignored[self._time_name] += self._timed
        return log

    def _too_many(self, item: Item) -> InputError:
        return item.refusal(f"more than the limit of {self._most:,} records. Use a part.")

    def _pass_over(self, item: Item, error: Exception, count: int) -> None:
        if isinstance(error, AmbiguousError):
            raise item.refusal(str(error)) from None
        if not (self._skips or isinstance(error, WithheldError)):
            way = 'To pass over such records, give unreadable="skip" (workload.unreadable).'
            raise item.refusal(f"{error} {way}") from None
        self._log.skip(
            cause := getattr(error, "cause", "a field that cannot be read"), item.place, count
        )
        is_traffic = cause not in NO_TRAFFIC
        self._log.blank += 0 if is_traffic else count
        if is_traffic not in self._faults:
            self._faults[is_traffic] = item.refusal(str(error))
            self._faults[is_traffic].__context__ = error  # It tells whose words are quoted.

    def _refuse_repeat(self, item: Item, entry: Entry, name: str, *, unique: bool) -> None:
        messages = entry.chat.messages
        content = key = hash((name, len(messages), messages[-1]["content"]))
        if unique:
            key = hash(name)
        elif item.found and len(name) < LONG_ID:  # Its server may use an id again.
            key = hash((content, str(item.found.time)))
        if earlier := self._seen.earlier(key, content, item.place):
            if earlier[0] == content:
                raise WithheldError(TWICE)
            cause = f"the id {name!r} is also on {earlier[1]}. Ids must differ."
            raise NoRequestError("the id of an earlier record", cause)

    def _note_arrival(self, entry: Entry) -> None:
        record = entry.record
        for name in record.among(moments.NAMES):
            if (moment := record.get(name)) is not None:
                self._time_name, self._timed = name, self._timed + 1
                self._in_ms = self._in_ms and moments.in_ms(record, name)
                try:
                    if self._clock:
                        self._clock.add(moment)
                except ValueError:
                    self._clock = None
                return

    @staticmethod
    def _offer(sample: Sample[_Read], read: _Read) -> None:
        entry, labels, view = read.entry, read.labels, read.entry.view
        if not (group := labels["document"] or entry.conversation):
            opening, *later = entry.chat.messages
            group = (later[0] if later and opening["role"] == "system" else opening)["content"]
        model, heat = view.values.get("model"), view.values.get("temperature")
        kind = [labels["category"], str(model), entry.route, entry.api, entry.outlined, heat == 0]
        for name in view.among(_FEATURES):
            kind.append(asks_for(name, view.peek(name)) and name)
        answer = answer_tokens(entry.record, entry.chat) or 0
        sample.offer(read, str(group), tuple(kind), read.item.row.size, answer)

    def _keep(self, read: _Read, weight: int) -> None:
        log, entry, prompt = self._log, read.entry, self._prompt(read)
        record, request = entry.record, entry.request
        if prompt.id in self._ids:
            prompt = replace(prompt, id=f"{prompt.id} ({read.number})")
        if self._bodies:
            logged = logged_request(record, request, entry.route, prompt, outlined=entry.outlined)
            prompt = replace(prompt, logged=logged)
        elif not prompt.incomplete and (beyond := beyond_the_engine(request)):
            log.unhonoured[" and ".join(sorted(beyond))] += weight
        if entry.api:
            log.translated[entry.api] += weight
        for name in {*entry.left, *request.unread(), *(() if read.item.found else record.unread())}:
            log.ignored[name] += weight
        self._ids.add(prompt.id)
        log.prompts.append(prompt if weight == 1 else replace(prompt, weight=weight))

    def _prompt(self, read: _Read) -> Prompt:
        entry, labels = read.entry, read.labels
        record, view, chat = entry.record, entry.view, entry.chat
        if (first := chat.messages[0])["role"] == "system":
            first["content"] = self._shared.setdefault(first["content"], first["content"])
        answer = answer_of(entry) if read.item.found else chat.answer
        if (model := str(view.peek("model") or record.peek("model") or "")) and not answer:
            answer = reply_in(record)  # Without a model, it may be a data set's solution.
        is_bare = entry.api is not None and "prompt" in view.values
        has_tools = entry.route is Route.CHAT or view is not entry.request
        return Prompt(
            id=labels["id"] or f"prompt-{read.number}",
            category=labels["category"],
            messages=chat.messages,
            document=labels["document"] or derived_document(chat.messages),
            tools=self._one_copy(shapes.tools_of(view)) if has_tools else None,
            template_arguments=shapes.template_arguments_of(view),
            parts=chat.parts or None,
            rendered=is_bare
            or shapes.is_completion(record, view, chat)
            or is_for_completions(view),
            is_text=chat.is_text,
            later_turns=chat.later_turns,
            settings=own_settings(view),
            answer_tokens=answer_tokens(record, chat) or len(answer) // LETTERS_A_TOKEN or None,
            number=read.number,
            conversation=None if entry.conversation is None else str(entry.conversation),
            answer=answer,
            model=model,
            incomplete=is_incomplete(read.item.found, entry),
        )

    def _one_copy(self, tools: list[Any] | None) -> list[Any] | None:
        """By their bytes, since equal objects may differ in the order that a template prints."""
        return tools and self._shared.setdefault(pickle.dumps(tools), tools)
