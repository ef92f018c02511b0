"""Suffix lookup: propose what followed the longest suffix of the text that has occurred before."""

from collections.abc import Sequence

from draftgate.drafters.shapes import ShapedDrafter
from draftgate.drafters.source import Candidates, Path, from_odds

_REMEMBERED = 4  # The latest followers that a state keeps.
_REACH = 8  # Suffix links that one update or one draft step may climb, so that each is O(1).
_MATCHES = 2  # The longest match and the next longest lend candidates.
# A follower's odds: those after a match of one token, times the match's length (up to a limit) to
# a power, times a fade for each later follower. Fitted by likelihood beside token recycling, on
# greedy SmolLM2-135M-Instruct answers to 118 Spec-Bench questions.
_ODDS, _LONGEST, _POWER, _FADE = 0.32, 16, 1.85, 0.73


class SuffixLookup(ShapedDrafter):
    """Matches suffixes of any length, in prompt and output, in amortised O(1) a token."""

    name = "suffix"

    def source(self, prompt: Sequence[int]) -> "_Automaton":
        return _Automaton()


class _Automaton:
    """A suffix automaton. A state is a set of substrings that all end at the same places."""

    wave = 1

    def __init__(self) -> None:
        self._edges: list[dict[int, int]] = [{}]
        self._link = [-1]  # The state of the longest suffix that ends at more places.
        self._length = [0]  # Of the state's longest substring.
        self._followers: list[Path] = [()]  # The latest first.
        self._whole = 0  # The state of the whole history.
        self._matches: dict[Path, tuple[int, int]] = {}  # This round's states and match lengths.

    def advance(self, history: Sequence[int]) -> None:
        for token in history[self._length[self._whole] :]:
            self._append(token)
        self._matches = {(): (self._whole, len(history))}

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        return [self._candidates(*self._match(path)) for path in paths]

    def _append(self, token: int) -> None:
        edges, link, length, followers = self._edges, self._link, self._length, self._followers
        state = self._whole
        for _ in range(_REACH):
            if state <= 0:
                break
            followers[state] = (token, *followers[state][: _REMEMBERED - 1])
            state = link[state]

        state = self._whole
        self._whole = whole = self._new_state(length[state] + 1, 0, {}, ())
        while state >= 0 and token not in edges[state]:
            edges[state][token] = whole
            state = link[state]
        if state < 0:
            return
        link[whole] = old = edges[state][token]
        if length[old] > length[state] + 1:
            # Only the shorter substrings of `old` end here too, so they get a state of their own.
            split = self._new_state(length[state] + 1, link[old], edges[old].copy(), followers[old])
            link[whole] = link[old] = split
            while state >= 0 and edges[state].get(token) == old:
                edges[state][token] = split
                state = link[state]

    def _new_state(self, length: int, link: int, edges: dict[int, int], followers: Path) -> int:
        self._edges.append(edges)
        self._link.append(link)
        self._length.append(length)
        self._followers.append(followers)
        return len(self._link) - 1

    def _match(self, path: Path) -> tuple[int, int]:
        """The longest suffix of history and path that the history holds: its state and length."""
        if path:
            (state, matched), token = self._matches[path[:-1]], path[-1]
            climbed = 0
            while state > 0 and token not in self._edges[state]:
                climbed += 1
                state = self._link[state] if climbed < _REACH else 0
                matched = self._length[state]
            state = self._edges[state].get(token, 0)
            self._matches[path] = state, matched + 1 if state else 0
        return self._matches[path]

    def _candidates(self, state: int, matched: int) -> Candidates:
        if state == self._whole:  # Nothing has followed it yet.
            state = self._link[state]
            matched = self._length[state]
        odds: dict[int, float] = {}
        for _ in range(_MATCHES):
            if state <= 0:
                break
            weight = _ODDS * min(matched, _LONGEST) ** _POWER
            for token in self._followers[state]:
                odds[token] = odds.get(token, 0.0) + weight
                weight *= _FADE
            state = self._link[state]
            matched = self._length[state]
        return from_odds(odds)
