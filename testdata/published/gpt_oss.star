# gpt-oss.

def mxfp4(name, count, rows, columns):
    return join([
        tensor(name + "_blocks", "U8", count, rows, columns // 32, 16),
        tensor(name + "_scales", "U8", count, rows, columns // 32),
        tensor(name + "_bias", "BF16", count, rows),
    ])

def gpt_oss(name, layers, routed, **totals):
    config = {
        "architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss", "vocab_size": 201088,
        "eos_token_id": 200002, "pad_token_id": 199999, "tie_word_embeddings": False,
        "hidden_size": 2880, "intermediate_size": 2880, "hidden_act": "silu", "swiglu_limit": 7.0,
        "num_hidden_layers": layers, "layer_types": ["sliding_attention", "full_attention"] * (layers // 2),
        "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "attention_bias": True,
        "sliding_window": 128, "rms_norm_eps": 1e-5, "num_local_experts": routed, "num_experts_per_tok": 4,
        "experts_per_token": 4, "max_position_embeddings": 131072, "initial_context_length": 4096,
        "rope_theta": 150000,
        "rope_scaling": {
            "rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0, "truncate": False,
            "original_max_position_embeddings": 4096,
        },
        "quantization_config": {
            "quant_method": "mxfp4",
            "modules_to_not_convert": [
                "model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head",
            ],
        },
    }
    layer = join([
        layer_norms(2880),
        attention(biased, 2880, 4096, 512),
        tensor("self_attn.sinks", "BF16", 64),
        biased("mlp.router", routed, 2880),
        mxfp4("mlp.experts.gate_up_proj", routed, 5760, 2880),
        mxfp4("mlp.experts.down_proj", routed, 2880, 2880),
    ])
    checkpoint(name, "MXFP4 experts", config, decoder(config, lambda _: layer), **totals)

gpt_oss("openai/gpt-oss-20b", 24, experts(32), count = 459, bytes = 13761264768)
gpt_oss("openai/gpt-oss-120b", 36, experts(128), bytes = 65248815744)
