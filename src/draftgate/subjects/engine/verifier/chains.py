"""The fixtures for chains. Each function yields its cases."""

from collections.abc import Callable, Iterator

from draftgate.subjects.engine.verifier.cases import Case, Counts, Skip
from draftgate.subjects.engine.verifier.material import FREE, Material, free
from draftgate.subjects.engine.verifier.scripts import fixed, flawed, in_turn, opening, oracle

Cases = Iterator[Case | Skip]


def _rejects_at(depth: int) -> Callable[[Counts], bool]:
    return lambda counts: counts.accepted == depth < counts.drafted


def _ends_on_a_draft(counts: Counts) -> bool:
    return counts.accepted == counts.committed


def no_proposal(m: Material) -> Cases:
    yield free("ordinary decoding, no EOS id", m.job(None))
    yield free("empty proposals, no EOS id", m.job(oracle(0)))
    yield Case("empty proposals, EOS", [m.job(oracle(0))], m.eos_at(2))


def oracle_proposal(m: Material) -> Cases:
    yield free("four a round", m.job(oracle(4)), needs=lambda c: c.accepted > 0)
    yield free("more than the cap", m.job(oracle(6), cap=2), needs=lambda c: c.accepted == 2)


def wrong_first_token(m: Material) -> Cases:
    yield free("four drafts a round", m.job(flawed(4, 0)), every_row=True, needs=_rejects_at(0))


def later_mismatch(m: Material) -> Cases:
    """Every depth of the widest block, and then a round that reads what it left in the cache."""
    width = max(m.max_draft, 2)
    for depth in range(1, width):
        job = m.job(opening(flawed(width, depth), oracle(width)), width + 4, cap=width)
        needs = _rejects_at(depth)
        yield free(f"depth {depth} of {width}", job, every_row=True, needs=needs)


def all_match(m: Material) -> Cases:
    width = m.max_draft
    job = m.job(oracle(width), max(width, 2) + 4, cap=width)
    yield free("the widest block", job, needs=lambda c: c.accepted == width)
    job = m.job(oracle(2), 4, beyond=m.free_output)
    yield free("the bonus ends the budget", job, needs=lambda c: c.committed == 3)
    job = m.job(oracle(2), 3, beyond=m.free_output)
    yield free("no room for a bonus", job, needs=lambda c: c.committed == 2)


def eos_in_block(m: Material) -> Cases:
    job = m.job(oracle(4), beyond=m.free_output)
    for position in (1, 2):
        yield Case(f"draft {position}", [job], m.eos_at(position), needs=_ends_on_a_draft)
    yield Case("the first token", [job], m.eos_at(0))
    yield Case("the bonus token", [m.job(oracle(1), beyond=m.free_output)], m.eos_at(2))

    settings = m.eos_at(2)
    later = [token for token in m.free_output[3:] if token not in m.free_output[:3]] or [0]
    several = settings | {"eos_token_id": [later[0], *settings["eos_token_id"]]}
    yield Case("several ids", [job], several, needs=_ends_on_a_draft)
    for budget, name in ((3, "on the last token of the budget"), (4, "before the budget ends")):
        yield Case(name, [m.job(oracle(4), budget, beyond=m.free_output)], settings)
    yield Case("a rejected EOS", [m.job(fixed(settings["eos_token_id"] * 2))], settings)


def small_budget(m: Material) -> Cases:
    for budget in (1, 2, 3, 4):
        yield free(f"budget {budget}", m.job(oracle(6), budget, cap=6, beyond=m.free_output))


def token_change(m: Material) -> Cases:
    vocab_size, tokenizer = m.target.info.vocab_size, m.target.tokenizer
    for name, bad in (("an id past the vocabulary", vocab_size), ("a negative id", -1)):
        job = m.job(
            opening(fixed([*m.free_output[1:2], bad]), oracle(4)),
            verified=opening(oracle(0), oracle(4)),
            note="rejected",
        )
        yield free(name, job, needs=lambda c: c.accepted > 0)

    special = [token for token in getattr(tokenizer, "all_special_ids", ()) if token < vocab_size]
    job = m.job(opening(fixed([*special[:2], 0, vocab_size - 1]), oracle(4)))
    yield free("special and outermost ids", job, every_row=True)
    yield free("a drafter rewrites its history", m.job(flawed(4, 2), rewrites_history=True))
    if tokenizer is None:
        yield Skip("other token boundaries", "the checkpoint has no tokenizer")
        return
    letters = tokenizer.decode(m.free_output[1:4])
    ids = [i for letter in letters for i in tokenizer.encode(letter, add_special_tokens=False)]
    job = m.job(opening(fixed([i for i in ids if i < vocab_size]), oracle(4)))
    yield free("other token boundaries", job, every_row=True)


def unsupported(m: Material) -> Cases:
    jobs = [m.job(oracle(4))]
    quantised = FREE | {"cache_implementation": "quantized"}
    yield Case("a quantised cache", jobs, quantised, refusal="quantized")
    yield Case("beams", jobs, FREE | {"num_beams": 2}, refusal="num_beams")


def context_limit(m: Material) -> Cases:
    limits = {"context_limit": len(m.short) + m.fit(4)}
    for budget, name in ((4, "the budget fills it"), (10, "the budget passes it")):
        job = m.job(oracle(10), budget, cap=10, beyond=m.free_output)
        yield free(name, job, limits=limits, needs=lambda c: c.accepted > 0)
    full = {"context_limit": len(m.short)}
    yield free("the prompt fills it", m.job(oracle(4)), limits=full, refusal="context")


def one_token_prompt(m: Material) -> Cases:
    for depth in range(4):
        job = m.job(opening(flawed(4, depth), oracle(4)), 7, prompt=m.short[-1:])
        yield free(f"mismatch at depth {depth}", job, needs=_rejects_at(depth))


def processors(m: Material) -> Cases:
    """A row must see its own history, earlier rows of its block included."""
    jobs = [m.job(oracle(4)), m.job(flawed(4, 2))]
    yield Case("repetition penalty", jobs, FREE | {"repetition_penalty": 2.0})
    yield Case("a pair banned inside a block", jobs, FREE | {"bad_words_ids": [m.free_output[1:3]]})
    yield Case("min_new_tokens", jobs, m.eos_forced_at(3), needs=_ends_on_a_draft)


def stop_string(m: Material) -> Cases:
    name, tokenizer, output = "inside a block", m.target.tokenizer, m.free_output
    if tokenizer is None:
        yield Skip(name, "the checkpoint has no tokenizer")
        return
    for position in (*range(2, len(output) - 2), 1):
        text = tokenizer.decode(output[position : position + 1]).strip()
        if text and text.isascii() and text not in tokenizer.decode(output[:position]):
            job = m.job(oracle(len(output)), cap=len(output), beyond=output)
            yield Case(name, [job], FREE | {"stop_strings": [text]}, needs=_ends_on_a_draft)
            return
    yield Skip(name, "no token of the output adds new text")


def commit(m: Material) -> Cases:
    """A recurrent state that kept a rejected row, or lost a kept one, shows in the next logits."""
    remark = f"commit: {m.target.info.commit}"
    for kept in range(5):
        job = m.job(in_turn(flawed(4, kept), oracle(0)))
        yield free(
            f"accept {kept}, then an empty draft", job, remark=remark, needs=lambda c: c.drafted > 0
        )
