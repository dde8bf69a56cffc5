"""Writes GPT-2 or a Llama as a float32 GGUF file, since llama.cpp's converter is not on PyPI."""

import json
from pathlib import Path

import gguf
import transformers

from engines.reference import pretrained


def _add_gpt2_tokenizer(writer: gguf.GGUFWriter) -> None:
    """The fields that llama.cpp's converter writes for it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    ids, end = range(len(tokenizer)), tokenizer.eos_token_id
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([gguf.TokenType.CONTROL if one == end else gguf.TokenType.NORMAL for one in ids])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(end)
    writer.add_eos_token_id(end)


def write_gguf(model: str, path: Path, with_tokenizer: bool = False) -> None:
    """Only GPT-2 can be written with its tokenizer."""
    network = pretrained(model)
    config, is_gpt2 = network.config, model == "gpt2"
    architecture = gguf.MODEL_ARCH.GPT2 if is_gpt2 else gguf.MODEL_ARCH.LLAMA
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_vocab_size(config.vocab_size)
    if with_tokenizer:
        _add_gpt2_tokenizer(writer)
    else:
        writer.add_tokenizer_model("none")  # the engine is given token ids
    if is_gpt2:
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, parameter in network.named_parameters():
        tensor = parameter.detach()
        if is_gpt2 and ".c_" in name and tensor.ndim == 2:
            tensor = tensor.T
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates adjacent columns
            tensor = (
                tensor.reshape(-1, 2, config.head_dim // 2, tensor.shape[1]).transpose(1, 2).flatten(0, 2)
            )
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight", ".bias")), tensor.contiguous().numpy()
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
