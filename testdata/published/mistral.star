# Ministral 3, Mistral Medium 3.5 and Mistral Small 4, in the files that they ship for transformers.

def tensor_fp8(name, rows, columns):
    return join([
        tensor(name + ".weight", "F8_E4M3", rows, columns),
        tensor(name + ".weight_scale_inv", "BF16"),
        tensor(name + ".activation_scale", "BF16"),
    ])

def stacked_fp8(name, count, rows, columns):
    return join([
        tensor(name, "F8_E4M3", count, rows, columns),
        tensor(name + "_scale_inv", "BF16", count, 1, 1),
        tensor(name + "_activation_scale", "BF16", count),
    ])

def vision_tower(v, hidden):
    width = v["hidden_size"]
    layer = join([
        attention(bf16, width, width, width, prefix = "attention."),
        mlp("feed_forward.", bf16, width, v["intermediate_size"]),
        norms(width, "attention_norm", "ffn_norm"),
    ])
    return join([
        bf16("vision_tower.patch_conv", width, 3, 14, 14),
        bf16("vision_tower.ln_pre", width),
        under("vision_tower.transformer.layers.%s." % each(v["num_hidden_layers"]), layer),
        bf16("multi_modal_projector.norm", width),
        bf16("multi_modal_projector.patch_merger.merging_layer", width, 4 * width),
        bf16("multi_modal_projector.linear_1", hidden, width),
        bf16("multi_modal_projector.linear_2", hidden, hidden),
    ])

PIXTRAL = {"model_type": "pixtral", "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24}

def publish(name, c, layer, vision = PIXTRAL, names = ("language_model.model.", "language_model.lm_head"), **totals):
    config = {
        "architectures": ["Mistral3ForConditionalGeneration"], "model_type": "mistral3", "dtype": "bfloat16",
        "image_token_index": 10, "text_config": c, "vision_config": vision,
        "quantization_config": {
            "quant_method": "fp8", "activation_scheme": "static", "dequantize": False, "weight_block_size": None,
            "modules_to_not_convert": ["model.vision_tower", "model.multi_modal_projector", "lm_head"],
        },
    }
    tensors = decoder(c, lambda _: layer | layer_norms(c["hidden_size"]), *names)
    checkpoint(name, "FP8 by tensor", config, tensors | vision_tower(vision, c["hidden_size"]), **totals)

def dense_layer(c):
    hidden = c["hidden_size"]
    tensors = attention(tensor_fp8, hidden, 128 * c["num_attention_heads"], 128 * c["num_key_value_heads"])
    return tensors | mlp("mlp.", tensor_fp8, hidden, c["intermediate_size"])

YARN = {
    "rope_type": "yarn", "type": "yarn", "rope_theta": 1000000.0, "factor": 16.0, "beta_fast": 32.0, "beta_slow": 1.0,
    "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1, "original_max_position_embeddings": 16384,
}
MINISTRAL = {
    "model_type": "ministral3", "vocab_size": 131072, "tie_word_embeddings": True, "hidden_size": 3072,
    "intermediate_size": 9216, "hidden_act": "silu", "rms_norm_eps": 1e-5, "num_hidden_layers": 26,
    "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "sliding_window": None,
    "max_position_embeddings": 262144, "rope_parameters": YARN,
}

# The count of values is that of the bf16 checkpoint, and two scales for each of 26 layers' seven matrices.
publish("mistralai/Ministral-3-3B-Instruct-2512", MINISTRAL, dense_layer(MINISTRAL), values = 3849090048 + 2 * 26 * 7)

MEDIUM = MINISTRAL | {
    "tie_word_embeddings": False, "hidden_size": 12288, "intermediate_size": 28672, "num_hidden_layers": 88,
    "num_attention_heads": 96,
    "rope_parameters": YARN | {
        "factor": 64.0, "beta_fast": 4.0, "mscale_all_dim": 0.0, "llama_4_scaling_beta": 0,
        "original_max_position_embeddings": 4096,
    },
}
publish(
    "mistralai/Mistral-Medium-3.5-128B", MEDIUM, dense_layer(MEDIUM), names = ("model.language_model.", "lm_head"),
    vision = PIXTRAL | {"hidden_size": 1664, "intermediate_size": 8192, "num_hidden_layers": 48},
    bytes = 133605834656,
)

SMALL = {
    "model_type": "mistral4", "vocab_size": 131072, "tie_word_embeddings": False, "hidden_size": 4096,
    "intermediate_size": 12288, "hidden_act": "silu", "rms_norm_eps": 1e-6, "num_hidden_layers": 36,
    "first_k_dense_replace": 0, "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128,
    "q_lora_rank": 1024, "kv_lora_rank": 256, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64, "v_head_dim": 128,
    "n_routed_experts": experts(128), "n_shared_experts": 1, "num_experts_per_tok": 4, "moe_intermediate_size": 2048,
    "n_group": 1, "topk_group": 1, "norm_topk_prob": True, "routed_scaling_factor": 1.0,
    "max_position_embeddings": 1048576, "rope_interleave": True, "sliding_window": None,
    "rope_parameters": YARN | {"rope_theta": 10000.0, "factor": 128.0, "original_max_position_embeddings": 8192},
}
COUNT = SMALL["n_routed_experts"]
publish("mistralai/Mistral-Small-4-119B-2603", SMALL, join([
    latent_attention(SMALL, tensor_fp8),
    bf16("mlp.gate", COUNT, 4096),
    stacked_fp8("mlp.experts.gate_up_proj", COUNT, 4096, 4096),
    stacked_fp8("mlp.experts.down_proj", COUNT, 4096, 2048),
    mlp("mlp.shared_experts.", tensor_fp8, 4096, 2048),
]), values = 119401317952)
