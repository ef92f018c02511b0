"""Read a file of prompts or a log of requests, and account for every record of it."""

import os
import pickle
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from draftgate.errors import ConfigError, InputError
from draftgate.workloads import moments, shapes, source
from draftgate.workloads.asked import answer_tokens, own_settings
from draftgate.workloads.bodies import (
    beyond_the_engine,
    is_for_completions,
    logged_request,
    with_lists,
)
from draftgate.workloads.chats import EMPTY, NOT_TEXT, Chat, NoRequestError
from draftgate.workloads.fields import AmbiguousError, Fields, Record, listed
from draftgate.workloads.records import Prompt, derived_document
from draftgate.workloads.requests import Route
from draftgate.workloads.routes import outline, route_of
from draftgate.workloads.rows import read_rows
from draftgate.workloads.source import Row, refusal

Unreadable = Literal["refuse", "skip"]
_LABELS = ("id", "category", "document")


@dataclass(slots=True)
class Log:
    prompts: list[Prompt] = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # Of each prompt among the records, from 1.
    skipped: Counter[str] = field(default_factory=Counter)  # Records, by cause.
    first_skipped: dict[str, str] = field(default_factory=dict)  # A place for each cause.
    ignored: Counter[str] = field(default_factory=Counter)  # Requests, by a field not read.
    blank: int = 0  # Of those that were skipped: rows with nothing in them, which are no traffic.
    # Requests by what they ask for that only a server can do, where they are read without bodies.
    unhonoured: Counter[tuple[str, ...]] = field(default_factory=Counter)
    renamed: Counter[str] = field(default_factory=Counter)  # By the model that they name.
    arrivals_s: list[float] = field(default_factory=list)
    encoding: str | None = None
    answers: dict[int, str] | None = None  # Those that end a conversation, by place, if asked for.


def read_prompts(
    path: str | os.PathLike[str],
    *,
    fields: Mapping[str, str] | None = None,
    unreadable: Unreadable = "refuse",
    encoding: str | None = None,
) -> list[Prompt]:
    """The file's prompts, in its order.

    `fields` names the field that holds the `prompt`, `id`, `category` or `document`, where the
    file doesn't use a usual name. A broken or ambiguous file raises InputError. So does a record
    that holds no request, unless `unreadable` is "skip": then one warning counts them by cause.
    A guess that the file is Windows-1252 is warned of too.
    """
    log = read_log(path, fields=fields, unreadable=unreadable, encoding=encoding)
    if log.skipped and unreadable == "skip":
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
    keep_answers: bool = False,
    bodies: bool = False,
) -> Log:
    """With `bodies`, each prompt keeps the whole request that was logged."""
    if unreadable not in ("refuse", "skip"):
        raise ConfigError(f"unreadable must be refuse or skip, not {unreadable!r}")
    reader = _Reader(Path(path).expanduser(), Fields(fields), unreadable, bodies=bodies)
    reader.log.answers = {} if keep_answers else None
    found = read_rows(reader.path, reader.fields.columns, encoding)
    for row in found.rows:
        reader.add(row)
    reader.log.encoding = found.encoding
    return reader.finish()


