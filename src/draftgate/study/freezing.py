"""Split a study's prompts by document, and encode each one that is used, once."""

import contextlib
import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Any

from draftgate.errors import InputError
from draftgate.evidence.hashing import digest
from draftgate.evidence.job import Job
from draftgate.measure.ruling import shared_length
from draftgate.study import frozen_rows as rows
from draftgate.study.intake import Aliases, styled, tallies
from draftgate.study.prompts import Encoded
from draftgate.study.records import WorkloadJob
from draftgate.study.selection import Draw, documents_wanted, draws, requests_by_stratum
from draftgate.workloads.bodies import completed
from draftgate.workloads.chats import NoRequestError
from draftgate.workloads.encode import Encoder, LocalEncoder
from draftgate.workloads.log import Log
from draftgate.workloads.records import OwnSettings, Prompt
from draftgate.workloads.rendered import TurnMarks
from draftgate.workloads.split import refuse_overlap, split_prompts
from draftgate.workloads.text import in_thought

_ENDING_TOKENS = 8  # Of a prompt: there a template may open a thought.

Drawn = tuple[Prompt, list[int] | None]  # No tokens: it is too long.
Reply = Callable[[Prompt, list[int], int], str]  # From a prompt, its tokens and a budget.
Taken = tuple[Draw, Prompt, list[int] | None]


@dataclass(frozen=True, slots=True, kw_only=True)
class Room:
    prompt: int | None  # The longest that fits.
    request: int | None  # The most that a prompt and its output may hold together.
    unit: int = 1  # So many of the encoder's numbers make one token.


def local_encoder(job: Job) -> tuple[LocalEncoder, int | None]:
    """The target's tokenizer, and its context."""
    from draftgate.targets.checkpoint import load_config, load_tokenizer  # A server needs no torch.
    from draftgate.targets.context import declared_context

    config = load_config(job.input("target")).get_text_config()
    if (tokenizer := load_tokenizer(job.input("target"))) is None:
        raise InputError("target.model has no tokenizer files, so prompts cannot be encoded")
    today = date.fromisoformat(job.settings(WorkloadJob).workload.date)
    return LocalEncoder(tokenizer, today), declared_context(config)


