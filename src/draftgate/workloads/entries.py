"""The records of a log's files, as a stream. Each is read just far enough to know its request."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from draftgate.errors import InputError
from draftgate.workloads import moments, shapes
from draftgate.workloads.bodies import with_lists
from draftgate.workloads.chats import NOT_TEXT, Chat, NoRequestError
from draftgate.workloads.fields import Fields, Record
from draftgate.workloads.files import files_of
from draftgate.workloads.gateways import spans
from draftgate.workloads.gateways.known import source_of
from draftgate.workloads.gateways.recovered import Recovered, answer_text
from draftgate.workloads.json_rows import opened
from draftgate.workloads.requests import Route, objects_in
from draftgate.workloads.routes import API_NAMES, OLLAMA, api_of, outline
from draftgate.workloads.rows import read_rows
from draftgate.workloads.source import MAX_RECORD_CHARS, Allowance, Row, record_too_long, refusal
from draftgate.workloads.translate import translated
from draftgate.workloads.turns import NO_HISTORY, calls_a_tool
from draftgate.workloads.withheld import TWICE, WithheldError, refuse_placeholders

_MOST_UNFINISHED = 10_000
_CONVERSATIONS = ("conversation_id", "session_id", "thread_id")
_HOLDERS = {"resourceSpans", "scopeSpans", "data"}
_NATIVE = ("messages", "input", "inputs", "prompt")


@dataclass(slots=True)
class Item:
    """A row, and what its source says of it."""

    file: str  # For an error.
    file_number: int  # From 1, or 0 if it is the only one.
    row: Row
    source: str = ""
    found: Recovered | None = None
    error: Exception | None = None

    @property
    def place(self) -> str:
        """It is public, and so has no file's name."""
        return self.row.place + (f" of file {self.file_number}" if self.file_number else "")

    def refusal(self, cause: str) -> InputError:
        return refusal(self.file, self.row.place, cause)


@dataclass(slots=True)
class Entry:
    record: Record  # Labels, time and answer.
    request: Record  # What a server is sent.
    view: Record  # The same for OpenAI's API, where it can be translated.
    route: Route
    chat: Chat
    outlined: bool  # The chat is only an outline of the request.
    api: str | None  # That it was translated from.
    left: list[str]  # Fields that the translation had no place for.
    conversation: Any


