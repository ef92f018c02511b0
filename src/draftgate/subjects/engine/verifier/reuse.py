"""The fixture in which a request starts from the cache of an earlier one's prompt."""

from draftgate.subjects.engine.verifier.cases import Scripted
from draftgate.subjects.engine.verifier.chains import Cases
from draftgate.subjects.engine.verifier.material import Material, free
from draftgate.subjects.engine.verifier.scripts import (
    Script,
    flawed,
    forks,
    in_turn,
    opening,
    oracle,
)

_PROMPT, _BUDGET = 40, 5  # The prompt runs past one panel of the native kernel's cache.


def prompt_reuse(m: Material) -> Cases:
    info = m.target.info
    length = min(_PROMPT, (info.context_limit or 2 * _PROMPT) // 2)
    prompt, cut = (m.prompt * length)[-length:], length - 3
    other = [(token + 1) % info.vocab_size for token in prompt]
    chain = in_turn(oracle(2), flawed(2, 0))

    def job(tokens: list[int], script: Script = chain, cap: int = 4) -> Scripted:
        return m.job(script, _BUDGET, prompt=tokens, cap=cap)

    first, parted = job(prompt), job([*prompt[:cut], *other[cut:]])
    yield free(
        "prompts that part, then the first again", first, parted, first, reuses=[0, cut, length - 1]
    )
    longer, shorter = job([*prompt, *other[:2]]), job(prompt[:cut])
    yield free(
        "a longer prompt, and a shorter", first, longer, shorter, reuses=[0, length, cut - 1]
    )
    yield free("nothing in common", first, job(other), reuses=[0, 0])
    tree = job(prompt, opening(forks(2), oracle(2)), cap=9)
    yield free("after a tree's path was moved", tree, longer, reuses=[0, length])
    yield free("while the first still runs", first, parted, reuses=[0, cut], schedule="together")
    yield free("with no room to keep a prompt", first, parted, reuses=[0, 0], reuse_bytes=1)
