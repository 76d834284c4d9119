# MiniMax M2 to M2.7.

CONFIG = {
    "architectures": ["MiniMaxM2ForCausalLM"], "model_type": "minimax_m2", "dtype": "bfloat16", "vocab_size": 200064,
    "auto_map": {"AutoModelForCausalLM": "modeling_minimax_m2.MiniMaxM2ForCausalLM"}, "tie_word_embeddings": False,
    "hidden_size": 3072, "intermediate_size": 1536, "shared_intermediate_size": 0, "hidden_act": "silu",
    "num_hidden_layers": 62, "attn_type_list": 62 * [1], "rms_norm_eps": 1e-6, "num_attention_heads": 48,
    "num_key_value_heads": 8, "head_dim": 128, "use_qk_norm": True, "qk_norm_type": "per_layer",
    "num_local_experts": experts(256), "num_experts_per_tok": 8, "scoring_func": "sigmoid", "use_routing_bias": True,
    "use_mtp": True, "num_mtp_modules": 3, "mtp_transformer_layers": 1,
    "max_position_embeddings": 204800, "rope_theta": 5000000, "rotary_dim": 64,
    "quantization_config": BLOCK_FP8 | {
        "fmt": "float8_e4m3fn", "modules_to_not_convert": ["gate", "e_score_correction_bias", "lm_head"],
    },
}
COUNT = CONFIG["num_local_experts"]
LAYER = join([
    layer_norms(3072),
    attention(block_fp8("F32"), 3072, 6144, 1024),
    bf16("self_attn.q_norm", 6144),
    bf16("self_attn.k_norm", 1024),
    tensor("block_sparse_moe.gate.weight", "F32", COUNT, 3072),
    tensor("block_sparse_moe.e_score_correction_bias", "F32", COUNT),
    mlp("block_sparse_moe.experts.%s." % each(COUNT), block_fp8("F32"), 3072, 1536, ("w1", "w3", "w2")),
])
checkpoint(
    "MiniMaxAI/MiniMax-M2.7", "block FP8", CONFIG, decoder(CONFIG, lambda _: LAYER),
    count = 96103, values = 228703644928,
)
