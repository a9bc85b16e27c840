"""Megatron's flags for a model: a script at another size, or the nearest to any other model."""

import math
import re
import shlex
from collections.abc import Mapping

from moehp.architecture.attention import GroupedQuery, Latent
from moehp.architecture.layout import layout_of
from moehp.architecture.model import Architecture
from moehp.architecture.resizing import Resize, resized
from moehp.errors import MoehpError
from moehp.trainers.commands import count_gap
from moehp.trainers.megatron.flags import Flag, Flags
from moehp.trainers.megatron.model import read_model
from moehp.trainers.megatron.scripts import with_changes

MODEL_PARALLEL = (
    "tensor-model-parallel-size",
    "pipeline-model-parallel-size",
    "context-parallel-size",
)
# These hold only for one split into stages or shards.
OF_ONE_LAYOUT = re.compile(
    r".*virtual-(pipeline|stages).*|pipeline-model-parallel-layout|decoder-(first|last)-pipeline.*|"
    r"account-for-.*-split|tp-comm-overlap.*|num-layers-at-(start|end)-in-bf16|"
    r"overlap-moe-expert-parallel-comm|delay-wgrad-compute"
)
_LAYER_LISTS = ("moe-layer-freq", "window-attn-skip-freq", "linear-attention-freq", "no-rope-freq")
_GPUS_IN_A_NODE = 8
# Of a log's hundreds of arguments, those that shape the model or its data and are flags too.
_FROM_A_LOG = re.compile(
    r"position-embedding-type|rope-type|rotary-(base|percent|scaling-factor)|mscale(-all-dim)?|"
    r"max-position-embeddings|normalization|norm-epsilon|qk-layernorm|squared-relu|softmax-type|"
    r"make-vocab-size-divisible-by|tokenizer-(type|model)|(vocab|merge)-file|split|bf16|fp16|"
    r"((train|valid)-)?data-path|adam-eps|(hidden|attention)-dropout|mtp-loss-scaling-factor|"
    r"moe-(aux|z)-loss-coeff|moe-grouped-gemm|moe-token-dispatcher-type|moe-router-(pre-softmax|"
    r"load-balancing-type|score-function|topk-scaling-factor|num-groups|group-topk|dtype|"
    r"bias-update-rate|enable-expert-bias)|eod-mask-loss|transformer-impl"
)
ASSUMED = (
    "RMSNorm, rotary positions, bf16, dense layers first, and a softmax router with a balancing "
    "loss of 0.01"
)


def script_of_log(flags: Flags) -> str:
    """The model's flags as a script's array."""
    reader = Flags(flags.found)
    read_model(reader, {"spec"}, is_log=True)
    names = [n for n in flags.found if n in reader.asked or _FROM_A_LOG.fullmatch(n)]
    found = {
        name: flags.found[name].values for name in names if not name.startswith(("padded", "use-"))
    }
    if epsilon := flags.found.get("layernorm-epsilon"):
        found["norm-epsilon"] = epsilon.values
    if "window-size" in found:
        found["window-size"] = [",".join(found["window-size"])]
    lines = (shlex.join([f"--{name}", *values]) for name, values in found.items())
    return "#!/usr/bin/env bash\nMODEL_ARGS=(\n" + "".join(f"  {line}\n" for line in lines) + ")\n"


def rescaled(text: str, flags: Flags, change: Resize, *, is_yaml: bool) -> str:
    """With only its sizes changed, the sizes of its parallel layout included."""
    values: dict[str, object] = {}
    for name, flag in flags.found.items():
        if flag.values and not flag.unknown:
            word = " ".join(flag.values)
            listed = flags.pattern(name, change.old_depth) if name in _LAYER_LISTS else word
            values[name.replace("-", "_")] = int(word) if re.fullmatch(r"\d{1,9}", word) else listed
    values.setdefault("moe_router_topk", 2)
    new = resized(values, change)
    changes: dict[str, str | None] = {
        key.replace("_", "-"): str(value).replace(" ", "")
        for key, value in new.items()
        if value != values[key]
    }
    for name, flag in flags.found.items():
        if name in (*MODEL_PARALLEL, "expert-tensor-parallel-size"):
            changes[name] = "1"
        elif name == "expert-model-parallel-size":
            ranks = 1 if flag.unknown else flags.count(name)
            changes[name] = str(math.gcd(ranks, new.get("num_experts", 1), _GPUS_IN_A_NODE))
        elif OF_ONE_LAYOUT.fullmatch(name):
            changes[name] = None
        elif name == "recompute-num-layers":
            changes[name] = "1"
    return with_changes(text, flags, changes, is_yaml=is_yaml)


