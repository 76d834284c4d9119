# LFM2.

ATTENDING = [2, 5, 8, 10, 12, 14]
CONFIG = {
    "architectures": ["Lfm2ForCausalLM"], "model_type": "lfm2", "torch_dtype": "bfloat16", "vocab_size": 65536,
    "bos_token_id": 1, "eos_token_id": 7, "pad_token_id": 0, "hidden_size": 2048, "num_hidden_layers": 16,
    "full_attn_idxs": ATTENDING, "norm_eps": 1e-5, "num_attention_heads": 32, "num_key_value_heads": 8,
    "block_dim": 2048, "block_ff_dim": 12288, "block_auto_adjust_ff_dim": True, "block_ffn_dim_multiplier": 1.0,
    "block_multiple_of": 256, "block_norm_eps": 1e-5, "block_use_swiglu": True, "conv_L_cache": 3, "conv_bias": False,
    "conv_dim": 2048, "conv_dim_out": 2048, "max_position_embeddings": 128000, "rope_theta": 1000000.0,
}

def layer(i):
    if i in ATTENDING:
        mixer = under("self_attn.", join([
            bf16("q_proj", 2048, 2048), bf16("k_proj", 512, 2048), bf16("v_proj", 512, 2048),
            bf16("out_proj", 2048, 2048), norms(64, "q_layernorm", "k_layernorm"),
        ]))
    else:
        mixer = under("conv.", bf16("in_proj", 6144, 2048) | bf16("conv", 2048, 1, 3) | bf16("out_proj", 2048, 2048))
    return mixer | norms(2048, "operator_norm", "ffn_norm") | mlp("feed_forward.", bf16, 2048, 8192, ("w1", "w3", "w2"))

checkpoint(
    "LiquidAI/LFM2-1.2B", "bf16", CONFIG,
    bf16("model.embed_tokens", 65536, 2048) | layers("model.layers.", 16, layer) | bf16("model.embedding_norm", 2048),
    values = 1170340608,
)
