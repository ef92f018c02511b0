import pytest
from support.families import tiny
from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM

from draftgate.errors import InputError, UnsupportedError
from draftgate.targets.protocol import Block
from draftgate.targets.stock.engine import TransformersTarget

LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "factor": 32.0,
    "original_max_position_embeddings": 16,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
}
DYNAMIC = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}


@pytest.mark.parametrize(
    "overrides",
    [{"rope_parameters": LONGROPE}, {"rope_parameters": DYNAMIC, "max_position_embeddings": 16}],
    ids=["longrope", "dynamic"],
)
def test_position_dependent_rope_is_capped_at_its_boundary(pair_of, text, overrides):
    pair = pair_of("llama", **overrides)
    assert pair.target.info.context_limit == 16
    request = pair.start(text(12))
    with pytest.raises(InputError, match="context of 16"):
        request.verify(Block.chain(text(5)))
    request.round(Block.chain(text(4)), [0, 1])
    request.round(Block.chain(text(2)), [0, 1])
    # One token more changes the logits of all the others, which is why the cap is here.
    inside = pair.uncached(request.history)
    assert (pair.uncached([*request.history, 0])[:16] - inside).abs().max() > 1e-3


def test_an_encoder_decoder_is_refused():
    config = AutoConfig.for_model("t5", vocab_size=8, d_model=8, d_ff=8, d_kv=4, num_layers=1)
    with pytest.raises(UnsupportedError, match="T5ForConditionalGeneration is an encoder-decoder"):
        TransformersTarget(AutoModelForSeq2SeqLM.from_config(config))


def test_a_model_without_a_head_is_refused():
    with pytest.raises(UnsupportedError, match="LlamaModel has no language-model head"):
        TransformersTarget(AutoModel.from_config(tiny("llama").config))


def test_a_quantised_cache_is_refused():
    model = tiny("llama")
    model.generation_config.cache_implementation = "quantized"
    with pytest.raises(UnsupportedError, match="quantised cache"):
        TransformersTarget(model)


def test_an_unknown_kind_of_layer_is_refused_by_name():
    model = tiny("qwen3")
    model.config.layer_types = ["full_attention", "indexed_attention"]
    with pytest.raises(UnsupportedError, match="kind indexed_attention"):
        TransformersTarget(model)


def test_a_cache_of_the_models_own_kind_is_refused():
    with pytest.raises(UnsupportedError, match="RwkvForCausalLM"):
        TransformersTarget(tiny("rwkv"))