class Freezer:
    def __init__(
        self,
        job: Job,
        encoder: Encoder,
        room: Room,
        reply: Reply | None = None,
    ) -> None:
        """`reply` answers a prompt within a budget, for the history of a later turn."""
        self._job, self._encoder, self._room, self._reply = job, encoder, room, reply
        self._asked = job.settings(WorkloadJob)
        self._settings = settings = self._asked.workload
        self._longest = min(settings.max_prompt_tokens or math.inf, room.prompt or math.inf)
        self._rejected: list[tuple[Prompt, NoRequestError]] = []
        self._marks, self.aliases = TurnMarks.of(encoder), Aliases()

    def freeze(self, log: Log, bounds: Mapping[str, str]) -> dict[str, list[Prompt]]:
        """`bounds` describes the strata that were made by length.

        Gives each split's prompts that are used, as `unused` all the others, and as `taught` the
        whole train pool, from which a pilot learns.
        """
        job, every = self._job, len(log.prompts)
        pools = split_prompts(
            log.prompts, seed=self._asked.seed, train=every, tune=every, test=every
        )
        requests = requests_by_stratum([*itertools.chain(*pools.values())], self._settings)
        job.write(
            rows.MIX,
            [rows.StratumShare(name, own, bounds.get(name, "")) for name, own in requests.items()],
        )
        taken = {
            split: list(self._take(pool, documents_wanted(split, requests, self._settings)))
            for split, pool in pools.items()
        }
        for split in ("tune", "test"):
            if not any(tokens for *_, tokens in taken[split]):
                if self._rejected:
                    raise self._refusal(*self._rejected[0])
                raise InputError(
                    f"every prompt of the {split} split is over {self._longest} tokens long"
                )
        refuse_overlap(
            {split: [one for _, one, _ in taken[split]] for split in taken}, among=log.prompts
        )
        for split, members in taken.items():
            taken[split] = [
                (draw, *turn)
                for draw, first, tokens in members
                for turn in self._with_later_turns(first, tokens)
            ]
        self._write(taken)

        counts = list(tallies(log, self._settings, self.aliases))
        for one, error in self._rejected[:1]:
            counts.append(
                rows.Tally("skipped", error.cause, len(self._rejected), f"record {one.number}")
            )
        tested = {one.id for one in pools["test"]}
        rejected = Counter(one.stratum for one, _ in self._rejected if one.id in tested)
        counts += [rows.Tally("rejected", stratum, count) for stratum, count in rejected.items()]
        used = [(one, tokens) for own in taken.values() for _, one, tokens in own if tokens]
        if bare := sum(one.rendered for one, _ in used):
            counts.append(rows.Tally("rendered", "", bare))
        if lost := sum(self._loses_tools(*pair) for pair in used):
            counts.append(rows.Tally("lost tools", "", lost))
        job.write(rows.TALLY, counts)
        splits = {split: [one for _, one, _ in own] for split, own in taken.items()}
        ids = {one.id for own in splits.values() for one in own}
        unused = [one for split in ("train", "tune", "test") for one in pools[split]]
        return splits | {
            "unused": [one for one in unused if one.id not in ids],
            "taught": pools["train"],
        }

    def spare(self, prompt: Prompt) -> Encoded | None:
        """One that is in no split. None if it is too long, or the template rejects it."""
        with contextlib.suppress(NoRequestError):
            tokens = self._encoder.encode(prompt := self._styled(prompt))
            if len(tokens) // self._room.unit <= self._longest:
                return self._frozen(
                    prompt,
                    tokens,
                    prompt_id=self.public_id(prompt),
                    split="",
                    stratum=prompt.stratum,
                    document=prompt.document,
                )
        return None

    def public_id(self, prompt: Prompt) -> str:
        """By its place in the log, whose own ids may name a customer."""
        if not prompt.number:  # One of ours.
            return prompt.id
        turn = f"/turn-{prompt.turn}" if prompt.turn > 1 else ""
        return self.aliases.add(f"prompt-{prompt.number}{turn}", prompt.id)

    def _styled(self, prompt: Prompt) -> Prompt:
        if self._marks and self._marks.are_in(prompt):
            prompt = replace(prompt, rendered=True)
        return styled(prompt, self._settings)

    def _frozen(self, prompt: Prompt, tokens: list[int], **names: Any) -> Encoded:
        own: Any = asdict(prompt.settings) | {"max_tokens": self._budget(prompt, tokens)}
        return Encoded(
            **names,
            **own,
            tokens=tokens,
            depth=len(prompt.messages),
            opens_thought=in_thought(self._encoder.decode(tokens[-_ENDING_TOKENS:])),
            request=completed(prompt).dumps() if self._asked.bodies else None,
        )

    def _loses_tools(self, prompt: Prompt, tokens: list[int]) -> bool:
        with contextlib.suppress(NoRequestError):
            return (
                bool(prompt.tools) and self._encoder.encode(replace(prompt, tools=None)) == tokens
            )
        return False

    def _take(self, pool: list[Prompt], wanted: Mapping[str, int]) -> Iterator[Taken]:
        """Each stratum's first documents. One that cannot be used makes room for the next."""
        for stratum, own in draws(pool, self._settings):
            left = wanted[stratum]
            for draw in own:
                if not left:
                    break
                encoded = [*filter(None, map(self._encoded, draw.prompts))]
                left -= any(tokens is not None for _, tokens in encoded)
                yield from ((draw, *drawn) for drawn in encoded)

    def _encoded(self, prompt: Prompt) -> Drawn | None:
        """None if the template rejects it."""
        prompt = self._styled(prompt)
        try:
            tokens = self._encoder.encode(prompt)
        except NoRequestError as error:
            if self._settings.unreadable == "refuse":
                raise self._refusal(prompt, error) from None
            self._rejected.append((prompt, error))
            return None
        length = len(tokens) // self._room.unit
        if length > self._longest and self._settings.overlong == "refuse":
            raise InputError(
                f"prompt {prompt.id!r} has {length} tokens, above the {self._longest} that "
                "workload.max_prompt_tokens and the model's context allow; set "
                "workload.overlong=skip to leave such prompts out"
            )
        return prompt, tokens if length <= self._longest else None

    def _with_later_turns(self, first: Prompt, tokens: list[int] | None) -> Iterator[Drawn]:
        yield (drawn := (first, tokens))
        for number, text in enumerate(first.later_turns[: self._settings.later_turns], 2):
            before, tokens = drawn
            if not (self._reply and tokens) or before.rendered:
                return
            budget = self._budget(before, tokens) or self._asked.history_tokens or 1
            answer = {"role": "assistant", "content": self._reply(before, tokens, budget)}
            messages = [*before.messages, answer, {"role": "user", "content": text}]
            later = self._encoded(
                replace(before, id=f"{first.id}/turn-{number}", turn=number, messages=messages)
            )
            if later is None:
                return
            yield (drawn := later)

    def _budget(self, prompt: Prompt, tokens: list[int]) -> int | None:
        """Its own, as far as the context has room for it."""
        own, room = prompt.settings.max_tokens, self._room
        if own is None and not self._asked.bodies:  # Our engine needs one: the logged length.
            own = prompt.answer_tokens and max(2, prompt.answer_tokens)
        left = room.request - len(tokens) // room.unit if room.request else own
        return min(own, left or 1) if own else None

    def _write(self, taken: dict[str, list[Taken]]) -> None:
        job, unit = self._job, self._room.unit
        listed, texts, aliases = [], [], dict[str, str]()
        shared = _shared_starts([tokens for own in taken.values() for *_, tokens in own if tokens])
        for split, members in taken.items():
            for draw, prompt, tokens in members:
                # A user's document id may be the text itself, or a hash that confirms a guess.
                alias = aliases.setdefault(draw.document, f"document-{len(aliases) + 1}")
                names: dict[str, Any] = {
                    "prompt_id": self.public_id(prompt),
                    "split": split,
                    "stratum": prompt.stratum,
                    "document": alias if job.has_input("prompts") else prompt.document,
                }
                if tokens is None:
                    listed.append(rows.PromptRow(**names, prompt_tokens=None, overlong=True))
                    continue
                sizes: dict[str, Any] = {
                    "prompt_tokens": len(tokens) // unit,
                    "requests": draw.requests,
                    "priority": draw.priority,
                    "shared_tokens": next(shared) // unit,
                }
                listed.append(rows.PromptRow(**names, **sizes, overlong=False))
                text = rows.Messages(
                    json.dumps(prompt.messages, ensure_ascii=False), prompt.document
                )
                texts.append((self._frozen(prompt, tokens, **names), text))
        job.write(rows.PROMPTS, listed)
        job.write(rows.PROMPT_TEXT, texts)
        ordered = [
            (
                one.prompt_id,
                one.split,
                one.tokens,
                *[asdict(one.own)] * (one.own != OwnSettings()),
                *filter(None, [one.request]),
            )
            for one, _ in texts
        ]
        job.write(rows.FINGERPRINT, [rows.Fingerprint(digest(ordered))])

    @staticmethod
    def _refusal(prompt: Prompt, error: NoRequestError) -> InputError:
        return InputError(f"prompt {prompt.id!r}: {error}")


def _shared_starts(prompts: list[list[int]]) -> Iterator[int]:
    """Their sum is what a cache without a limit would save, in whatever order they came."""
    order = sorted(range(len(prompts)), key=prompts.__getitem__)
    shared = {b: shared_length(prompts[a], prompts[b]) for a, b in itertools.pairwise(order)}
    return (shared.get(at, 0) for at in range(len(prompts)))
