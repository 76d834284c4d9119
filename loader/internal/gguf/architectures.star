"""What llama.cpp's converter does to each family, and how to undo it.

A function here describes one architecture, for the fields of the Go type architecture. It reads the file with the
built-ins in config.go, whose keys leave out the architecture's prefix.
"""

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"

OUTER = {
    "token_embd.weight": "model.embed_tokens.weight",
    "output_norm.weight": "model.norm.weight",
    "output.weight": "lm_head.weight",
}
LLAMA = {
    "attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm",
    "attn_q": "self_attn.q_proj", "attn_k": "self_attn.k_proj", "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_gate": "mlp.gate_proj", "ffn_up": "mlp.up_proj", "ffn_down": "mlp.down_proj",
}
QWEN3 = LLAMA | {"attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm"}
GEMMA = QWEN3 | {
    "post_attention_norm": "post_attention_layernorm", "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}

def experts(name, parts = ("gate_proj", "up_proj", "down_proj")):
    """The names of experts one by one or, if the file joins their gates and up projections, in two stacks."""
    if rows("blk.0.ffn_gate_up_exps.weight"):
        return {"ffn_gate_up_exps.weight": name + "gate_up_proj", "ffn_down_exps.weight": name + "down_proj"}
    return {"ffn_%s_exps" % ours: name + "*." + theirs for ours, theirs in zip(("gate", "up", "down"), parts)}

def model(model_type, architecture, inner, config, outer = OUTER, layer = "model.layers.", **more):
    config = {"model_type": model_type, "architectures": [architecture]} | config
    return {"config": config, "outer": outer, "layer": layer, "inner": inner} | more

def head_size():
    return integer("attention.key_length", size("embedding_length") // size("attention.head_count"))

def layers():
    """The number of layers, without those that only predict further tokens."""
    return block_count() - max(integer("nextn_predict_layers", 0), 0)

def decoder(truncate = True, **given):
    """What all the families but GPT-2 share. given has the settings that a family reads in another way."""
    heads = size("attention.head_count")
    usual = {
        "intermediate_size": lambda: size("feed_forward_length"),
        "num_key_value_heads": lambda: integer("attention.head_count_kv", heads),
    }
    config = {key: given[key] if key in given else read() for key, read in usual.items()} | {
        "hidden_size": size("embedding_length"),
        "num_hidden_layers": layers(),
        "max_position_embeddings": size("context_length"),
        "num_attention_heads": heads,
        "head_dim": head_size(),
        "rms_norm_eps": number("attention.layer_norm_rms_epsilon"),
        "attention_bias": rows("blk.0.attn_q.bias") > 0,
        "rope_parameters": rope(head_size(), truncate),
    }
    if integer("attention.value_length", head_size()) != head_size():
        refuse("a value_length other than the key_length")
    if number("attention.scale", 0):
        refuse("attention.scale")
    return config

def optional(**settings):
    """The settings that are not 0."""
    return {key: value for key, value in settings.items() if value}

def every(period, usual):
    """The kind of each layer, if every so many have full attention."""
    return [FULL if period > 0 and (i + 1) % period == 0 else usual for i in range(layers())]

def mixture_sizes():
    return {
        "num_experts": size("expert_count"),
        "num_experts_per_tok": size("expert_used_count"),
        "moe_intermediate_size": size("expert_feed_forward_length"),
    }

def llama():
    names = LLAMA | {"ffn_gate_inp": "block_sparse_moe.gate"} | experts("block_sparse_moe.experts.", ("w1", "w3", "w2"))
    config = decoder() | {"rope_interleaved": True, "mlp_bias": rows("blk.0.ffn_up.bias") > 0}
    if integer("expert_count", 0) <= 0:
        return model("llama", "LlamaForCausalLM", names, config)
    sizes = {"num_local_experts": size("expert_count"), "num_experts_per_tok": size("expert_used_count")}
    return model("mixtral", "MixtralForCausalLM", names, config | sizes)

def qwen2():
    return model("qwen2", "Qwen2ForCausalLM", LLAMA, decoder(), byte_level_only = True)

def qwen3():
    return model("qwen3", "Qwen3ForCausalLM", QWEN3, decoder())

def qwen3moe():
    config = decoder() | mixture_sizes() | {"norm_topk_prob": flag("expert_weights_norm", True)}
    names = QWEN3 | {"ffn_gate_inp": "mlp.gate"} | experts("mlp.experts.")
    return model("qwen3_moe", "Qwen3MoeForCausalLM", names, config)

def delta_net(**given):
    """The names and the config of Qwen3.5."""
    heads, values = size("ssm.time_step_rank"), size("ssm.inner_size")
    keys, key_heads = size("ssm.state_size"), size("ssm.group_count")
    parts = {
        "attn_qkv": "in_proj_qkv", "attn_gate": "in_proj_z", "ssm_beta": "in_proj_b", "ssm_alpha": "in_proj_a",
        "ssm_a": "A", "ssm_dt.bias": "dt_bias", "ssm_conv1d": "conv1d", "ssm_norm": "norm", "ssm_out": "out_proj",
    }
    names = {ours: "linear_attn." + theirs for ours, theirs in parts.items()}
    joined = {
        "attn_qkv_gate": [("attn_qkv", 2 * keys * key_heads + values), ("attn_gate", values)],
        "ssm_beta_alpha": [("ssm_beta", heads), ("ssm_alpha", heads)],
    }
    kinds = every(integer("full_attention_interval", 4), LINEAR)
    listed = per_layer("attention.recurrent_layers")
    config = decoder(**given) | {
        "layer_types": [LINEAR if recurrent else FULL for recurrent in listed][:layers()] if listed else kinds,
        "linear_conv_kernel_dim": size("ssm.conv_kernel"),
        "linear_key_head_dim": keys,
        "linear_num_key_heads": key_heads,
        "linear_num_value_heads": heads,
        "linear_value_head_dim": values // heads,
        "norm_offset": 0,
        "tiled_value_heads": True,
    }
    config["partial_rotary_factor"] = config["rope_parameters"].get("partial_rotary_factor", 1)
    more = {"joined": {name: [{"name": part, "rows": n} for part, n in cut] for name, cut in joined.items()}}
    return QWEN3 | names | {"post_attention_norm": "post_attention_layernorm"}, config, more

def qwen35():
    names, config, more = delta_net()
    return model("qwen3_5_text", "Qwen3_5ForCausalLM", names, config, **more)

def qwen35moe():
    shared = size("expert_shared_feed_forward_length")
    names, config, more = delta_net(intermediate_size = shared)
    config.pop("intermediate_size")
    config |= mixture_sizes() | {"shared_expert_intermediate_size": shared}
    names |= experts("mlp.experts.") | {"ffn_gate_inp": "mlp.gate", "ffn_gate_inp_shexp": "mlp.shared_expert_gate"}
    names |= {"ffn_%s_shexp" % part: "mlp.shared_expert.%s_proj" % part for part in ("gate", "up", "down")}
    return model("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", names, config, **more)

def gemma(**given):
    config = decoder(**given)
    sliding = {"rope_type": "default", "rope_theta": number("rope.freq_base_swa", 10000)}
    return config | optional(final_logit_softcapping = number("final_logit_softcapping", 0)) | {
        "hidden_activation": "gelu_pytorch_tanh",
        "rope_parameters": {FULL: config["rope_parameters"], SLIDING: sliding},
    }

def gemma3():
    window = max(integer("attention.sliding_window", 0), 0)

    # The file does not record the scale. Only the 27B model has another, and llama.cpp too knows it by its depth.
    scale = size("embedding_length") // size("attention.head_count") if layers() == 62 else head_size()
    config = gemma() | optional(sliding_window = window) | {
        "norm_offset": 0,
        "layer_types": every(integer("attention.sliding_window_pattern", 6), SLIDING if window else FULL),
        "query_pre_attn_scalar": scale,
    }
    return model("gemma3_text", "Gemma3ForCausalLM", GEMMA, config)

def gemma4():
    windowed = per_layer("attention.sliding_window_pattern", True)
    widths, kv_heads = per_layer("feed_forward_length", True), per_layer("attention.head_count_kv", True)
    full = [i for i, has_window in enumerate(windowed) if not has_window]
    narrow = size("attention.key_length_swa")
    for key in ("attention.value_length_swa", "rope.dimension_count_swa"):
        if integer(key, narrow) != narrow:
            refuse("a %s other than the key_length_swa" % key)
    own = {
        str(i): {"num_key_value_heads": kv_heads[i], "head_dim": narrow if has_window else head_size()}
        for i, has_window in enumerate(windowed)
    }
    config = gemma(intermediate_size = widths[0], num_key_value_heads = kv_heads[0]) | {
        "layer_types": [SLIDING if has_window else FULL for has_window in windowed],
        "sliding_window": size("attention.sliding_window"),
        "head_dim": narrow,
        "per_layer_config": own,
        "attention_k_eq_v": len(full) > 0 and not rows("blk.%d.attn_v.weight" % full[0]),
        "num_kv_shared_layers": integer("attention.shared_kv_layers", 0),
        "use_double_wide_mlp": widths[-1] != widths[0],
        "hidden_size_per_layer_input": integer("embedding_length_per_layer_input", 0),
        "enable_moe_block": rows("blk.0.ffn_gate_inp.weight") > 0,
    } | optional(vocab_size_per_layer_input = rows("per_layer_token_embd.weight"))
    if config["enable_moe_block"]:
        config |= mixture_sizes()
        config["top_k_experts"] = config.pop("num_experts_per_tok")
    outer = OUTER | {
        "per_layer_token_embd.weight": "model.embed_tokens_per_layer.weight",
        "per_layer_model_proj.weight": "model.per_layer_model_projection.weight",
        "per_layer_proj_norm.weight": "model.per_layer_projection_norm.weight",
    }
    names = GEMMA | experts("experts.") | {
        "layer_output_scale.weight": "layer_scalar",
        "inp_gate": "per_layer_input_gate", "proj": "per_layer_projection", "post_norm": "post_per_layer_input_norm",
        "ffn_gate_inp": "router.proj", "ffn_gate_inp.scale": "router.scale",
        "ffn_down_exps.scale": "router.per_expert_scale", "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
        "post_ffw_norm_1": "post_feedforward_layernorm_1", "post_ffw_norm_2": "post_feedforward_layernorm_2",
    }
    return model("gemma4_text", "Gemma4ForCausalLM", names, config, outer, ends = ["<turn|>", "<|tool_response>"])

def gpt_oss():
    names = LLAMA | {
        "post_attention_norm": "post_attention_layernorm", "attn_sinks.weight": "self_attn.sinks",
        "ffn_gate_inp": "mlp.router",
    }
    for part in ("gate", "up", "down"):
        names["ffn_%s_exps.weight" % part] = "mlp.experts.%s_proj.weight" % part
        names["ffn_%s_exps.bias" % part] = "mlp.experts.%s_proj.bias" % part

    # Older files do not say that YaRN's band is left unrounded.
    config = decoder(truncate = False, intermediate_size = size("expert_feed_forward_length")) | {
        "num_local_experts": size("expert_count"),
        "num_experts_per_tok": size("expert_used_count"),
        "sliding_window": size("attention.sliding_window"),
        "layer_types": every(integer("attention.sliding_window_pattern", 2), SLIDING),
    }
    ends = ["<|return|>", "<|call|>"]
    return model("gpt_oss", "GptOssForCausalLM", names, config, ends = ends, goes_on = "<|end|>")

def phi3():
    names = {
        "attn_norm": "input_layernorm", "attn_qkv": "self_attn.qkv_proj", "attn_output": "self_attn.o_proj",
        "ffn_norm": "post_attention_layernorm", "ffn_up": "mlp.gate_up_proj", "ffn_down": "mlp.down_proj",
    }
    config = decoder() | optional(sliding_window = max(integer("attention.sliding_window", 0), 0))
    return model("phi3", "Phi3ForCausalLM", names, config, legacy_pieces = True)

def gpt2():
    outer = {
        "token_embd.weight": "transformer.wte.weight", "position_embd.weight": "transformer.wpe.weight",
        "output_norm.weight": "transformer.ln_f.weight", "output_norm.bias": "transformer.ln_f.bias",
        "output.weight": "lm_head.weight",
    }
    names = {
        "attn_norm": "ln_1", "attn_qkv": "attn.c_attn", "attn_output": "attn.c_proj",
        "ffn_norm": "ln_2", "ffn_up": "mlp.c_fc", "ffn_down": "mlp.c_proj",
    }
    config = {
        "n_embd": size("embedding_length"),
        "n_head": size("attention.head_count"),
        "n_layer": size("block_count"),
        "n_positions": size("context_length"),
        # The converter writes four times the width, whatever the model has.
        "n_inner": rows("blk.0.ffn_up.weight") or size("feed_forward_length"),
        "layer_norm_epsilon": number("attention.layer_norm_epsilon"),
        "activation_function": "gelu_new",
        "conv1d": False,
    }
    return model("gpt2", "GPT2LMHeadModel", names, config, outer, "transformer.h.")

ARCHITECTURES = {
    "llama": llama, "qwen2": qwen2, "qwen3": qwen3, "qwen3moe": qwen3moe, "qwen35": qwen35, "qwen35moe": qwen35moe,
    "gemma3": gemma3, "gemma4": gemma4, "gpt-oss": gpt_oss, "phi3": phi3, "gpt2": gpt2,
}

def describe(name):
    """The architecture as JSON."""
    if name not in ARCHITECTURES:
        return unknown(", ".join(ARCHITECTURES))
    described = ARCHITECTURES[name]()
    return json.encode(described | optional(spare_from = layers() if integer("nextn_predict_layers", 0) else 0))