class _Reader:
    def __init__(self, path: Path, fields: Fields, unreadable: Unreadable, *, bodies: bool) -> None:
        self.path, self.fields, self.log, self._bodies = path, fields, Log(), bodies
        self._skips, self._records = unreadable == "skip", 0
        self._places: dict[str, str] = {}
        self._unseen, self._first_names = set(fields.chosen) - {"prompt"}, list[str]()
        self._first_fault: InputError | None = None
        self._moments: list[moments.Moment] = []
        self._time_name, self._in_ms = "", True
        self._shared: dict[str | bytes, Any] = {}  # A log repeats its tools and its system prompts.

    def add(self, row: Row) -> None:
        values = with_lists(row.values) if self._bodies else row.values
        if (record := shapes.as_sent(values)).is_empty() and "messages" not in row.values:
            self._skip(EMPTY, row.place)  # Like an empty row, it has no number and stops nothing.
            self.log.blank += 1
            return
        if (number := self._records + 1) > source.MAX_RECORDS:
            cause = f"more than the limit of {source.MAX_RECORDS:,} prompts. Use a sample."
            raise refusal(self.path, row.place, cause)
        self._records = number
        try:
            request = shapes.request_of(record, self.fields)
            route = route_of(record, request) if self._bodies else Route.CHAT
            chat, outlined = self._chat(record, request, route)
            prompt = self._prompt(record, request, chat, route)
            if (earlier := self._places.setdefault(prompt.id, row.place)) is not row.place:
                cause = f"the id {prompt.id!r} is also on {earlier}. Ids must differ."
                raise NoRequestError("the id of an earlier record", cause)
            self._note_arrival(record, row.place)
            if self._bodies:
                logged = logged_request(record, request, route, prompt, outlined=outlined)
                prompt = replace(prompt, logged=logged)
            elif beyond := beyond_the_engine(request):
                self.log.unhonoured[*sorted(beyond)] += 1
            self._note_unread(record, request)
        except AmbiguousError as error:
            raise refusal(self.path, row.place, str(error)) from None
        except (NoRequestError, ValueError) as error:
            if not self._skips:
                way = 'To pass over such records, give unreadable="skip" (workload.unreadable).'
                raise refusal(self.path, row.place, f"{error} {way}") from None
            self._skip(getattr(error, "cause", "a field that cannot be read"), row.place)
            if not self._first_fault:
                self._first_fault = refusal(self.path, row.place, str(error))
                self._first_fault.__context__ = error  # It tells whose words the refusal quotes.
            return
        self.log.prompts.append(prompt)
        self.log.places.append(number)

    def _skip(self, cause: str, place: str) -> None:
        self.log.skipped[cause] += 1
        self.log.first_skipped.setdefault(cause, place)

    def finish(self) -> Log:
        if not self.log.prompts:
            raise self._first_fault or InputError(f"{self.path} holds no prompts.")
        if self._unseen:
            role = min(self._unseen)
            raise InputError(
                f"{self.path}: no record has a value under {self.fields.chosen[role]!r}, which "
                f"workload.fields.{role} names. The fields are {listed(self._first_names)}."
            )
        try:
            if self._moments:
                unit: moments.Unit = "ms" if self._in_ms else "auto"
                self.log.arrivals_s = moments.seconds_of(self._moments, unit)
        except moments.MomentError:
            self.log.ignored[self._time_name] += len(self._moments)
        return self.log

    def _chat(self, record: Record, request: Record, route: Route) -> tuple[Chat, bool]:
        """Its conversation, and whether that is only an outline of what a server is sent."""
        if route is Route.CHAT:
            try:
                return shapes.conversation(record, request, self.fields), False
            except NoRequestError as error:
                if not (self._bodies and error.cause == NOT_TEXT and "messages" in request.values):
                    raise
        return outline(request), True

    def _prompt(self, record: Record, request: Record, chat: Chat, route: Route) -> Prompt:
        labels = {role: shapes.label(record, self.fields, role) for role in _LABELS}
        if (first := chat.messages[0])["role"] == "system":
            first["content"] = self._shared.setdefault(first["content"], first["content"])
        if self.log.answers is not None and chat.answer:
            self.log.answers[self._records] = chat.answer
        if self._unseen:
            self._unseen = {role for role in self._unseen if labels[role] is None}
        return Prompt(
            id=labels["id"] or f"prompt-{self._records}",
            category=labels["category"],
            messages=chat.messages,
            document=labels["document"] or derived_document(chat.messages),
            tools=self._one_copy(shapes.tools_of(request)) if route is Route.CHAT else None,
            template_arguments=shapes.template_arguments_of(request),
            parts=chat.parts or None,
            rendered=shapes.is_completion(record, request, chat) or is_for_completions(request),
            is_text=chat.is_text,
            later_turns=chat.later_turns,
            settings=own_settings(request),
            answer_tokens=answer_tokens(record, chat),
        )

    def _note_arrival(self, record: Record, place: str) -> None:
        for name in record.among(moments.NAMES):
            if (moment := record.get(name)) is not None:
                self._moments.append((place, moment))
                self._time_name = name
                self._in_ms &= moments.in_ms(record, name)
                break

    def _note_unread(self, record: Record, request: Record) -> None:
        for name in record.unread() if request is record else {*record.unread(), *request.unread()}:
            self.log.ignored[name] += 1
        self._first_names = self._first_names or record.names

    def _one_copy(self, tools: list[Any] | None) -> list[Any] | None:
        """By their bytes, since equal objects may differ in the order that a template prints."""
        return tools and self._shared.setdefault(pickle.dumps(tools), tools)
