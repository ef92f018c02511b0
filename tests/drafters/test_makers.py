"""Our EAGLE-3 head against the code of those who publish such heads."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.heads import chain_logits, random_head

import draftgate
from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.drafters.learned.eagle_folder import write_head

pytestmark = pytest.mark.slow
MAKERS = Path(sys.prefix, "makers")
TOKENS = torch.randint(2, 258, (25,), generator=torch.Generator().manual_seed(0)).tolist()
THEIRS = {
    "specforge": ("specforge", {}),
    "specforge with fc_norm": ("specforge", {"fc_norm": True}),
    "speculators": ("speculators", {}),
    "speculators for qwen3": ("speculators", {"model_type": "qwen3", "norm_before_fc": True}),
    "speculators with norms": (
        "speculators",
        {"fc_norm": True, "norm_before_residual": True, "norm_output": True},
    ),
}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """By name: our drafter for the folder, the target's features, and the makers' logits."""
    if not MAKERS.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`make test` installs the makers")
    root, target = tmp_path_factory.mktemp("makers"), draftgate.load_target("builtin:tiny")
    ours = EagleDrafter(random_head(), target.anatomy.embed)
    (root / "ours").mkdir()
    write_head(root / "ours", ours)
    features = target.prefill(TOKENS[:-1], 0, (0, 1, 2))[0].features
    given = {"features": features[None], "tokens": torch.tensor([TOKENS[1:]])}
    jobs = {"ours": ("specforge", None)} | THEIRS
    torch.save(
        [
            {"maker": maker, "folder": str(root / name), "options": options, **given}
            for name, (maker, options) in jobs.items()
        ],
        root / "jobs.pt",
    )
    path = os.pathsep.join([str(Path(__file__).parents[1]), str(MAKERS)])
    subprocess.run(
        [sys.executable, "-m", "support.makers", root / "jobs.pt"],
        env=os.environ | {"PYTHONPATH": path, "TORCHDYNAMO_DISABLE": "1", "HF_HUB_OFFLINE": "1"},
        check=True,
    )
    drafters = [ours, *(draftgate.load_drafter(root / name, target) for name in THEIRS)]
    return features, dict(
        zip(jobs, zip(drafters, torch.load(root / "jobs.pt"), strict=True), strict=True)
    )


def test_each_side_gives_the_other_s_logits_three_tokens_deep(compared):
    features, heads = compared
    for name, (drafter, theirs) in heads.items():
        assert theirs.std() > 0.5, name
        for root in (0, 7, 20):
            error = (chain_logits(drafter, features, TOKENS, root, 3) - theirs[:, root]).abs().max()
            print(name, root, float(error))
            assert error < 1e-3, name
