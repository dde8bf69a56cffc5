"""Other sizes and relatives of each family, with the keys that their publishers use, against transformers."""

from copy import deepcopy

import pytest
import torch
import transformers
from oracle import AUTO

import cutaway


def size(layers, width, heads, ffn_width, kv_heads=None, **more):
    keys = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size")
    shared = {"num_key_value_heads": kv_heads} if kv_heads else {}
    return dict(zip(keys, (layers, width, heads, ffn_width), strict=True)) | shared | more


def own_code(stem, **more):
    return {"auto_map": {"AutoModelForCausalLM": f"modeling.{stem}ForCausalLM"} | more}


def longrope(pairs, kind="longrope"):
    factors = {"short_factor": [1.05] * pairs, "long_factor": [1 + pair for pair in range(pairs)]}
    return {"max_position_embeddings": 131072, "rope_scaling": {"type": kind} | factors}


def wrapped(model_type, text, **outer):
    return {"model_type": model_type, "text_config": text, "vision_config": {"depth": 1}} | outer


GEMMA2 = {"model_type": "gemma2", "hidden_act": "gelu_pytorch_tanh", "cache_implementation": "hybrid"}
GEMMA3 = {"sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
NEOX = {"model_type": "gpt_neox", "rotary_pct": 0.25, "rotary_emb_base": 10000, "vocab_size": 50304}
PHI3 = {"model_type": "phi3", "attention_bias": False, "embd_pdrop": 0.0} | own_code("Phi3")
OLMO2 = {"model_type": "olmo2", "vocab_size": 100352, "rope_theta": 500000, "rope_scaling": None}
BLOOM = {"model_type": "bloom", "n_inner": None, "offset_alibi": 100, "bias_dropout_fusion": True}
BLOOM |= {"masked_softmax_fusion": True, "attention_softmax_in_fp32": True, "skip_bias_add": True}
MODERNBERT = size(28, 1024, 16, 2624, model_type="modernbert", position_embedding_type="absolute")
MODERNBERT |= {"layer_norm_eps": 1e-5, "reference_compile": False, "gradient_checkpointing": False}
YARN = {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096, "beta_fast": 32}
V2 = {"model_type": "deepseek_v2", "first_k_dense_replace": 1, "num_experts_per_tok": 6, "seq_aux": True}
V2 |= {"rope_scaling": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}, "max_position_embeddings": 163840}
V2 |= {"scoring_func": "softmax", "moe_layer_freq": 1, "aux_loss_alpha": 0.001} | own_code("DeepseekV2")
V3 = {"model_type": "deepseek_v3", "topk_method": "noaux_tc", "ep_size": 1} | own_code("DeepseekV3")
FP8 = {"quantization_config": {"quant_method": "fp8", "scale_fmt": "ue8m0"}, "num_nextn_predict_layers": 1}
LLAMA4 = {"model_type": "llama4_text", "no_rope_layers": [], "for_llm_compressor": False}
STEP = {"rope_type": "llama3", "factor": 16.0, "low_freq_factor": 1.0, "high_freq_factor": 1.0}
MROPE = {"mrope_interleaved": True, "mrope_section": [11, 11, 10], "rope_type": "default", "rope_theta": 1e7}
QWEN3_5 = {"attn_output_gate": True, "mlp_only_layers": [], "mtp_num_hidden_layers": 1}
QWEN3_5 |= {"mamba_ssm_dtype": "float32", "full_attention_interval": 4, "rope_parameters": MROPE}
STRETCHED = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}


def dense_qwen(sizes, value_heads, tied):
    text = QWEN3_5 | size(*sizes, linear_num_value_heads=value_heads, tie_word_embeddings=tied)
    return wrapped("qwen3_5", text | {"model_type": "qwen3_5_text"}, tie_word_embeddings=tied)


