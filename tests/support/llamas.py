"""Tiny models for the fused engine, with nothing left at a value that would hide a fault."""

import torch
from support.families import tiny


def llama(family="llama", exact=False, **overrides):
    """Random biases and norm weights. With `exact`, bfloat16 holds every weight."""
    if family == "mistral":
        overrides = {"sliding_window": None} | overrides
    model = tiny(family, **overrides).requires_grad_(False)
    generator = torch.Generator().manual_seed(1)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.normal_(0, 0.3, generator=generator)
        elif "norm" in name:
            weight.uniform_(0.5, 1.5, generator=generator)
        if exact:
            weight.copy_(weight.bfloat16())
    return model


def text(count, seed=0, vocab_size=61):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(vocab_size, (count,), generator=generator).tolist()


@torch.no_grad()
def uncached(model, tokens):
    return model(torch.tensor([tokens]), use_cache=False).logits[0].float()


def block_error(model, history, block, logits):
    """The largest distance of any row from an uncached forward of its own path."""
    errors = []
    for leaf in set(range(len(block.tokens))) - set(block.parents):
        path = block.path(leaf)
        expected = uncached(model, history + [block.tokens[row] for row in path])
        errors.append((logits[path] - expected[len(history) :]).abs().max())
    return torch.stack(errors).max().item()
