"""A whole subject in one file: it repeats its prompt, and `eager` does so in half the time."""

from draftgate.decoding.trace import Result
from draftgate.study.subject import Subject


class Parrot(Subject):
    def arms(self):
        return ["eager", "lazy", "deaf"]

    def backend(self, arm, prompts=()):
        return _Voice(arm)


class _Voice:
    def __init__(self, arm):
        self._arm = arm

    def answer(self, query):
        tokens = [*query.prompt[: query.max_new_tokens]]
        if self._arm == "deaf":
            tokens.reverse()
        token_ms = {"ordinary": 10, "eager": 5, "lazy": 12, "deaf": 1}[self._arm]
        return Result(tokens, "length", [], token_ms, token_ms * len(tokens))
