"""A random Qwen3.5 model with one MTP layer, as a GGUF file."""

import gguf
import numpy as np

from draftgate.bench.gguf_file import _add_vocabulary
from draftgate.targets.tiny import tiny_model, tiny_tokenizer

WIDTH, LAYERS, STATE = 64, 3, 32  # A linear-attention layer, a full one, and the MTP layer.
_COMMON = {
    **dict.fromkeys(("attn_norm", "post_attention_norm"), (WIDTH,)),
    **dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down"), (WIDTH, WIDTH)),
}
_LINEAR = {
    "attn_qkv": (3 * STATE, WIDTH),
    "attn_gate": (STATE, WIDTH),
    "ssm_conv1d": (3 * STATE, 4),
    **dict.fromkeys(("ssm_beta", "ssm_alpha"), (1, WIDTH)),
    "ssm_norm": (STATE,),
    "ssm_out": (WIDTH, STATE),
}
_FULL = {
    "attn_q": (2 * WIDTH, WIDTH),
    **dict.fromkeys(("attn_k", "attn_v", "attn_output"), (WIDTH, WIDTH)),
    **dict.fromkeys(("attn_q_norm", "attn_k_norm"), (WIDTH,)),
}
_MTP = {"nextn.eh_proj": (WIDTH, 2 * WIDTH), "nextn.enorm": (WIDTH,), "nextn.hnorm": (WIDTH,)}


def write_mtp_model(path, letters="abcdef"):
    """Its outputs keep to these letters, so that some drafts are right."""
    writer, draws = gguf.GGUFWriter(path, "qwen35"), np.random.default_rng(0)
    tokenizer, size = tiny_tokenizer(), tiny_model().config.vocab_size
    _add_vocabulary(writer, tokenizer, size)
    numbers = {
        **{"context_length": 4096, "block_count": LAYERS, "nextn_predict_layers": 1},
        **dict.fromkeys(("embedding_length", "feed_forward_length", "rope.dimension_count"), WIDTH),
        **dict.fromkeys(("attention.head_count", "attention.head_count_kv"), 1),
        **{"ssm.conv_kernel": 4, "ssm.inner_size": STATE, "ssm.state_size": STATE},
        **{"ssm.time_step_rank": 1, "ssm.group_count": 1, "full_attention_interval": 2},
    }
    for key, value in numbers.items():
        writer.add_uint32(f"qwen35.{key}", value)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_layer_norm_rms_eps(1e-6)

    def weight(shape):
        values = np.ones(shape) if len(shape) == 1 else draws.normal(0, shape[1] ** -0.5, shape)
        return values.astype(np.float32)

    head = np.zeros((size, WIDTH), np.float32)
    head[tokenizer.encode(letters)] = 4 * weight((len(letters), WIDTH))
    tensors = {"token_embd.weight": weight((size, WIDTH)), "output.weight": head}
    tensors |= {"output_norm.weight": weight((WIDTH,))}
    tensors |= {"blk.0.ssm_a": -weight((1,)), "blk.0.ssm_dt.bias": weight((1,))}
    for layer, own in enumerate((_LINEAR, _FULL, _FULL | _MTP)):
        tensors |= {
            f"blk.{layer}.{name}.weight": weight(one) for name, one in (_COMMON | own).items()
        }
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
