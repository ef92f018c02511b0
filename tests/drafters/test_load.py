"""Loading by name, and what holds for every drafter that can be loaded."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hydra.utils import instantiate

from draftgate import Batch, DraftgateError, generate, load_drafter
from draftgate.decoding.costs import Cost, CostTable
from draftgate.drafters.policies import with_policy
from draftgate.targets.sources import TINY

SHAPED = ["suffix", "ngram", "recycling", "assistant", "auto"]
CASES = [("lookup", {})] + [
    (name, {"shape": shape}) for name in SHAPED for shape in ("chain", "leaf_fill", "tree")
]


def trace(result):
    return [(r.drafted, r.accepted, r.depth, r.origin) for r in result.rounds]


@pytest.mark.parametrize("policy", [False, True])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_a_drafter_is_exact_and_carries_nothing_between_requests(
    target, prompt, name, options, policy
):
    tokens = generate(target, prompt, 48).tokens
    needs = {"ngram": {"responses": [tokens[:20]]}, "assistant": {"model": target}}
    drafter = load_drafter(name, target, **options, **needs.get(name, {}))
    if policy:
        table = CostTable([Cost(1, 0, 1, 1.0), Cost(1, 0, 9, 1.1)])
        drafter = with_policy(drafter, tau=0.1, costs=table)
    alone = generate(target, prompt, 48, drafter=drafter, max_draft=4)
    assert alone.tokens == tokens
    assert sum(r.accepted for r in alone.rounds) > 0
    assert drafter.name == name

    batch = Batch(target)
    batch.add(tokens[:9], max_new_tokens=16, drafter=drafter)
    again = batch.add(prompt, max_new_tokens=48, drafter=drafter, max_draft=4)
    while batch:
        batch.step()
    assert again.result().tokens == tokens
    if not policy and name != "auto":  # An adaptive width depends on the others in the pass.
        assert trace(again.result()) == trace(alone)
    assert trace(generate(target, prompt, 48, drafter=drafter, max_draft=4)) == trace(alone)


def test_an_assistant_loads_by_name(target, prompt):
    drafter = load_drafter("assistant", target, model=TINY)
    assert len(generate(target, prompt, 19, drafter=drafter).rounds) == 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("medusa", {}, "no drafter 'medusa'; choose from lookup, suffix"),
        (["auto"], {}, "no drafter"),
        ("lookup", {"shape": "tree"}, "no option shape; it takes max_ngram, min_ngram"),
        ("ngram", {}, "needs the option responses"),
        ("assistant", {}, "needs the option model"),
        ("auto", {"cost": 1}, "no option cost; it takes .* adaptive, costs"),
        ("auto", {"adaptive": "no"}, "True or False"),
        ("auto", {"costs": [7.0]}, "cost table"),
        ("auto", {"calibration": {"suffix": [1, 0]}}, "calibration must"),
        ("auto", {"calibration": {"other": [1, 1]}}, "calibration must"),
        ("auto", {"calibration": [1, 1]}, "calibration must"),
    ],
)
def test_a_bad_name_or_option_is_refused(target, name, options, message):
    with pytest.raises(DraftgateError, match=message):
        load_drafter(name, target, **options)


def test_the_loader_imports_no_drafter_until_it_is_named():
    code = "import sys, draftgate.drafters.load; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [m for m in modules if m.startswith("draftgate.drafters.")] == [
        "draftgate.drafters.load"
    ]


def test_the_documented_drafter_joins_by_its_documented_config(
    target, prompt, tmp_path, monkeypatch
):
    page = (Path(__file__).parents[2] / "docs/reference/drafters.md").read_text()
    section = page.split("## Your own drafter")[1]
    (tmp_path / "my_module.py").write_text(re.findall(r"```python\n(.*?)```", section, re.S)[0])
    monkeypatch.syspath_prepend(tmp_path)
    entry = {k: yaml.safe_load(v) for k, v in re.findall(r"\+drafters\.mine\.(\w+)=(\S+)", section)}
    result = generate(target, prompt, 60, drafter=instantiate(entry))
    assert result.tokens == generate(target, prompt, 60).tokens
    assert sum(r.accepted for r in result.rounds) > 0
    assert max(r.drafted for r in result.rounds) == entry["depth"]
    assert result.rounds[0].origin == "MyDrafter"
