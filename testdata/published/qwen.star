# Qwen3.5 to 3.8, and Qwen3-Next.

def gated_attention(c, form):
    hidden, width = c["hidden_size"], c["head_dim"]
    queries = c["num_attention_heads"] * width
    return join([
        attention(form, hidden, queries, c["num_key_value_heads"] * width),
        form("self_attn.q_proj", 2 * queries, hidden),
        norms(width, "self_attn.q_norm", "self_attn.k_norm"),
    ])

def delta_net(c, form, small_type):
    hidden, heads = c["hidden_size"], c["linear_num_value_heads"]
    values = heads * c["linear_value_head_dim"]
    mixed = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + values
    if c["model_type"] == "qwen3_next":
        inputs = form("in_proj_qkvz", mixed + values, hidden) | bf16("in_proj_ba", 2 * heads, hidden)
    else:
        inputs = form("in_proj_qkv", mixed, hidden) | form("in_proj_z", values, hidden)
        inputs |= bf16("in_proj_a", heads, hidden) | bf16("in_proj_b", heads, hidden)
    return under("linear_attn.", join([
        inputs,
        bf16("conv1d", mixed, 1, c["linear_conv_kernel_dim"]),
        tensor("A_log", small_type, heads),
        tensor("dt_bias", "BF16", heads),
        tensor("norm.weight", small_type, c["linear_value_head_dim"]),
        form("out_proj", hidden, values),
    ]))

def feed_forward(c, form, routed):
    hidden = c["hidden_size"]
    if "num_experts" not in c:
        return mlp("mlp.", form, hidden, c["intermediate_size"])
    count, inner = c["num_experts"], c["moe_intermediate_size"]
    if routed == "fused":
        tensors = fused_experts("mlp.experts.", count, hidden, inner)
    else:
        tensors = mlp("mlp.experts.%s." % each(count), routed, hidden, inner)
    tensors |= bf16("mlp.gate", count, hidden) | bf16("mlp.shared_expert_gate", 1, hidden)
    return tensors | mlp("mlp.shared_expert.", form, hidden, c["shared_expert_intermediate_size"])

def text(c, prefix, form = bf16, routed = "fused", small_type = "BF16"):
    hidden = c["hidden_size"]

    def layer(i):
        mixer = gated_attention(c, form) if i % 4 == 3 else delta_net(c, form, small_type)
        return layer_norms(hidden) | mixer | feed_forward(c, form, routed)

    return join([
        decoder(c, layer, prefix),
        under("mtp.layers.0.", layer(3)),
        under("mtp.", norms(hidden, "norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")),
        bf16("mtp.fc", hidden, 2 * hidden),
    ])

def visual(v):
    width, inner = v["hidden_size"], v["intermediate_size"]
    block = join([
        biased("norm1", width), biased("attn.qkv", 3 * width, width), biased("attn.proj", width, width),
        biased("norm2", width), biased("mlp.linear_fc1", inner, width), biased("mlp.linear_fc2", width, inner),
    ])
    return under("model.visual.", join([
        biased("patch_embed.proj", width, 3, 2, 16, 16),
        bf16("pos_embed", 2304, width),
        under("blocks.%s." % each(v["depth"]), block),
        biased("merger.norm", width),
        biased("merger.linear_fc1", 4 * width, 4 * width),
        biased("merger.linear_fc2", v["out_hidden_size"], 4 * width),
    ]))