class Items:
    def __init__(self, path: Path, fields: Fields, encoding: str | None, most_bytes: int) -> None:
        self._fields, self._given, self._allowance = fields, encoding, Allowance(path, most_bytes)
        self._path, self.files, self.encodings = path, files_of(path), set[str]()

    def __iter__(self) -> Iterator[Item]:
        """A request that has a record for its start and one for its end comes once, at its end."""
        unfinished = OrderedDict[str, Item]()
        for item in self._each():
            if (found := item.found) and (first := unfinished.pop(str(found.id), None)):
                found.time = first.found and first.found.time
                first.found, first.error = None, WithheldError(TWICE)
                yield first
            if found and found.unfinished and found.id:
                unfinished[str(found.id)] = item
                if len(unfinished) > _MOST_UNFINISHED:
                    yield unfinished.popitem(last=False)[1]
            else:
                yield item
        yield from unfinished.values()

    def _each(self) -> Iterator[Item]:
        fields, kinds = self._fields, dict[bool, str]()
        for number, file in enumerate(self.files, self.files != [self._path]):
            # A name that the user did not type may be a customer's. In quotes it stays private.
            name = repr(str(file)) if number else str(file)
            try:
                read = read_rows(file, fields.columns, self._given, self._allowance)
                self.encodings.add(read.encoding or "")
                if read.is_plain is not None:
                    kinds.setdefault(read.is_plain, name)
                for row in read.rows if len(kinds) < 2 else ():
                    for own in (row,) if _HOLDERS.isdisjoint(row.values) else self._held(row):
                        yield self._item(Item(name, number, own))
            except InputError as error:
                error.args = (str(error).replace(str(file), name),)
                raise
            if len(kinds) > 1:
                raise InputError(
                    f"{kinds[True]} is plain text, and {kinds[False]} holds records. "
                    "Give a pattern that matches the log's files alone."
                )

    def _held(self, row: Row) -> Iterable[Row]:
        """The spans of a batch, or the records of one of an API's pages."""
        page = objects_in(row.values.get("data"))
        if page and source_of(tuple(page[0]), self._fields):
            return [Row(row.place, one, row.size // len(page)) for one in page]
        return (row,) if "data" in row.values else spans.unbatched(row)

    def _item(self, item: Item) -> Item:
        if source := source_of(tuple(item.row.values), self._fields):
            try:
                item.found = source.read(Record(item.row.values))
            except (NoRequestError, ValueError) as error:
                item.error = error
            if item.found or item.error:
                item.source = source.name
        return item


def entry_of(item: Item, fields: Fields, *, bodies: bool) -> Entry:
    """With `bodies` it is for a server, which takes more than text."""
    if error := item.error or (item.found and item.found.withheld):
        raise error
    if found := item.found:
        if not found.body.get("model"):
            found.body.pop("model", None)
        record, request, fields = (
            _around(item, found, fields),
            shapes.as_sent(found.body),
            shapes.USUAL,
        )
        refuse_placeholders(str(found.body))
        conversation = found.conversation
    else:
        record = shapes.as_sent(with_lists(item.row.values))
        request, fields = shapes.request_of(record, fields)
        conversation = record.first(_CONVERSATIONS)
    api = found.retold if found and found.retold is not None else api_of(record, request)
    if "prompt" in fields.chosen and fields.chosen["prompt"].rpartition(".")[2] not in _NATIVE:
        api = Route.CHAT  # The user means another text than the request's.
    view, route, left = request, api if isinstance(api, Route) else Route.CHAT, list[str]()
    try:
        if api is not Route.CHAT:
            view, left = _translated(request, api)
            fields = shapes.USUAL
        chat, outlined = shapes.conversation(record, view, fields), False
    except NoRequestError as error:
        has_media = error.cause == NOT_TEXT and "messages" in view.values
        if not (bodies and (has_media or (route is not Route.CHAT and error.cause != NO_HISTORY))):
            raise
        chat, outlined = outline(view), True
        refuse_placeholders(str(view.values))
    letters = 0
    for message in chat.messages:
        refuse_placeholders(text := message["content"] or "")
        letters += len(text)
    if letters > MAX_RECORD_CHARS:  # In Parquet, or in a wrapped list, a row's size is only a mean.
        raise ValueError(record_too_long())
    if api is Route.CHAT or (bodies and route is not Route.CHAT):
        return Entry(record, request, view, route, chat, outlined, None, [], conversation)
    left += request.unread() if request is not record else []
    name = API_NAMES.get(route, api)
    return Entry(record, view, view, Route.CHAT, chat, outlined, name, left, conversation)


def _translated(request: Record, api: str) -> tuple[Record, list[str]]:
    body, left = translated(request, templated=api == OLLAMA and request.peek("raw") is not True)
    return Record(body), left


def _around(item: Item, found: Recovered, fields: Fields) -> Record:
    """In our own names, with the labels that the row has, or that the user chose in it."""
    row = Record(item.row.values)
    named = ("category", "document", *fields.chosen.keys() & {"id"})
    values = {"id": found.id} | {role: shapes.label(row, fields, role) for role in named}
    is_completion = "messages" not in found.body and "prompt" in found.body
    values |= {
        "url": found.url or (Route.COMPLETIONS if is_completion else None),
        "timestamp": moments.without_day_count(found.time),
        "completion_tokens": found.tokens or None,
        "answer": found.answer,
    }
    return Record(values)


def answer_of(entry: Entry) -> str:
    """The text that a source logged as the request's answer."""
    return answer_text(opened(entry.record.peek("answer")))


def is_incomplete(found: Recovered | None, entry: Entry) -> bool:
    """Its tracer's own record shows that it had a schema or tools, and does not hold them."""
    if not found or found.retold != "":
        return False
    has_calls = calls_a_tool([entry.chat.messages, opened(found.answer)])
    return found.lacks_schema or (has_calls and "tools" not in entry.view.values)
