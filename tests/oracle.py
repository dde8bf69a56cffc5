"""transformers as the oracle: tiny random checkpoints of each family, and real ones."""

import json
from copy import deepcopy
from functools import lru_cache

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file, save_file

import cutaway

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

VOCAB, CONTEXT = 67, 48
AUTO = {
    "next-token": transformers.AutoModelForCausalLM,
    "masked": transformers.AutoModelForMaskedLM,
    "classify": transformers.AutoModelForSequenceClassification,
    "tokens": transformers.AutoModelForTokenClassification,
    "answer": transformers.AutoModelForQuestionAnswering,
    "seq2seq": transformers.AutoModelForSeq2SeqLM,  # an encoder-decoder's next-token head
    "none": transformers.AutoModel,
}
ENCODERS = [
    "bert",
    "roberta",
    "xlm-roberta",
    "distilbert",
]  # MPNet is one too, but names its modules differently
ENCODER_DECODERS = ["t5", "bart", "marian"]
DECODERS = ["gpt2", "llama", "mistral", "qwen2", "qwen3", "mixtral", "qwen3_moe", "granitemoe", "starcoder2"]

_COMMON = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": CONTEXT,
}
_BERT = {"intermediate_size": 40, "layer_norm_eps": 1e-3}
# Four query heads on two KV heads: with one, a wrong order of sharing would not show.
_LLAMA = {"intermediate_size": 40, "num_key_value_heads": 2, "rms_norm_eps": 1e-3, "rope_theta": 500.0}
_LATE_WINDOW = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
# The encoder differs from the decoder in every size that the family lets it.
_BART = {
    "d_model": 24,
    "max_position_embeddings": CONTEXT,
    "decoder_start_token_id": 3,
    "encoder_layers": 3,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 28,
    "decoder_layers": 2,
    "decoder_attention_heads": 4,
    "decoder_ffn_dim": 40,
    "forced_eos_token_id": None,
}
_T5 = {
    "d_model": 24,
    "num_layers": 3,
    "num_decoder_layers": 2,
    "num_heads": 4,
    "d_kv": 5,
    "d_ff": 40,
    "relative_attention_num_buckets": 12,
    "relative_attention_max_distance": 20,
    "n_positions": CONTEXT,
    "layer_norm_epsilon": 1e-3,
    "decoder_start_token_id": 0,
}
# The recent families keep every switch of a published config, with its lengths cut to below CONTEXT.
_SMALL = {"intermediate_size": 40, "rms_norm_eps": 1e-3}
_GQA = _SMALL | {"num_key_value_heads": 2, "head_dim": 8}
_GEMMA = _GQA | {"num_hidden_layers": 5, "sliding_window": 7, "query_pre_attn_scalar": 13}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 12}
_LATENT = _SMALL | {"num_key_value_heads": 4, "num_hidden_layers": 3, "first_k_dense_replace": 1}
_LATENT |= {"kv_lora_rank": 10, "qk_nope_head_dim": 6, "qk_rope_head_dim": 8, "v_head_dim": 5}
_ROUTED = {"n_routed_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 12}
_GROUPED = _ROUTED | {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5}
# One linear block: with two, the chunked and the recurrent forms in transformers already differ by 4e-4.
_HYBRID = _GQA | {"head_dim": 16, "full_attention_interval": 2, "rope_theta": 500.0}
_HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6}
_HYBRID |= {"linear_key_head_dim": 5, "linear_value_head_dim": 7}
_SPARSE = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
_SPARSE |= {"shared_expert_intermediate_size": 9}
RECENT = {
    "gpt_neox": {"hidden_size": 32, "intermediate_size": 40, "rotary_pct": 0.5, "rotary_emb_base": 500},
    "bloom": {"num_attention_heads": 6, "layer_norm_epsilon": 1e-3},
    "phi": {"hidden_size": 40, "intermediate_size": 44, "partial_rotary_factor": 0.4},
    "phi3": _SMALL
    | {"num_key_value_heads": 2, "sliding_window": 9, "original_max_position_embeddings": 24}
    | {"rope_scaling": {"type": "longrope", "short_factor": [1.1, 1.3, 2.0], "long_factor": [1.5, 3.0, 7.0]}},
    "gemma2": _GEMMA | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0},
    "gemma3_text": _GEMMA
    | {"sliding_window_pattern": 2, "rope_theta": 500.0, "rope_local_base_freq": 30.0}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "olmo2": _SMALL | {"num_key_value_heads": 2, "rope_theta": 500.0},
    "smollm3": _SMALL | {"num_key_value_heads": 2, "num_hidden_layers": 4, "no_rope_layer_interval": 2},
    "modernbert": {"intermediate_size": 40, "num_hidden_layers": 7, "local_attention": 8, "norm_eps": 1e-3}
    | {"global_rope_theta": 500.0, "local_rope_theta": 30.0, "classifier_pooling": "mean"}
    | {"cls_token_id": 1, "sep_token_id": 2},
    "deepseek_v2": _LATENT
    | _GROUPED
    | {"topk_method": "group_limited_greedy", "q_lora_rank": None}
    | {"rope_scaling": _YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}},
    "deepseek_v3": _LATENT
    | _GROUPED
    | {"q_lora_rank": 14, "rope_scaling": _YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}},
    "glm4_moe": _GQA | _ROUTED | {"num_hidden_layers": 3, "attention_bias": True, "rope_theta": 500.0},
    "gpt_oss": _GQA
    | {"num_hidden_layers": 4, "num_local_experts": 5, "num_experts_per_tok": 2, "sliding_window": 7}
    | {
        "swiglu_limit": 1.0,
        "rope_theta": 50.0,
        "rope_scaling": _YARN | {"truncate": False, "beta_fast": 1.5},
    },
    "llama4_text": _GQA
    | {
        "num_hidden_layers": 4,
        "num_local_experts": 4,
        "intermediate_size_mlp": 28,
        "no_rope_layer_interval": 2,
    }
    | {"attention_chunk_size": 10, "floor_scale": 10, "interleave_moe_layer_step": 2}
    | {"rope_scaling": _YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}},
    "qwen3_next": _HYBRID | _SPARSE,
    "qwen3_5_text": _HYBRID,
    "qwen3_5_moe_text": {key: one for key, one in (_HYBRID | _SPARSE).items() if key != "intermediate_size"},
}
_SETTINGS = RECENT | {
    "t5": _T5,
    "bart": _BART,
    "marian": _BART | {"scale_embedding": True, "activation_function": "swish"},
    "mpnet": _BERT | {"pad_token_id": 1, "max_position_embeddings": CONTEXT + 2},
    "gpt2": {"layer_norm_epsilon": 1e-3},
    "bert": _BERT,
    "roberta": _BERT | {"pad_token_id": 3, "max_position_embeddings": CONTEXT + 4},
    "xlm-roberta": _BERT | {"pad_token_id": 1, "max_position_embeddings": CONTEXT + 2},
    "distilbert": {"hidden_dim": 40},
    "llama": _LLAMA | {"head_dim": 10},
    "mistral": _LLAMA | {"sliding_window": 7},
    "qwen2": _LLAMA | _LATE_WINDOW | {"tie_word_embeddings": True},
    "qwen3": _LLAMA | _LATE_WINDOW | {"head_dim": 8},
    "mixtral": _LLAMA | {"num_local_experts": 5, "num_experts_per_tok": 2, "sliding_window": 9},
    "qwen3_moe": _LLAMA | {"num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 12},
    "granitemoe": _LLAMA
    | {"num_local_experts": 5, "num_experts_per_tok": 2, "tie_word_embeddings": True, "logits_scaling": 6.0}
    | {"embedding_multiplier": 3.0, "attention_multiplier": 0.2, "residual_multiplier": 0.4},
    "starcoder2": {"intermediate_size": 40, "num_key_value_heads": 2, "norm_epsilon": 1e-3}
    | {"rope_theta": 500.0, "sliding_window": 7},
}


def usual_head(family):
    return (
        "masked"
        if family in (*ENCODERS, "mpnet", "modernbert")
        else "seq2seq"
        if family in ENCODER_DECODERS
        else "next-token"
    )


def eager(family):
    """transformers' fused attention leaves out Gemma 2's soft cap."""
    return {"attn_implementation": "eager"} if family == "gemma2" else {}


def tiny_config(family, **changes):
    tokens = {"vocab_size": VOCAB, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    common = {} if family in ENCODER_DECODERS else _COMMON
    return transformers.AutoConfig.for_model(
        family, **deepcopy(common | tokens | _SETTINGS[family] | changes)
    )


def tiny(folder, family, head=None, **changes):
    """Save a tiny model in which every parameter is random, and return it."""
    config = tiny_config(family, **changes)
    torch.manual_seed(0)
    model = AUTO[head or usual_head(family)].from_config(config, **eager(family)).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            is_gain = parameter.ndim == 1 and name.endswith("weight")
            if not (family == "marian" and "embed_positions" in name):  # its sinusoids are fixed
                parameter.normal_(1.0 if is_gain else 0.0, 0.3)
        for name, buffer in model.named_buffers():
            if name.endswith(("final_logits_bias", "e_score_correction_bias")):
                buffer.normal_(0.0, 0.3)
    model.save_pretrained(folder)
    return model


def some_ids(count=CONTEXT, seed=0, vocab=VOCAB):
    """From 4 up, since RoBERTa gives its padding id a position of its own."""
    return np.random.default_rng(seed).integers(4, vocab, count).tolist()


@torch.no_grad()
def their_logits(model, ids, **inputs):
    """An encoder-decoder takes `decoder_input_ids=`. An answer head gives tokens × 2."""
    output = model(torch.tensor([ids]), **{name: torch.tensor([value]) for name, value in inputs.items()})
    if "start_logits" in output:
        return torch.stack([output.start_logits[0], output.end_logits[0]], -1).numpy()
    return (output.logits if "logits" in output else output.last_hidden_state)[0].numpy()


def log_probs(logits):
    return torch.tensor(logits).log_softmax(-1).numpy()


def edit_json(path, *dropped, **changes):
    settings = {key: value for key, value in json.loads(path.read_text()).items() if key not in dropped}
    path.write_text(json.dumps(settings | changes))


def edit_tensors(folder, change):
    path = folder / "model.safetensors"
    tensors = change({name: array.copy() for name, array in load_file(path).items()})
    path.unlink()
    save_file(tensors, path, metadata={"format": "pt"})


@lru_cache(maxsize=2)
def pretrained(name, head):
    return AUTO[head].from_pretrained(name, dtype=torch.float32), transformers.AutoTokenizer.from_pretrained(
        name
    )


@lru_cache(maxsize=8)
def real(name, precision="exact"):
    """A real checkpoint on the native engine."""
    return cutaway.load(name, precision)
