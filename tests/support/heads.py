"""Random EAGLE-3 heads, and their logits by the plainest route."""

import json

import torch
from safetensors.torch import save_file

from draftgate.drafters.learned.eagle import TorchRows
from draftgate.drafters.learned.eagle_model import EagleConfig, EagleModel

LAYER = {
    "model_type": "llama",
    "vocab_size": 258,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "max_position_embeddings": 4096,
}


def randomise(module, seed=0):
    """Norms too, so that one in the wrong place shows."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in module.parameters():
            noise = torch.randn(weight.shape, generator=generator)
            weight.copy_(1 + 0.3 * noise if weight.ndim == 1 else noise * weight.shape[1] ** -0.5)
    return module


def random_head(**options):
    """For the tiny target. It drafts the even tokens below 200."""
    config = EagleConfig(
        **{
            "layers": [0, 1, 2],
            "target_vocab_size": 258,
            "target_width": 32,
            "vocab_size": 100,
            "width": 32,
            "heads": 4,
            "kv_heads": 2,
            "head_dim": 16,
            "hidden": 40,
            "rope": {"rope_type": "default", "rope_theta": 500.0},
            "context": 4096,
            "norm_eps": 1e-5,
        }
        | options
    )
    model = randomise(EagleModel(config)).requires_grad_(False)
    model.d2t.copy_(torch.arange(100))
    return model


def publish(folder, model, layout="flat", **config):
    folder.mkdir(exist_ok=True)
    tensors = model.state_dict() | {"t2d": torch.isin(torch.arange(258), model.tokens)}
    if layout == "speculators":
        tensors = {name.replace("midlayer.", "layers.0."): one for name, one in tensors.items()}
        config = {"speculators_model_type": "eagle3", "transformer_layer_config": LAYER} | config
    else:
        config = LAYER | config
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"draft_vocab_size": 100} | config))
    return folder


@torch.no_grad()
def chain_logits(drafter, features, tokens, root, depth):
    """[depth, vocabulary]: from row `root`, along the true tokens. Row j has token j + 1."""
    model = drafter.model
    rows = TorchRows(model, model.config.rotary(model.d2t.device))
    rows.commit(features[: root + 1], drafter.embed(tokens[1 : root + 2]))
    logits = [rows.logits[0]]
    for step in range(1, depth):
        token = tokens[root + 1 + step]
        rows.draft(range(-1, step - 1), range(step), drafter.embed([token]))
        logits.append(rows.logits[0])
    return torch.stack(logits)
