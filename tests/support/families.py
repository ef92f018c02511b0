"""Tiny random models of eleven families, which between them have every kind of cache."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

_COMMON = {
    "vocab_size": 64,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "initializer_range": 0.2,  # Wide enough that a wrong cache row moves the logits.
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
_ATTENTION = {
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
_GDN = _ATTENTION | {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 12,
}
_CONFIGS = {
    "llama": _ATTENTION,
    "qwen3": _ATTENTION | {"head_dim": 8},
    "gpt2": {"num_attention_heads": 4, "max_position_embeddings": 512},
    "mistral": _ATTENTION | {"sliding_window": 4},
    "gemma3_text": _ATTENTION
    | {
        "head_dim": 8,
        "query_pre_attn_scalar": 8,
        "sliding_window": 4,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "qwen3_5_text": _GDN,
    "qwen3_next": _GDN
    | {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
        "shared_expert_intermediate_size": 16,
    },
    "lfm2": _ATTENTION | {"layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 8},
    "mamba2": {"state_size": 8, "num_heads": 4, "head_dim": 16, "n_groups": 2, "chunk_size": 8},
    "jamba": _ATTENTION
    | {
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "num_experts": 2,
        "num_experts_per_tok": 1,
        "mamba_d_state": 8,
    },
}
FAMILIES = tuple(_CONFIGS)


def tiny(family, **config_overrides):
    """An eval-mode model with 64 tokens and no EOS. Equal arguments give equal weights.

    A model type outside `FAMILIES` gets the usual attention settings.
    """
    settings = _COMMON | _CONFIGS.get(family, _ATTENTION) | config_overrides
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **settings))
        # As initialised, a recurrent state barely reaches the logits, which would hide a wrong one.
        for name, weight in model.named_parameters():
            if name.endswith("A_log"):
                weight.uniform_(-3, -1)
            elif name.endswith(("dt_bias", "dt_proj.bias")):
                weight.uniform_(-0.5, 0.5)
            elif name.endswith("conv1d.bias"):
                weight.normal_(0, 0.2)
    return model.eval()
