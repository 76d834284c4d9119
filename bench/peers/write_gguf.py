"""Write the weights of a Llama or a dense Qwen3.5 as a bf16 GGUF file, for timing only.

llama.cpp's own converter needs a tokenizer, which a made-up checkpoint lacks. This file has none.
Nor are rows put in llama.cpp's order, which differs for a Llama's rotary positions and for a delta
net with more heads of values than of keys. Such a file takes the model's time, but does not give
its text.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy
import torch
from safetensors import safe_open

# llama.cpp's converter joins these matrices of a delta net, so that they are multiplied as one.
JOINED = {
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
}


def describe(out: gguf.GGUFWriter, config: dict[str, Any], hybrid: bool) -> None:
    heads = config["num_attention_heads"]
    head_dim = config.get("head_dim") or config["hidden_size"] // heads
    out.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    out.add_tokenizer_model("none")
    out.add_vocab_size(config["vocab_size"])
    out.add_context_length(config.get("max_position_embeddings", 2048))
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_head_count(heads)
    out.add_head_count_kv(config.get("num_key_value_heads") or heads)
    out.add_key_length(head_dim)
    out.add_value_length(head_dim)
    out.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    if not hybrid:
        out.add_rope_dimension_count(head_dim)
        return
    rope = config["rope_parameters"]
    out.add_rope_dimension_count(int(head_dim * rope["partial_rotary_factor"]))
    out.add_rope_dimension_sections([*rope["mrope_section"], 0])
    out.add_rope_freq_base(rope["rope_theta"])
    out.add_full_attention_interval(config["full_attention_interval"])
    out.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
    out.add_ssm_state_size(config["linear_key_head_dim"])
    out.add_ssm_group_count(config["linear_num_key_heads"])
    out.add_ssm_time_step_rank(config["linear_num_value_heads"])
    out.add_ssm_inner_size(config["linear_num_value_heads"] * config["linear_value_head_dim"])


def hybrid_values(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """Do to a hybrid's small tensors what llama.cpp expects to have been done."""
    if name.endswith(".ssm_a"):
        return -tensor.exp()
    if name.endswith("norm.weight") and ".ssm_norm." not in name:
        return tensor + 1
    return tensor


def sources(model: Path, config: dict[str, Any], hybrid: bool) -> dict[str, list[Any]]:
    """Return, by llama.cpp's name for a tensor, the unread tensors whose rows it has."""
    layers = config["num_hidden_layers"]
    architecture = gguf.MODEL_ARCH.QWEN35 if hybrid else gguf.MODEL_ARCH.LLAMA
    names = gguf.get_tensor_name_map(architecture, layers)
    tensors = {}
    for file in sorted(model.glob("*.safetensors")):
        shard = safe_open(file, "pt")
        for key in shard.keys():  # noqa: SIM118 (it is not a dict)
            known = key.replace("language_model.", "").replace(".dt_bias", ".dt_proj.bias")
            name = names.get_name(known, try_suffixes=(".weight", ".bias"))
            if name == "output.weight" and config.get("tie_word_embeddings"):
                name = "token_embd.weight"
            if name:
                tensors[name] = [shard.get_slice(key)]
    for layer in range(layers):
        for whole, halves in JOINED.items():
            first, second = (f"blk.{layer}.{half}.weight" for half in halves)
            if second in tensors:
                tensors[f"blk.{layer}.{whole}.weight"] = tensors.pop(first) + tensors.pop(second)
    return tensors


def write(model: Path, path: Path) -> None:
    config = json.loads((model / "config.json").read_bytes())
    config = config.get("text_config", config)
    hybrid = config["model_type"] == "qwen3_5_text"
    out = gguf.GGUFWriter(path, "qwen35" if hybrid else "llama")
    describe(out, config, hybrid)
    tensors = sources(model, config, hybrid)

    # The index comes first, so that only one tensor need be in memory.
    for name, parts in tensors.items():
        shape = [sum(part.get_shape()[0] for part in parts), *parts[0].get_shape()[1:]]
        kind, width = ("BF16", 2) if len(shape) == 2 else ("F32", 4)
        if len(shape) == 3:
            del shape[1]  # A convolution has one input for each channel.
        stored = gguf.GGMLQuantizationType[kind]
        out.add_tensor_info(name, shape, numpy.dtype(f"i{width}"), width * math.prod(shape), stored)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_ti_data_to_file()
    for name, parts in tensors.items():
        tensor = torch.cat([part[:] for part in parts])
        if tensor.ndim == 2:
            tensor = tensor.bfloat16().view(torch.int16)
        else:
            tensor = hybrid_values(name, tensor.float()) if hybrid else tensor.float()
        out.write_tensor_data(tensor.numpy())
    out.close()


if __name__ == "__main__":
    write(Path(sys.argv[1]), Path(sys.argv[2]))
