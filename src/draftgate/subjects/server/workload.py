"""Freeze the requests of a server study, and set aside those that its gate must try."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from draftgate.backends.servers.server import Server
from draftgate.evidence.hashing import digest
from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.settings.server import ORDINARY
from draftgate.study.freezing import Freezer, Room, local_encoder
from draftgate.study.frozen_rows import MODELS, SERVED, LoggedModel
from draftgate.study.intake import read_workload
from draftgate.study.prompts import Encoded
from draftgate.study.timed_rows import Tokens
from draftgate.study.workload import derive
from draftgate.subjects.server.fleet import Fleet
from draftgate.subjects.server.gate.cases import ECHO
from draftgate.workloads.bodies import completed
from draftgate.workloads.chats import LETTERS_A_TOKEN, NoRequestError
from draftgate.workloads.encode import Encoder
from draftgate.workloads.fields import Record
from draftgate.workloads.log import Log
from draftgate.workloads.records import Prompt
from draftgate.workloads.requests import LoggedRequest, Route
from draftgate.workloads.routes import API_NAMES
from draftgate.workloads.translate import translated

__all__ = ["derive", "measure"]


@dataclass(frozen=True, slots=True)
class StandsFor:
    case: str


BUILT_IN = Table("built_in", Tokens)  # The gate's own prompt.
PROBES = Table("probes", (Encoded, StandsFor), private=True)
SPARES = Table("spares", Encoded, private=True)  # More requests, for a heavy load.
_MOST_SPARES = 1024
_OF_EACH = 2  # Probes of a feature.
_IF_TIMED = 0.8  # An extreme that is timed gives way to one that is not, and has so much of it.
_OTHER_MODEL = "a model that the server does not serve"


def measure(job: Job) -> None:
    log, bounds = read_workload(job)
    with Fleet(job) as fleet:
        server, context = fleet.ordinary(), fleet.row(ORDINARY).context
        _name_models(log, server)
        job.write(MODELS, map(LoggedModel, sorted({one.model for one in log.prompts})))
        _translate(log, server)
        encoder: Encoder = local_encoder(job)[0] if job.has_input("target") else server
        # Without ids a length is a guess, so the server itself says what is too long.
        room = Room(prompt=None, request=None, unit=LETTERS_A_TOKEN)
        if server.SHOWS_IDS:
            room = Room(prompt=context and context - 1, request=context)

        def reply(prompt: Prompt, _: list[int], budget: int) -> str:
            return server.complete(completed(prompt).twin().with_budget(budget)).first.content

        job.write(BUILT_IN, [Tokens(encoder.encode(ECHO))])
        freezer = Freezer(job, encoder, room, reply)
        splits = freezer.freeze(log, bounds)
        job.write(PROBES, _probes(splits, freezer.spare))
        job.write(SPARES, filter(None, map(freezer.spare, _spares(splits))))
        freezer.aliases.add(SERVED, server.model)
        freezer.aliases.write(job)


def _name_models(log: Log, server: Server) -> None:
    """An adapter's name stays. The name of the server's own model goes, since each arm has its own.

    If the log never uses that name, its commonest unknown one is taken as an alias of it.
    """
    cards, own = server.connection.persist(lambda: (server.cards(), server.model))[0]
    adapters = {card["id"] for card in cards if card.get("parent") and card["id"] != own}
    ours = {"", own, own.removesuffix(":latest")}
    named = [str(one.logged.body.get("model") or "") if one.logged else "" for one in log.prompts]
    unknown = Counter[str]()
    for name, prompt in zip(named, log.prompts, strict=True):
        if name not in ours and name not in adapters:
            unknown[name] += prompt.weight
    if unknown and ours.isdisjoint(filter(None, named)):
        log.renamed.update(dict(unknown.most_common(1)))
        ours |= log.renamed.keys()
    kept = []
    for name, prompt in zip(named, log.prompts, strict=True):
        if name in ours:
            logged = prompt.logged and prompt.logged.changed(model=None)
            kept.append(replace(prompt, logged=logged))
        elif name in adapters:
            kept.append(prompt)
        else:
            log.skip(_OTHER_MODEL, f"record {prompt.number}", prompt.weight)
    log.prompts = kept


def _translate(log: Log, server: Server) -> None:
    """A request for an API that the server lacks becomes a chat completion."""
    routes = {one.logged.route for one in log.prompts if one.logged}
    lacking = {route for route in routes & API_NAMES.keys() if not server.has(route)}
    kept = []
    for prompt in log.prompts:
        if not (prompt.logged and prompt.logged.route in lacking):
            kept.append(prompt)
            continue
        try:
            body, left = translated(request := Record(prompt.logged.body))
        except NoRequestError as error:
            log.skip(error.cause, f"record {prompt.number}", prompt.weight)
            continue
        log.translated[API_NAMES[prompt.logged.route]] += prompt.weight
        log.ignored.update(dict.fromkeys({*left, *request.unread()}, prompt.weight))
        kept.append(replace(prompt, logged=LoggedRequest(Route.CHAT, body)))
    log.prompts = kept


def _spares(splits: Mapping[str, Sequence[Prompt]]) -> list[Prompt]:
    """Of the user's own documents that no split has, and that no head may have learnt."""
    used = {one.document for split in ("taught", "tune", "test") for one in splits[split]}
    left = [one for one in splits["unused"] if one.number and one.document not in used]
    return sorted(left, key=lambda one: digest(one.document))[:_MOST_SPARES]


def _probes(
    splits: Mapping[str, Sequence[Prompt]], encoded: Callable[[Prompt], Encoded | None]
) -> Iterator[tuple[Encoded, StandsFor]]:
    """From the whole log: its extremes, and each of its features. Those never timed come first."""
    prompts = [one for split in ("train", "unused", "tune", "test") for one in splits[split]]
    untimed = len(splits["train"]) + len(splits["unused"])
    chosen, counts = set[str](), Counter[str]()

    def largest(size: Callable[[Prompt], float]) -> Iterator[Prompt]:
        """In ever longer strides, since many may be too long for the server."""
        sizes = [size(one) * (1 if at < untimed else _IF_TIMED) for at, one in enumerate(prompts)]
        order = sorted(range(len(prompts)), key=lambda at: -sizes[at])
        return (prompts[order[2**step - 1]] for step in range(len(order).bit_length()))

    def traits(prompt: Prompt) -> list[str]:
        request = completed(prompt)
        return [*request.features, *["sampling"] * (not request.is_greedy)]

    for case, size in (
        ("longest prompt", lambda one: len(completed(one).text)),
        (
            "longest output",
            lambda one: one.answer_tokens or (one.settings.max_tokens or 2**31) / 2**31,
        ),
    ):
        fitting = ((one.id, found) for one in largest(size) if (found := encoded(one)))
        for name, found in islice(fitting, 1):
            if name not in chosen:
                chosen.add(name)
                yield found, StandsFor(case)
    for prompt in prompts:
        lacking = [trait for trait in traits(prompt) if counts[trait] < _OF_EACH]
        if lacking and prompt.id not in chosen and (found := encoded(prompt)):
            counts.update(traits(prompt))
            yield found, StandsFor(lacking[0])
