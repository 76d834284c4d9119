# Gemma 4.

def text(c, form):
    hidden, count, table = c["hidden_size"], c["num_hidden_layers"], c["hidden_size_per_layer_input"]

    def layer(i):
        full = c["layer_types"][i] == "full_attention"
        width = c["global_head_dim" if full else "head_dim"]
        keys_are_values = full and c["attention_k_eq_v"]
        keys = width * c["num_global_key_value_heads" if keys_are_values else "num_key_value_heads"]
        wide = c["use_double_wide_mlp"] and i >= count - c["num_kv_shared_layers"]

        # Layers that read an earlier layer's cache still have matrices for keys and values.
        tensors = join([
            attention(form, hidden, width * c["num_attention_heads"], keys),
            norms(width, "self_attn.q_norm", "self_attn.k_norm"),
            mlp("mlp.", form, hidden, c["intermediate_size"] * (2 if wide else 1)),
            layer_norms(hidden),
            norms(hidden, "pre_feedforward_layernorm", "post_feedforward_layernorm"),
            tensor("layer_scalar", "BF16", 1),
        ])
        if keys_are_values:
            tensors = {name: t for name, t in tensors.items() if ".v_proj." not in name}
        if table:
            tensors |= form("per_layer_input_gate", table, hidden) | form("per_layer_projection", hidden, table)
            tensors |= bf16("post_per_layer_input_norm", hidden)
        if c["enable_moe_block"]:
            tensors |= join([
                fused_experts("experts.", c["num_experts"], hidden, c["moe_intermediate_size"]),
                bf16("router.proj", c["num_experts"], hidden),
                tensor("router.scale", "BF16", hidden),
                tensor("router.per_expert_scale", "BF16", c["num_experts"]),
                norms(hidden, "post_feedforward_layernorm_1", "post_feedforward_layernorm_2"),
                bf16("pre_feedforward_layernorm_2", hidden),
            ])
        return tensors

    tensors = decoder(c, layer, "model.language_model.")
    if table:
        tensors |= under("model.language_model.", join([
            bf16("embed_tokens_per_layer", c["vocab_size_per_layer_input"], count * table),
            bf16("per_layer_model_projection", count * table, hidden),
            bf16("per_layer_projection_norm", table),
        ]))
    return tensors

def wrapped(name, rows, columns):
    return bf16(name + ".linear", rows, columns)

def clipped(name, rows, columns):
    bounds = [tensor(name + "." + bound, "BF16") for bound in ("input_min", "input_max", "output_min", "output_max")]
    return wrapped(name, rows, columns) | join(bounds)

def vision_tower(v, hidden):
    width = v["hidden_size"]
    form = clipped if v["use_clipped_linears"] else wrapped
    layer = join([
        attention(form, width, width, width),
        norms(v["head_dim"], "self_attn.q_norm", "self_attn.k_norm"),
        mlp("mlp.", form, width, v["intermediate_size"]),
        layer_norms(width),
        norms(width, "pre_feedforward_layernorm", "post_feedforward_layernorm"),
    ])
    return bf16("model.embed_vision.embedding_projection", hidden, width) | under("model.vision_tower.", join([
        bf16("patch_embedder.input_proj", width, 768),
        tensor("patch_embedder.position_embedding_table", "BF16", 2, 10240, width),
        under("encoder.layers.%s." % each(v["num_hidden_layers"]), layer),
        tensor("std_bias", "BF16", width) | tensor("std_scale", "BF16", width) if v["standardize"] else {},
    ]))

def audio_tower(hidden):
    feed_forward = join([
        clipped("ffw_layer_1", 4096, 1024), clipped("ffw_layer_2", 1024, 4096),
        norms(1024, "pre_layer_norm", "post_layer_norm"),
    ])
    layer = join([
        under("feed_forward1.", feed_forward),
        under("feed_forward2.", feed_forward),
        join([clipped("self_attn." + name, 1024, 1024) for name in ("q_proj", "k_proj", "v_proj", "post")]),
        bf16("self_attn.relative_k_proj", 1024, 1024),
        tensor("self_attn.per_dim_scale", "BF16", 128),
        clipped("lconv1d.linear_start", 2048, 1024),
        bf16("lconv1d.depthwise_conv1d", 1024, 1, 5),
        clipped("lconv1d.linear_end", 1024, 1024),
        norms(1024, "lconv1d.pre_layer_norm", "lconv1d.conv_norm", "norm_pre_attn", "norm_post_attn", "norm_out"),
    ])
    subsampling = join([
        bf16("layer0.conv", 128, 1, 3, 3), bf16("layer0.norm", 128), bf16("layer1.conv", 32, 128, 3, 3),
        bf16("layer1.norm", 32), bf16("input_proj_linear", 1024, 1024),
    ])
    return bf16("model.embed_audio.embedding_projection", hidden, 1536) | under("model.audio_tower.", join([
        under("subsample_conv_projection.", subsampling),
        under("layers.%s." % each(12), layer),
        biased("output_proj", 1536, 1024),
    ]))