def _listed(entries: list[bool]) -> str:
    return f"[{','.join(str(int(entry)) for entry in entries)}]"


def _attention_flags(block: GroupedQuery | Latent) -> dict[str, object]:
    flags: dict[str, object] = {
        "num-attention-heads": block.heads,
        "attention-output-gate": block.output_gate,
    }
    if isinstance(block, GroupedQuery):
        return flags | {
            "kv-channels": block.head_dim,
            "group-query-attention": True,
            "num-query-groups": block.kv_heads or block.heads,
            "add-qkv-bias": bool(block.bias),
            "qk-layernorm": block.qk_norm,
        }
    if block.indexer:
        flags |= {
            "experimental-attention-variant": "dsa",
            "dsa-indexer-n-heads": block.indexer.heads,
            "dsa-indexer-head-dim": block.indexer.head_dim,
            "dsa-indexer-topk": block.top_k,
            "no-rope-fusion": True,
        }
    return flags | {
        "multi-latent-attention": True,
        "qk-layernorm": True,
        "q-lora-rank": block.q_rank,
        "kv-lora-rank": block.kv_rank,
        "qk-head-dim": block.nope_dim,
        "qk-pos-emb-head-dim": block.rope_dim,
        "v-head-dim": block.value_dim,
        "kv-channels": block.value_dim,
    }


def nearest_flags(model: Architecture) -> Flags:
    """An error says why Megatron has no model with these counts."""
    layout = layout_of(model)
    dense, experts, linear = layout.dense, layout.experts, layout.linear
    flags: dict[str, object] = {
        "num-layers": model.depth,
        "hidden-size": model.hidden_size,
        **_attention_flags(layout.attention),
        "ffn-hidden-size": dense.size if dense else experts and experts.expert_size,
        "swiglu": all(block.gated for block in (dense, experts) if block),
        "disable-bias-linear": True,
        "untie-embeddings-and-output-weights": not model.tied_embeddings,
        "normalization": "RMSNorm",
        "position-embedding-type": "rope",
        "vocab-size": model.vocab_size,
        "tokenizer-type": "NullTokenizer",
        "bf16": True,
    }
    if layout.window:
        flags["window-size"] = f"{layout.window - 1},0"
        flags["window-attn-skip-freq"] = _listed(layout.is_windowed)
    if linear:
        flags |= {
            "experimental-attention-variant": "gated_delta_net",
            "linear-attention-freq": _listed(layout.is_linear),
            "linear-num-key-heads": linear.key_heads,
            "linear-key-head-dim": linear.key_dim,
            "linear-num-value-heads": linear.value_heads,
            "linear-value-head-dim": linear.value_dim,
            "linear-conv-kernel-dim": linear.conv_size,
        }
    if experts:
        flags |= {
            "num-experts": experts.experts,
            "moe-router-topk": experts.active_experts,
            # Megatron refuses a softmax over one chosen expert, which has no gradient.
            "moe-router-pre-softmax": experts.active_experts == 1,
            "moe-ffn-hidden-size": experts.expert_size,
            "moe-layer-freq": _listed([i >= layout.dense_layers for i in range(model.depth)]),
            "moe-shared-expert-intermediate-size": experts.shared_size,
            "moe-shared-expert-gate": experts.shared_gate,
            "moe-latent-size": experts.latent_size,
            "moe-aux-loss-coeff": 0.01,
            "moe-token-dispatcher-type": "alltoall",
        }
    found = _as_flags(flags)
    if count_gap(model, read_model(found)) is None:
        raise MoehpError("the nearest that its flags can describe has other counts")
    return found


def _as_flags(values: Mapping[str, object]) -> Flags:
    return Flags({name: Flag([] if v is True else [str(v)], 0) for name, v in values.items() if v})
