"""Speculation off and on under a closed loop of clients."""

from collections.abc import Iterator, Mapping, Sequence

from draftgate.backends.protocol import ConcurrentBackend, Sampling
from draftgate.bench.records import LoadRun, Settings
from draftgate.bench.samples import Sample
from draftgate.errors import DraftgateError
from draftgate.host.progress import track
from draftgate.measure.arrivals import Mix, closed_loop
from draftgate.measure.load_replay import LoadReplay
from draftgate.measure.timer import counterbalanced
from draftgate.subjects.engine.audit import Audit

_REQUESTS_A_CLIENT = 2  # At least, so that prefills also arrive in the midst of decoding.


def sweep(
    sides: Mapping[bool, ConcurrentBackend],
    samples: Sequence[Sample],
    outputs: Sequence[list[int]],
    audit: Audit,
    settings: Settings,
) -> Iterator[list[LoadRun]]:
    """Yields each pair of replays. `outputs` are those that `samples` got alone."""

    def replay(mix: Mix, clients: int, group: int, on: bool) -> LoadRun:
        count = max(len(mix.prompts), _REQUESTS_A_CLIENT * clients)
        schedule = closed_loop(mix, count, clients, settings.seed + group)
        done = LoadReplay(sides[on], Sampling(), clients, max_queue=0).run(schedule)
        if lost := [one for one in done.requests if one.status != "completed"]:
            raise DraftgateError(f"a request was lost at {clients} clients: {lost[0].reason}")
        identities = [
            audit.judge(
                one.query(Sampling()), done.delivered(at).tokens, outputs[int(one.prompt_id)]
            ).identity
            for at, one in enumerate(schedule)
        ]
        return LoadRun(
            clients=clients,
            group=group,
            speculation=on,
            requests=count,
            tokens=sum(one.tokens for one in done.requests),
            waited_ms=sum(one.completion_ms or 0.0 for one in done.requests),
            wall_ms=done.wall_ms,
            near_ties=identities.count("near_tie"),
            mismatches=identities.count("mismatch"),
        )

    loads = list(enumerate(sorted(set(settings.clients))))
    # Each group visits every load, so that a drift of the machine is not read as one of load.
    for group, cases in enumerate(track(_groups(samples, settings.load_groups), "load")):
        mix = Mix({str(case): samples[case].tokens for case in cases}, [settings.tokens])
        for at, clients in loads:
            order = counterbalanced([False, True], (group + at) % 2)
            yield [replay(mix, clients, group, on) for on in order]


def _groups(samples: Sequence[Sample], most: int) -> list[list[int]]:
    """Neighbours stay together: the categories take turns, so each group holds a mix."""
    documents = list(dict.fromkeys(one.document for one in samples))
    count = min(most, len(documents))
    group_of = {document: at * count // len(documents) for at, document in enumerate(documents)}
    return [
        [case for case, one in enumerate(samples) if group_of[one.document] == group]
        for group in range(count)
    ]
