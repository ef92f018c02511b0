"""llama.cpp's float32 decoding speed on the same weights, where `llama-bench` is installed."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch

from draftgate.errors import UnsupportedError


def step_ms(model: Any, context: int, tokens: int, threads: int) -> float:
    """Its mean step after `context` tokens. Raises UnsupportedError with why it cannot be had."""
    if (program := shutil.which("llama-bench")) is None:
        raise UnsupportedError("llama-bench is not on PATH")
    if model.config.model_type != "llama" or model.device.type != "cpu":
        raise UnsupportedError("only the llama architecture on a CPU is converted")
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(model, path := Path(folder, "model.gguf"))
        options = {"m": path, "t": threads, "d": context, "n": tokens, "p": 0, "r": 3, "ngl": 0}
        flags = [word for key, value in options.items() for word in (f"-{key}", str(value))]
        done = subprocess.run([program, *flags, "-o", "json"], capture_output=True, text=True)
    try:
        return 1e3 / float(json.loads(done.stdout)[0]["avg_ts"])
    except (ValueError, LookupError) as error:
        cause = (done.stderr.strip().splitlines() or ["no output"])[-1]
        raise UnsupportedError(f"llama-bench failed: {cause}") from error


def write_gguf(model: Any, path: Path) -> None:
    """Weights only: `llama-bench` feeds random ids and needs no vocabulary."""
    try:
        import gguf
    except ImportError as error:
        raise UnsupportedError("the gguf package is not installed") from error
    config, head_dim = model.config, model.model.layers[0].self_attn.head_dim
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_rope_dimension_count(head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if ".q_proj." in name or ".k_proj." in name:
            weight = _adjacent_pairs(weight, head_dim)
        known = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(known, weight.detach().float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _adjacent_pairs(weight: torch.Tensor, head_dim: int) -> torch.Tensor:
    """llama.cpp rotates neighbouring channels, where transformers rotates a head's two halves."""
    return weight.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)
