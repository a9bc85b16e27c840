"""The config of the transformers family that is nearest to a model."""

from collections.abc import Iterator
from typing import Any

from moehp.architecture.attention import GroupedQuery, Latent
from moehp.architecture.huggingface.translation import translate
from moehp.architecture.layout import Layout, layout_of
from moehp.architecture.model import Architecture
from moehp.errors import MoehpError
from moehp.trainers.commands import count_gap

_Config = dict[str, Any]


def nearest_config(model: Architecture) -> _Config:
    """An error says why there is none with these counts."""
    layout = layout_of(model)
    common = {
        "hidden_size": model.hidden_size,
        "num_hidden_layers": model.depth,
        "vocab_size": model.vocab_size,
        "tie_word_embeddings": model.tied_embeddings,
        "num_attention_heads": layout.attention.heads,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
    }
    gaps = []
    for config in (common | own for own in _candidates(layout, model.depth)):
        try:
            gaps.append((count_gap(model, translate(config, ())), config))
        except MoehpError:
            continue  # a key that this family would ignore
    if not (close := [(gap, config) for gap, config in gaps if gap is not None]):
        raise MoehpError("none of the families that moehp writes has its counts")
    return min(close, key=lambda pair: round(pair[0], 5))[1]


def _candidates(layout: Layout, depth: int) -> Iterator[_Config]:
    block, experts = layout.attention, layout.experts
    widest = layout.dense.size if layout.dense else experts and experts.expert_size
    own: _Config = {"intermediate_size": widest}
    if isinstance(block, GroupedQuery):
        own |= {"num_key_value_heads": block.kv_heads or block.heads, "head_dim": block.head_dim}
    if layout.window:
        kinds = ["sliding_attention" if on else "full_attention" for on in layout.is_windowed]
        own |= {"sliding_window": layout.window, "layer_types": kinds}
    if isinstance(block, Latent):
        own |= {
            "num_key_value_heads": block.heads,
            "q_lora_rank": block.q_rank,
            "kv_lora_rank": block.kv_rank,
            "qk_nope_head_dim": block.nope_dim,
            "qk_rope_head_dim": block.rope_dim,
            "v_head_dim": block.value_dim,
        }
    if experts is None:
        if isinstance(block, Latent):
            unused = {"n_routed_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
            yield own | unused | {"model_type": "deepseek_v3", "first_k_dense_replace": depth}
        yield own | {"model_type": "llama", "attention_bias": block.bias == "all"}
        yield own | {"model_type": "qwen2", "use_sliding_window": bool(layout.window)}
        return
    own["num_experts_per_tok"] = experts.active_experts
    if layout.window:
        yield own | {"model_type": "gpt_oss", "num_local_experts": experts.experts}
    own["moe_intermediate_size"] = experts.expert_size
    qwen = own | {
        "num_experts": experts.experts,
        "mlp_only_layers": list(range(layout.dense_layers)),
    }
    yield qwen | {"model_type": "qwen3_moe"}
    qwen["shared_expert_intermediate_size"] = experts.shared_size
    deepseek = own | {
        "n_routed_experts": experts.experts,
        "n_shared_experts": experts.shared_size // experts.expert_size,
        "first_k_dense_replace": layout.dense_layers,
        "n_group": 1,
        "topk_group": 1,
    }
    if isinstance(block, Latent):
        yield deepseek | {"model_type": "deepseek_v3"}
    elif linear := layout.linear:
        yield qwen | {
            "model_type": "qwen3_next",
            "layer_types": [
                "linear_attention" if on else "full_attention" for on in layout.is_linear
            ],
            "linear_num_key_heads": linear.key_heads,
            "linear_key_head_dim": linear.key_dim,
            "linear_num_value_heads": linear.value_heads,
            "linear_value_head_dim": linear.value_dim,
            "linear_conv_kernel_dim": linear.conv_size,
        }
    else:
        yield deepseek | {"model_type": "glm4_moe", "attention_bias": bool(block.bias)}
        yield qwen | {"model_type": "qwen2_moe"}
