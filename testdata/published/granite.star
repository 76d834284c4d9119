# Granite MoE. All of this is from the checkpoint's own files.

CONFIG = {
    "architectures": ["GraniteMoeForCausalLM"], "model_type": "granitemoe", "torch_dtype": "bfloat16",
    "vocab_size": 49155, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0, "tie_word_embeddings": True,
    "hidden_size": 1024, "intermediate_size": 512, "hidden_act": "silu", "rms_norm_eps": 1e-6, "num_hidden_layers": 24,
    "num_attention_heads": 16, "num_key_value_heads": 8, "attention_bias": False, "num_local_experts": 32,
    "num_experts_per_tok": 8, "attention_multiplier": 0.015625, "embedding_multiplier": 12.0, "logits_scaling": 6.0,
    "residual_multiplier": 0.22, "max_position_embeddings": 131072, "rope_scaling": None, "rope_theta": 1500000.0,
}
LAYER = join([
    layer_norms(1024),
    attention(bf16, 1024, 1024, 512),
    bf16("block_sparse_moe.router.layer", 32, 1024),
    bf16("block_sparse_moe.input_linear", 32, 1024, 1024),
    bf16("block_sparse_moe.output_linear", 32, 1024, 512),
])
checkpoint(
    "ibm-granite/granite-3.1-1b-a400m-instruct", "bf16", CONFIG, decoder(CONFIG, lambda _: LAYER),
    count = 218, bytes = 2669256704,
)
