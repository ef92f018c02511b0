import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from draftgate.errors import InputError
from draftgate.workloads.records import Prompt, derived_document
from draftgate.workloads.split import refuse_overlap, split_prompts


def words(seed, count):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(5000)}" for _ in range(count))


def prompt(name, text=None, *, document=None, category=None, system=None):
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": text or words(name, 8)})
    return Prompt(name, category, messages, document or derived_document(messages))


def grid(documents):
    return [
        prompt(f"{category}{n}", document=f"d{n}", category=category)
        for n in range(documents)
        for category in "abc"
    ]


def split(prompts, seed=0, train=999, tune=999, test=999):
    return split_prompts(prompts, seed=seed, train=train, tune=tune, test=test)


def documents(splits):
    return {name: {p.document for p in prompts} for name, prompts in splits.items()}


def sizes(splits):
    return [len(documents(splits)[name]) for name in ("test", "tune", "train")]


@pytest.mark.parametrize(
    ("count", "expected"), [(2, [1, 1, 0]), (3, [1, 1, 1]), (4, [2, 1, 1]), (66, [33, 17, 16])]
)
def test_pools_fill_test_then_tune_then_train(count, expected):
    assert sizes(split(grid(count))) == expected


def test_the_numbers_count_documents_of_each_stratum():
    splits = split(grid(66), train=0, tune=4, test=8)
    assert sizes(splits) == [8, 4, 0]
    assert len(splits["test"]) == 3 * 8


def test_three_strata_of_one_prompt_still_give_test_and_tune():
    assert sizes(split([prompt(name, category=name) for name in "abc"])) == [2, 1, 0]


@pytest.mark.parametrize("prompts", [[], grid(1), [prompt("a", "Same"), prompt("b", "same")]])
def test_fewer_than_two_documents_are_refused(prompts):
    with pytest.raises(InputError, match="need a document each"):
        split(prompts)


def test_the_seed_changes_the_split():
    assert documents(split(grid(20), seed=0)) != documents(split(grid(20), seed=1))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 15), st.sampled_from(["a", "b", None])), max_size=40),
    st.integers(0, 9),
    st.integers(1, 3),
)
def test_splits_are_disjoint_nested_and_blind_to_file_order(pairs, seed, few):
    prompts = [
        prompt(f"p{n}", document=f"d{document}", category=category)
        for n, (document, category) in enumerate([(0, "a"), (1, "b"), *pairs])
    ]
    whole, part = split(prompts, seed), split(prompts, seed, few, few, few)
    assert sum(map(len, whole.values())) == len(prompts)
    assert sum(sizes(whole)) == len({p.document for p in prompts})
    assert all(p in whole[name] for name in part for p in part[name])
    assert part["test"]
    assert part["tune"]
    assert split(prompts[::-1], seed) == whole


PASSAGE = words("passage", 80)
NEAR = {
    "another-question": (f"Summarise this. {PASSAGE}", f"{PASSAGE} Who is named in the text?"),
    "one-word-changed": (PASSAGE, PASSAGE.replace(PASSAGE.split()[40], "other")),
    "excerpt": (" ".join(PASSAGE.split()[20:55]), PASSAGE),
    "unspaced": tuple("".join(map(chr, range(0x4E00 + n, 0x4E40 + n))) for n in (0, 5)),
}


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        (prompt("p", document="d"), prompt("q", document="d"), "both come from 'd'"),
        (prompt("p", "Hi you", document="d"), prompt("q", "hi  YOU", document="e"), "the same"),
        *(
            (prompt("p", one, document="d"), prompt("q", other, document="e"), "nearly the same")
            for one, other in NEAR.values()
        ),
    ],
)
def test_overlap_across_splits_names_both_prompts(one, other, cause):
    refuse_overlap({"tune": [], "test": [one, other]})
    with pytest.raises(InputError, match=f"{cause}.*same `document`") as caught:
        refuse_overlap({"tune": [one], "test": [other]})
    assert "'p' (tune)" in str(caught.value)
    assert "'q' (test)" in str(caught.value)


def test_a_shared_system_prompt_or_short_instruction_is_no_overlap():
    one, other = (prompt(name, f"{words('task', 20)} {name}", system=PASSAGE) for name in "pq")
    refuse_overlap({"tune": [one], "test": [other]})
    assert sizes(split([one, other])) == [1, 1, 0]


@pytest.mark.parametrize("kind", NEAR)
def test_near_duplicates_without_ids_become_one_document(kind):
    prompts = [prompt("p", NEAR[kind][0]), prompt("q", NEAR[kind][1]), prompt("r"), prompt("s")]
    splits = split(prompts)
    document_of = {p.id: p.document for chosen in splits.values() for p in chosen}
    assert document_of["p"] == document_of["q"]
    assert sum(sizes(splits)) == 3
    assert split(prompts[::-1]) == splits
    refuse_overlap(splits)


def test_a_prompt_without_an_id_joins_the_document_that_it_repeats():
    splits = split([prompt("p", PASSAGE, document="zine"), prompt("q", PASSAGE), prompt("r")])
    assert {p.document for chosen in splits.values() for p in chosen if p.id != "r"} == {"zine"}


@pytest.mark.parametrize(("templated", "others"), [(6, 0), (101, 200)])
def test_a_long_template_does_not_make_its_prompts_duplicates(templated, others):
    prompts = [prompt(f"t{n}", f"{PASSAGE} {words(n, 30)}") for n in range(templated)]
    prompts += [prompt(f"o{n}") for n in range(others)]
    assert sum(sizes(split(prompts))) == len(prompts)
    refuse_overlap({"tune": prompts[:1], "test": prompts[1:2]}, among=prompts)


def test_a_duplicate_is_still_found_behind_a_template():
    prompts = [prompt(f"t{n}", f"{PASSAGE} {words(n, 30)}") for n in range(8)]
    prompts.append(prompt("again", f"{PASSAGE} {words(0, 30)} please"))
    assert sum(sizes(split(prompts))) == 8
