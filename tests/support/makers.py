"""EAGLE-3 logits by the makers' own packages. It runs as a program, with those on its path.

`python -m support.makers JOBS.pt` replaces the list of jobs with their logits, each [depth, rows,
vocabulary]. A job with `options` first saves a random head in its folder.
"""

import sys
from unittest import mock

import torch
from support.heads import LAYER, randomise
from transformers import AutoConfig

DEPTH = 3


def _random(model):
    randomise(model)
    model.d2t.copy_(torch.arange(100))
    model.t2d.copy_(torch.isin(torch.arange(258), 2 * torch.arange(100)))
    return model


def specforge(folder, features, tokens, options=None):
    from specforge.modeling.draft.llama3_eagle import LlamaForCausalLMEagle3 as Head

    if options is not None:
        _random(
            Head(AutoConfig.for_model(**LAYER, draft_vocab_size=100, **options))
        ).save_pretrained(folder)
    head, report = Head.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    head.midlayer.self_attn._init_rope()  # Our transformers leaves its unsaved tables empty.
    rows = features.shape[1]
    mask = torch.full((1, 1, rows, rows), -torch.inf).triu(1)
    states, cache, logits = head.project_hidden_states(features), [[], []], []
    for depth in range(DEPTH):
        embedded = head.embed_input_ids(tokens.roll(-depth))
        states = head.backbone(embedded, states, cache, mask, torch.arange(rows)[None])
        logits.append(head.compute_logits(states)[0])
    return torch.stack(logits)


def speculators(folder, features, tokens, options):
    sys.modules["speculators.train.data"] = mock.MagicMock()  # It needs a client for servers.
    from speculators.config import SpeculatorsConfig, VerifierConfig
    from speculators.models.eagle3 import Eagle3DraftModel, Eagle3SpeculatorConfig
    from speculators.proposals.greedy import GreedyTokenProposalConfig

    layer = AutoConfig.for_model(**LAYER | {"model_type": options.pop("model_type", "llama")})
    layer._attn_implementation = "eager"
    about = SpeculatorsConfig(
        algorithm="eagle3",
        proposal_methods=[GreedyTokenProposalConfig()],
        default_proposal_method="greedy",
        verifier=VerifierConfig(name_or_path=None, architectures=["LlamaForCausalLM"]),
    )
    config = Eagle3SpeculatorConfig(
        transformer_layer_config=layer, draft_vocab_size=100, speculators_config=about, **options
    )
    head, logits = _random(Eagle3DraftModel(config)), []
    head.save_pretrained(folder)
    head.lm_head.register_forward_hook(lambda _, __, output: logits.append(output[0]))
    head(features, tokens, torch.zeros_like(tokens), ttt_steps=DEPTH)
    return torch.stack(logits)


if __name__ == "__main__":
    with torch.no_grad():
        jobs = torch.load(sys.argv[1])
        torch.save([globals()[job.pop("maker")](**job) for job in jobs], sys.argv[1])