def text_config(layers, period, **sizes):
    return {
        "model_type": "gemma4_text", "dtype": "bfloat16", "vocab_size": 262144, "tie_word_embeddings": True,
        "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0, "num_hidden_layers": layers,
        "layer_types": ((period - 1) * ["sliding_attention"] + ["full_attention"]) * (layers // period),
        "attention_bias": False, "attention_k_eq_v": True, "head_dim": 256, "global_head_dim": 512,
        "sliding_window": 1024, "num_kv_shared_layers": 0, "use_bidirectional_attention": "vision",
        "hidden_activation": "gelu_pytorch_tanh", "final_logit_softcapping": 30.0, "rms_norm_eps": 1e-6,
        "hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 262144, "use_double_wide_mlp": False,
        "enable_moe_block": False, "num_experts": None, "top_k_experts": None, "max_position_embeddings": 262144,
        "rope_parameters": {
            "full_attention": {"rope_type": "proportional", "rope_theta": 1000000.0, "partial_rotary_factor": 0.25},
            "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
        },
    } | sizes

LARGE_VISION = {
    "model_type": "gemma4_vision", "hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27,
    "head_dim": 72, "standardize": True, "use_clipped_linears": False,
}
SMALL_VISION = {
    "model_type": "gemma4_vision", "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16,
    "head_dim": 64, "standardize": False, "use_clipped_linears": True,
}
WRAPPER = {
    "architectures": ["Gemma4ForConditionalGeneration"], "model_type": "gemma4", "dtype": "bfloat16",
    "eos_token_id": [1, 106], "image_token_id": 258880, "audio_token_id": 258881, "tie_word_embeddings": True,
}

def large(name, c, quantised = False, **totals):
    config = WRAPPER | {"text_config": c, "vision_config": LARGE_VISION, "audio_config": None}
    tensors = text(c, int4("I64") if quantised else bf16) | vision_tower(LARGE_VISION, c["hidden_size"])
    if quantised:
        config["quantization_config"] = int4_config(["model.embed_vision.embedding_projection", "lm_head"])
        tensors |= bf16("lm_head", c["vocab_size"], c["hidden_size"])  # It is stored although it is tied.
    checkpoint(name, "int4" if quantised else "bf16", config, tensors, **totals)

def small(name, c, **totals):
    c = c | {
        "attention_k_eq_v": False, "num_global_key_value_heads": None, "num_attention_heads": 8,
        "sliding_window": 512, "hidden_size_per_layer_input": 256, "use_bidirectional_attention": None,
        "max_position_embeddings": 131072, "expert_intermediate_size": None,
    }
    config = WRAPPER | {"text_config": c, "vision_config": SMALL_VISION, "audio_config": {"model_type": "gemma4_audio"}}
    tensors = text(c, bf16) | vision_tower(SMALL_VISION, c["hidden_size"]) | audio_tower(c["hidden_size"])
    checkpoint(name, "bf16", config, tensors, **totals)

E2B = text_config(
    35, 5, hidden_size = 1536, intermediate_size = 6144, num_key_value_heads = 1, num_kv_shared_layers = 20,
    use_double_wide_mlp = True,
)
small("google/gemma-4-E2B-it", E2B, bytes = 10246357958)

E4B = text_config(
    42, 6, hidden_size = 2560, intermediate_size = 10240, num_key_value_heads = 2, num_kv_shared_layers = 18,
)
small("google/gemma-4-E4B-it", E4B, bytes = 15992314836)

UNIFIED = text_config(
    48, 6, model_type = "gemma4_unified_text", hidden_size = 3840, intermediate_size = 15360,
    num_attention_heads = 16, num_key_value_heads = 8, num_global_key_value_heads = 1,
)
checkpoint(
    "google/gemma-4-12B-it", "bf16",
    WRAPPER | {
        "architectures": ["Gemma4UnifiedForConditionalGeneration"], "model_type": "gemma4_unified",
        "text_config": UNIFIED, "vision_config": {"model_type": "gemma4_unified_vision", "mm_embed_dim": 3840},
        "audio_config": {"model_type": "gemma4_unified_audio", "audio_embed_dim": 640},
    },
    text(UNIFIED, bf16) | under("model.", join([
        bf16("embed_audio.embedding_projection", 3840, 640),
        bf16("embed_vision.embedding_projection", 3840, 3840),
        biased("vision_embedder.patch_ln1", 6912),
        biased("vision_embedder.patch_dense", 3840, 6912),
        biased("vision_embedder.patch_ln2", 3840),
        tensor("vision_embedder.pos_embedding", "BF16", 1120, 2, 3840),
        biased("vision_embedder.pos_norm", 3840),
    ])),
    count = 677, values = 11959730224,
)

MIXTURE = text_config(
    30, 6, hidden_size = 2816, intermediate_size = 2112, num_attention_heads = 16, num_key_value_heads = 8,
    num_global_key_value_heads = 2, enable_moe_block = True, num_experts = experts(128), top_k_experts = 8,
    moe_intermediate_size = 704,
)
large("google/gemma-4-26B-A4B-it", MIXTURE, bytes = 51611872412)

DENSE = text_config(
    60, 6, hidden_size = 5376, intermediate_size = 21504, num_attention_heads = 32, num_key_value_heads = 16,
    num_global_key_value_heads = 4, expert_intermediate_size = None,
)
large("google/gemma-4-31B-it", DENSE, bytes = 62546177752)
large("google/gemma-4-31B-it-qat-w4a16-ct", DENSE, quantised = True, count = 2009, file_bytes = 23265352448)