def sparse_qwen(layers, width, experts, active):
    text = QWEN3_5 | {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": 32}
    text |= {"num_experts": experts, "num_experts_per_tok": active, "linear_num_value_heads": 64}
    text |= {"moe_intermediate_size": 1024, "shared_expert_intermediate_size": 1024}
    return wrapped("qwen3_5_moe", text | {"model_type": "qwen3_5_moe_text"})


CONFIGS = {
    "Gemma 2 9B": GEMMA2 | size(42, 3584, 16, 14336, 8, sliding_window_size=4096),
    "Gemma 2 27B": GEMMA2 | size(46, 4608, 32, 36864, 16, head_dim=128, query_pre_attn_scalar=144),
    "Gemma 3 270M": size(18, 640, 4, 2048, 1, model_type="gemma3_text", _sliding_window_pattern=6)
    | {"layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 3, "vocab_size": 262144}
    | {"use_bidirectional_attention": False, "attn_logit_softcapping": None, "rope_local_base_freq": 1e4},
    "Gemma 3 4B": wrapped(
        "gemma3", GEMMA3 | {"num_hidden_layers": 34, "hidden_size": 2560, "intermediate_size": 10240}
    ),
    "Gemma 3 12B": wrapped("gemma3", GEMMA3 | size(48, 3840, 16, 15360, 8)),
    **{
        f"Pythia {width} wide": NEOX | size(layers, width, heads, 4 * width)
        for layers, width, heads in [
            *[(6, 128, 4), (6, 256, 8), (12, 768, 12), (24, 1024, 16), (16, 2048, 8)],
            *[(32, 2560, 32), (32, 4096, 32), (36, 5120, 40)],
        ]
    },
    "GPT-NeoX-20B": NEOX | {"hidden_act": "gelu_fast", "vocab_size": 50432, "hidden_dropout_prob": 0},
    "RedPajama 3B": NEOX | size(32, 2560, 32, 10240, rotary_pct=1.0, use_parallel_residual=False),
    "Phi-1.5": {"model_type": "phi", "num_key_value_heads": None, "partial_rotary_factor": 0.5},
    "Phi-3-medium": PHI3 | size(40, 5120, 40, 17920, 10, sliding_window=131072) | longrope(64, "su"),
    "Phi-3.5-mini": PHI3
    | longrope(48)
    | {"sliding_window": 262144, "original_max_position_embeddings": 4096},
    "Phi-4": size(40, 5120, 40, 17920, 10, model_type="phi3", vocab_size=100352, sliding_window=None)
    | dict.fromkeys(("max_position_embeddings", "original_max_position_embeddings"), 16384),
    "Phi-4-mini": PHI3
    | size(32, 3072, 24, 8192, 8, vocab_size=200064, tie_word_embeddings=True, partial_rotary_factor=0.75)
    | {"full_attn_mod": 1, "interpolate_factor": 1, "lm_head_bias": False, "mlp_bias": False}
    | longrope(48)
    | own_code("Phi3", AutoTokenizer="Xenova/gpt-4o"),
    "OLMo 2 1B": OLMO2 | size(16, 2048, 16, 8192, 16),
    "OLMo 2 13B": OLMO2 | size(40, 5120, 40, 13824, 40),
    "OLMo 2 32B": OLMO2 | size(64, 5120, 40, 27648, 8),
    "BLOOM 560M": BLOOM
    | {"architectures": ["BloomModel"], "n_embed": 1024, "n_layer": 24, "num_attention_heads": 16},
    "BLOOMZ 176B": BLOOM | {"n_embed": 14336, "n_layer": 70, "n_head": 112, "seq_length": 2048},
    "ModernBERT-large": MODERNBERT,
    "a ModernBERT embedder": MODERNBERT
    | {"architectures": ["ModernBertModel"], "repad_logits_with_grad": False},
    "a ModernBERT reranker": MODERNBERT
    | {"architectures": ["ModernBertForSequenceClassification"], "classifier_activation": "silu"}
    | {"id2label": {"0": "LABEL_0"}, "sbert_ce_default_activation_function": "torch.nn.Identity"},
    "a ModernBERT tagger": MODERNBERT
    | {"architectures": ["ModernBertForTokenClassification"], "num_labels": 9},
    "DeepSeek-V2-Lite": V2
    | size(27, 2048, 16, 10944, 16, q_lora_rank=None, moe_intermediate_size=1408, n_group=1, topk_group=1),
    "DeepSeek-V2": V2
    | size(60, 5120, 128, 12288, 128, moe_intermediate_size=1536, n_routed_experts=160, n_group=8)
    | {"topk_group": 3, "topk_method": "group_limited_greedy", "routed_scaling_factor": 16.0},
    "DeepSeek-R1 and V3.1": V3
    | FP8
    | {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}, "max_position_embeddings": 163840},
    "Moonlight": V3
    | size(27, 2048, 16, 11264, 16, q_lora_rank=None, moe_intermediate_size=1408, n_group=1, topk_group=1)
    | {"n_routed_experts": 64, "n_shared_experts": 2, "num_experts_per_tok": 6, "first_k_dense_replace": 1}
    | {"vocab_size": 163840, "routed_scaling_factor": 2.446, "num_nextn_predict_layers": 0},
    "GLM-4.5 and 4.6": size(92, 5120, 96, 12288, 8, model_type="glm4_moe", head_dim=128, use_qk_norm=True)
    | {"n_routed_experts": 160, "moe_intermediate_size": 1536, "first_k_dense_replace": 3}
    | {"attention_bias": True, "routed_scaling_factor": 2.5, "num_nextn_predict_layers": 1},
    "gpt-oss-120b": {"model_type": "gpt_oss", "experts_per_token": 4, "initial_context_length": 4096}
    | {"hidden_act": "silu", "quantization_config": {"quant_method": "mxfp4"}},
    "Llama 4 Scout, with no blend of frequencies": wrapped(
        "llama4", LLAMA4 | {"rope_scaling": STEP | {"original_max_position_embeddings": 8192}}
    ),
    "Llama 4 Maverick": wrapped(
        "llama4",
        LLAMA4 | {"num_local_experts": 128, "interleave_moe_layer_step": 2, "use_qk_norm": False},
    ),
    "Qwen3.5 0.8B": dense_qwen((24, 1024, 8, 3584, 2), 16, True),
    "Qwen3.5 2B": dense_qwen((24, 2048, 8, 6144, 2), 16, True),
    "Qwen3.5 4B": dense_qwen((32, 2560, 16, 9216, 4), 32, True),
    "Qwen3.5 9B": dense_qwen((32, 4096, 16, 12288, 4), 32, False),
    "Qwen3.5 122B": sparse_qwen(48, 3072, 256, 8),
    "Qwen3.5 397B": sparse_qwen(60, 4096, 512, 10),
    "Qwen2.5 7B with YaRN": size(28, 3584, 28, 18944, 4, model_type="qwen2", rope_scaling=STRETCHED)
    | {"sliding_window": 131072, "use_sliding_window": False, "max_window_layers": 28},
    "Qwen3-Next with YaRN": {"model_type": "qwen3_next", "rope_scaling": STRETCHED},
}


def their_count(config, head):
    theirs = transformers.AutoConfig.for_model(**deepcopy(config)).get_text_config()
    with torch.device("meta"):
        return AUTO[head].from_config(theirs).num_parameters()


@pytest.mark.filterwarnings("ignore:.* is multimodal")
@pytest.mark.parametrize("name", CONFIGS)
def test_it_is_described_with_no_warning_and_counts_as_in_transformers(name):
    config = {key: value for key, value in CONFIGS[name].items() if key != "auto_map"}
    model = cutaway.describe(CONFIGS[name])
    assert model.parameter_count == their_count(config, model.head)
