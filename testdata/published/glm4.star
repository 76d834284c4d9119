# GLM-4.5 to 4.7.

def channel_fp8(name, rows, columns):
    return tensor(name + ".weight", "F8_E4M3", rows, columns) | tensor(name + ".weight_scale", "F32", rows, 1)

def tensors_of(c, form):
    hidden, width = c["hidden_size"], c["head_dim"]
    queries, keys = width * c["num_attention_heads"], width * c["num_key_value_heads"]

    def layer(i):
        return join([
            layer_norms(hidden),
            attention(form, hidden, queries, keys),
            tensor("self_attn.q_proj.bias", "BF16", queries),
            tensor("self_attn.k_proj.bias", "BF16", keys),
            tensor("self_attn.v_proj.bias", "BF16", keys),
            norms(width, "self_attn.q_norm", "self_attn.k_norm") if c["use_qk_norm"] else {},
            routed_mlp(c, i, form, form),
            next_token_layer(c) if i == c["num_hidden_layers"] else {},
        ])

    return decoder(c, layer, extra_layers = 1)

AIR = {
    "architectures": ["Glm4MoeForCausalLM"], "model_type": "glm4_moe", "torch_dtype": "bfloat16", "vocab_size": 151552,
    "eos_token_id": [151329, 151336, 151338], "pad_token_id": 151329, "tie_word_embeddings": False,
    "hidden_size": 4096, "intermediate_size": 10944, "hidden_act": "silu", "rms_norm_eps": 1e-5,
    "num_hidden_layers": 46, "first_k_dense_replace": 1, "num_nextn_predict_layers": 1, "num_attention_heads": 96,
    "num_key_value_heads": 8, "head_dim": 128, "attention_bias": True, "use_qk_norm": False,
    "n_routed_experts": experts(128), "n_shared_experts": 1, "num_experts_per_tok": 8, "moe_intermediate_size": 1408,
    "n_group": 1, "topk_group": 1, "norm_topk_prob": True, "routed_scaling_factor": 1.0,
    "max_position_embeddings": 131072, "partial_rotary_factor": 0.5, "rope_scaling": None, "rope_theta": 1000000,
}
checkpoint("zai-org/GLM-4.5-Air", "bf16", AIR, tensors_of(AIR, bf16), values = 110468824832)

LARGE = AIR | {
    "hidden_size": 5120, "intermediate_size": 12288, "num_hidden_layers": 92, "first_k_dense_replace": 3,
    "use_qk_norm": True, "n_routed_experts": experts(160), "moe_intermediate_size": 1536,
    "routed_scaling_factor": 2.5, "max_position_embeddings": 202752,
}
checkpoint("zai-org/GLM-4.7", "bf16", LARGE, tensors_of(LARGE, bf16), values = 358337791296)

FP8 = compressed_tensors(
    "float-quantized", {"type": "float", "num_bits": 8, "strategy": "channel"}, ["lm_head", "model.embed_tokens"],
    inputs = {"type": "float", "num_bits": 8, "strategy": "token", "dynamic": True, "observer": None},
)
checkpoint(
    "zai-org/GLM-4.7-FP8", "FP8 by channel", LARGE | {"quantization_config": FP8}, tensors_of(LARGE, channel_fp8),
)
