# Nemotron 3.

def modelopt_fp8(name, rows, columns):
    return join([
        tensor(name + ".weight", "F8_E4M3", rows, columns),
        tensor(name + ".weight_scale", "F32"),
        tensor(name + ".input_scale", "F32"),
    ])

def mamba(c, form, small_type):
    hidden, heads = c["hidden_size"], c["mamba_num_heads"]
    inner = heads * c["mamba_head_dim"]
    mixed = inner + 2 * c["n_groups"] * c["ssm_state_size"]
    return join([
        form("in_proj", inner + mixed + heads, hidden),
        biased("conv1d", mixed, 1, c["conv_kernel"]),
        tensor("A_log", small_type, heads),
        tensor("D", small_type, heads),
        tensor("dt_bias", "BF16", heads),
        bf16("norm", inner),
        form("out_proj", hidden, inner),
    ])

def mixture(c, form):
    hidden, count = c["hidden_size"], c["n_routed_experts"]
    latent = c.get("moe_latent_size")

    def ungated(prefix, width, inner):
        return under(prefix, form("up_proj", inner, width) | form("down_proj", width, inner))

    return join([
        bf16("gate", count, hidden),
        tensor("gate.e_score_correction_bias", "F32", count),
        ungated("experts.%s." % each(count), latent or hidden, c["moe_intermediate_size"]),
        ungated("shared_experts.", hidden, c["moe_shared_expert_intermediate_size"]),
        bf16("fc1_latent_proj", latent, hidden) | bf16("fc2_latent_proj", hidden, latent) if latent else {},
    ])

def tensors_of(c, form, small_type):
    hidden, pattern = c["hidden_size"], c["hybrid_override_pattern"]

    def layer(kind, form):
        if kind == "*":
            mixer = attention(bf16, hidden, 128 * c["num_attention_heads"], 128 * c["num_key_value_heads"], prefix = "")
            if form != bf16:
                mixer |= tensor("k_proj.k_scale", "F32") | tensor("v_proj.v_scale", "F32")
        elif kind == "M":
            mixer = mamba(c, form, small_type)
        else:
            mixer = mixture(c, form)
        return bf16("norm", hidden) | under("mixer.", mixer)

    tensors = join([
        bf16("backbone.embeddings", c["vocab_size"], hidden),
        layers("backbone.layers.", len(pattern), lambda i: layer(pattern[i], form)),
        bf16("backbone.norm_f", hidden),
        bf16("lm_head", c["vocab_size"], hidden),
    ])
    if "mtp_hybrid_override_pattern" in c:
        first = layer("*", bf16) | norms(hidden, "enorm", "hnorm") | bf16("eh_proj", hidden, 2 * hidden)
        second = layer("E", bf16) | bf16("final_layernorm", hidden)
        tensors |= under("mtp.layers.0.", first) | under("mtp.layers.1.", second)
    return tensors

NANO = {
    "architectures": ["NemotronHForCausalLM"], "model_type": "nemotron_h", "torch_dtype": "bfloat16",
    "auto_map": {"AutoModelForCausalLM": "modeling_nemotron_h.NemotronHForCausalLM"}, "vocab_size": 131072,
    "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "tie_word_embeddings": False, "num_logits_to_keep": 1,
    "hidden_size": 2688, "intermediate_size": 1856, "num_hidden_layers": 52,
    "hybrid_override_pattern": 5 * "MEMEM*E" + "MEMEMEM*EMEMEMEME",
    "layer_norm_epsilon": 1e-5, "norm_eps": 1e-5, "rescale_prenorm_residual": True, "residual_in_fp32": False,
    "num_attention_heads": 32, "num_key_value_heads": 2, "head_dim": 128, "attention_bias": False,
    "sliding_window": None, "max_position_embeddings": 262144, "partial_rotary_factor": 1.0, "rope_theta": 10000,
    "mamba_num_heads": 64, "mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128, "conv_kernel": 4, "expand": 2,
    "chunk_size": 128, "mamba_hidden_act": "silu", "mamba_proj_bias": False, "mamba_ssm_cache_dtype": "float32",
    "time_step_floor": 0.0001, "time_step_min": 0.001, "time_step_max": 0.1, "use_bias": False, "use_conv_bias": True,
    "use_mamba_kernels": True, "mlp_bias": False, "mlp_hidden_act": "relu2", "n_routed_experts": experts(128),
    "n_shared_experts": 1, "num_experts_per_tok": 6, "moe_intermediate_size": 1856, "n_group": 1, "topk_group": 1,
    "moe_shared_expert_intermediate_size": 3712, "norm_topk_prob": True, "routed_scaling_factor": 2.5,
}
checkpoint(
    "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "bf16", NANO, tensors_of(NANO, bf16, "F32"),
    count = 6243, values = 31577940288,
)

SUPER = NANO | {
    "hidden_size": 4096, "intermediate_size": 2688, "num_hidden_layers": 88, "mamba_num_heads": 128,
    "hybrid_override_pattern": 3 * "MEMEMEM*E" + 4 * "MEMEMEMEM*E" + "MEMEMEM*EMEMEMEME",
    "n_routed_experts": experts(512), "num_experts_per_tok": 22, "moe_intermediate_size": 2688,
    "moe_latent_size": 1024, "moe_shared_expert_intermediate_size": 5376, "moe_shared_expert_overlap": False,
    "routed_scaling_factor": 5.0, "num_nextn_predict_layers": 1, "mtp_hybrid_override_pattern": "*E",
    "time_step_limit": [0.0, float("inf")],
}
checkpoint(
    "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-BF16", "bf16", SUPER, tensors_of(SUPER, bf16, "BF16"),
    count = 42683, values = 123611033088,
)

# Its config.json does not say that it is quantised: hf_quant_config.json does.
checkpoint(
    "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-FP8", "FP8 by tensor", SUPER, tensors_of(SUPER, modelopt_fp8, "BF16"),
)