def text_config(model_type, layers, **sizes):
    return {
        "model_type": model_type + "_text", "dtype": "bfloat16", "vocab_size": 248320, "eos_token_id": 248044,
        "num_hidden_layers": layers, "full_attention_interval": 4, "max_position_embeddings": 262144,
        "layer_types": (3 * ["linear_attention"] + ["full_attention"]) * (layers // 4),
        "attention_bias": False, "attention_dropout": 0.0, "attn_output_gate": True, "head_dim": 256,
        "hidden_act": "silu", "rms_norm_eps": 1e-6, "mamba_ssm_dtype": "float32", "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
        "mtp_num_hidden_layers": 1, "mtp_use_dedicated_embeddings": False,
        "rope_parameters": {
            "rope_type": "default", "rope_theta": 10000000, "partial_rotary_factor": 0.25,
            "mrope_interleaved": True, "mrope_section": [11, 11, 10],
        },
    } | sizes

LARGE_VISION = {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16}

def with_vision(name, c, fp8 = False, vision = LARGE_VISION, small_type = "BF16", **totals):
    model_type = c["model_type"].removesuffix("_text")
    vision = vision | {"model_type": model_type, "out_hidden_size": c["hidden_size"]}
    config = {
        "architectures": ["Qwen3_5%sForConditionalGeneration" % ("Moe" if "num_experts" in c else "")],
        "model_type": model_type, "text_config": c, "vision_config": vision, "image_token_id": 248056,
        "tie_word_embeddings": c.get("tie_word_embeddings", False),
    }
    form = block_fp8("BF16") if fp8 else bf16
    tensors = text(c, "model.language_model.", form, form if fp8 else "fused", small_type) | visual(vision)
    if fp8:
        config["quantization_config"] = BLOCK_FP8 | {"modules_to_not_convert": unconverted(tensors)}
    checkpoint(name, "block FP8" if fp8 else "bf16", config, tensors, **totals)

def unconverted(tensors):
    return [n.removesuffix(".weight") for n, t in tensors.items() if n.endswith(".weight") and t[0] == "BF16"]

SMALL = text_config(
    "qwen3_5", 24, hidden_size = 1024, intermediate_size = 3584, num_attention_heads = 8, num_key_value_heads = 2,
    linear_num_value_heads = 16, mlp_only_layers = [], tie_word_embeddings = True,
)
SMALL_VISION = {"depth": 12, "hidden_size": 768, "intermediate_size": 3072, "num_heads": 12}
with_vision("Qwen/Qwen3.5-0.8B", SMALL, vision = SMALL_VISION, small_type = "F32", count = 488, bytes = 1746882752)

DENSE = text_config(
    "qwen3_5", 64, hidden_size = 5120, intermediate_size = 17408, num_attention_heads = 24, num_key_value_heads = 4,
    linear_num_value_heads = 48, output_gate_type = "swish", partial_rotary_factor = 0.25, bos_token_id = 248044,
    pad_token_id = None, tie_word_embeddings = False,
)
with_vision("Qwen/Qwen3.8-27B", DENSE, count = 1199, bytes = 55562855904)
with_vision("Qwen/Qwen3.8-27B-FP8", DENSE, fp8 = True, count = 1606, bytes = 30866663264)

MIXTURE = text_config(
    "qwen3_5_moe", 40, hidden_size = 2048, num_attention_heads = 16, num_key_value_heads = 2,
    linear_num_value_heads = 32, num_experts = experts(256), num_experts_per_tok = 8, moe_intermediate_size = 512,
    shared_expert_intermediate_size = 512, router_aux_loss_coef = 0.001, output_router_logits = False,
    partial_rotary_factor = 0.25, bos_token_id = 248044, pad_token_id = None, tie_word_embeddings = False,
)
with_vision("Qwen/Qwen3.6-35B-A3B", MIXTURE, count = 1045, bytes = 71903645408)
with_vision("Qwen/Qwen3.6-35B-A3B-FP8", MIXTURE, fp8 = True, count = 64196, bytes = 37454789472)

LARGE = text_config(
    "qwen3_5_moe", 60, hidden_size = 4096, num_attention_heads = 32, num_key_value_heads = 2,
    linear_num_value_heads = 64, num_experts = experts(512), num_experts_per_tok = 10, moe_intermediate_size = 1024,
    shared_expert_intermediate_size = 1024, router_aux_loss_coef = 0.001, mlp_only_layers = [],
)
with_vision("Qwen/Qwen3.5-397B-A17B-FP8", LARGE, fp8 = True, small_type = "F32", bytes = 406125181280)

LARGEST = text_config(
    "qwen3_5_moe", 92, hidden_size = 8192, num_attention_heads = 64, num_key_value_heads = 4,
    linear_num_value_heads = 128, num_experts = experts(512), num_experts_per_tok = 10, moe_intermediate_size = 2048,
    shared_expert_intermediate_size = 2048, tie_word_embeddings = False, architectures = ["Qwen3_5MoeForCausalLM"],
)
checkpoint("Qwen/Qwen3.8-2.4T-A95B", "bf16", LARGEST, text(LARGEST, "model."), count = 1609, bytes = 4892365451008)
LARGEST_FP8 = text(LARGEST, "model.", routed = block_fp8("BF16"))
checkpoint(
    "Qwen/Qwen3.8-2.4T-A95B-FP8", "block FP8 experts",
    LARGEST | {"quantization_config": BLOCK_FP8 | {"modules_to_not_convert": unconverted(LARGEST_FP8)}}, LARGEST_FP8,
    count = 287119, bytes = 2496066252544,
)

NEXT = {
    "architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next", "torch_dtype": "bfloat16",
    "vocab_size": 151936, "bos_token_id": 151643, "eos_token_id": 151645, "tie_word_embeddings": False,
    "hidden_size": 2048, "intermediate_size": 5120, "num_hidden_layers": 48, "full_attention_interval": 4,
    "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "use_sliding_window": False,
    "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
    "linear_num_key_heads": 16, "linear_num_value_heads": 32, "hidden_act": "silu", "rms_norm_eps": 1e-6,
    "num_experts": experts(512), "num_experts_per_tok": 10, "moe_intermediate_size": 512, "norm_topk_prob": True,
    "shared_expert_intermediate_size": 512, "decoder_sparse_step": 1, "mlp_only_layers": [],
    "max_position_embeddings": 262144, "partial_rotary_factor": 0.25, "rope_scaling": None, "rope_theta": 10000000,
}
checkpoint(
    "Qwen/Qwen3-Next-80B-A3B-Thinking", "bf16", NEXT, text(NEXT, "model.", routed = bf16),
    count = 75944, values = 81324862720,
)
