"""A case: a fixed prefix, a drafter and settings, to be decoded again and again."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any

import torch

from draftgate.decoding.loop import Batch
from draftgate.decoding.options import Options
from draftgate.decoding.streams import Law, Streams
from draftgate.decoding.trace import Result
from draftgate.subjects.engine.stochastic.records import Branches
from draftgate.subjects.engine.stochastic.reference import processed, warped
from draftgate.subjects.engine.stochastic.tables import TableTarget

Output = tuple[int, ...]  # The tokens that follow the fixed prefix.


@dataclass(frozen=True, slots=True)
class Scenario:
    name: str
    target: TableTarget
    prompt: list[int]
    options: Options

    def decode(
        self,
        streams: Streams,
        transform: Callable[[torch.Tensor], Law] | None = None,
        enough: Callable[[Output], bool] = lambda output: False,
    ) -> Result:
        """One request through the real loop, cancelled once its output is `enough`."""
        batch, output = Batch(self.target), list[int]()
        options = {field.name: getattr(self.options, field.name) for field in fields(Options)}
        request = batch.add(self.prompt, **options)
        sampler: Any = request.sampler
        sampler.streams, sampler.transform = streams, transform or sampler.transform
        while batch:
            for _, tokens in batch.step():
                output += tokens
            if enough(tuple(output[1:])):
                request.cancel()
        return request.result()

    def logits(self, output: Output) -> torch.Tensor:
        target = self.target
        ids, raw = [target.first, *output], target.table(output)
        return processed(target.generation_config, self.options, self.prompt, ids, raw)

    def law(self, output: Output) -> Law:
        """The reference law of the token after `output`."""
        return warped(self.target.generation_config, self.options, self.logits(output))

    def outputs(self, law: Callable[[Output], Law], start: Output = ()) -> dict[Output, Any]:
        """The probability of every whole output under ordinary sampling from `law`."""
        spent = len(start) + 1 == self.options.max_new_tokens
        if spent or (start and start[-1] in self.options.eos_ids(self.target)):
            return {start: 1}
        return {
            output: chance * rest
            for token, chance in enumerate(law(start).tolist())
            if chance
            for output, rest in self.outputs(law, (*start, token)).items()
        }


def count_branches(layer: str, case: str, results: Iterable[Result]) -> Branches:
    rounds = [one for result in results for one in result.rounds]
    endings = [one.branch for one in rounds]
    accepted = sum(one.accepted for one in rounds)
    return Branches(layer, case, accepted, *map(endings.count, ("correct", "bonus", "stop")))
