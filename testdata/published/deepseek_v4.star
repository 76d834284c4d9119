# DeepSeek V4. Its tensors have the names of its own code, and not transformers'.

FP8 = block_fp8("F8_E8M0", ".scale")

def fp4(name, rows, columns):
    return tensor(name + ".weight", "I8", rows, columns // 2) | tensor(name + ".scale", "F8_E8M0", rows, columns // 32)

def compressor(prefix, hidden, ratio, width):
    stored = 2 * width if ratio == 4 else width  # Windows of four overlap.
    return under(prefix + "compressor.", join([
        tensor("ape", "F32", ratio, stored),
        bf16("wkv", stored, hidden),
        bf16("wgate", stored, hidden),
        bf16("norm", width),
    ]))

def stream_mixer(name, hidden, outputs, scales):
    return join([
        tensor(name + "_fn", "F32", outputs, 4 * hidden),
        tensor(name + "_base", "F32", outputs),
        tensor(name + "_scale", "F32", scales),
    ])

def tensors_of(c):
    hidden, heads, rank = c["hidden_size"], c["num_attention_heads"], c["q_lora_rank"]
    count, inner, groups = c["n_routed_experts"], c["moe_intermediate_size"], c["o_groups"]

    def layer(i):
        ratio = c["compress_ratios"][i]
        tensors = join([
            norms(hidden, "attn_norm", "ffn_norm"),
            stream_mixer("hc_attn", hidden, 24, 3),
            stream_mixer("hc_ffn", hidden, 24, 3),
            tensor("attn.attn_sink", "F32", heads),
            FP8("attn.wq_a", rank, hidden),
            bf16("attn.q_norm", rank),
            FP8("attn.wq_b", heads * 512, rank),
            FP8("attn.wkv", 512, hidden),
            bf16("attn.kv_norm", 512),
            FP8("attn.wo_a", groups * 1024, heads * 512 // groups),
            FP8("attn.wo_b", hidden, groups * 1024),
            bf16("ffn.gate", count, hidden),
            tensor("ffn.gate.tid2eid", "I64", c["vocab_size"], 6) if i < 3 else tensor("ffn.gate.bias", "F32", count),
            mlp("ffn.experts.%s." % each(count), fp4, hidden, inner, ("w1", "w3", "w2")),
            mlp("ffn.shared_experts.", FP8, hidden, inner, ("w1", "w3", "w2")),
        ])
        if ratio:
            tensors |= compressor("attn.", hidden, ratio, 512)
        if ratio == 4:
            tensors |= compressor("attn.indexer.", hidden, ratio, 128)
            tensors |= FP8("attn.indexer.wq_b", 64 * 128, rank) | bf16("attn.indexer.weights_proj", 64, hidden)
        return tensors

    end = stream_mixer("hc_head", hidden, 4, 1) | bf16("norm", hidden)
    further = norms(hidden, "enorm", "hnorm") | FP8("e_proj", hidden, hidden) | FP8("h_proj", hidden, hidden)
    return join([
        bf16("embed", c["vocab_size"], hidden),
        layers("layers.", c["num_hidden_layers"], layer),
        end,
        bf16("head", c["vocab_size"], hidden),
        under("mtp.0.", layer(c["num_hidden_layers"]) | end | further),
    ])

FLASH = {
    "architectures": ["DeepseekV4ForCausalLM"], "model_type": "deepseek_v4", "torch_dtype": "bfloat16",
    "vocab_size": 129280, "bos_token_id": 0, "eos_token_id": 1, "tie_word_embeddings": False, "hidden_size": 4096,
    "hidden_act": "silu", "swiglu_limit": 10.0, "rms_norm_eps": 1e-6, "num_hidden_layers": 43, "num_hash_layers": 3,
    "num_nextn_predict_layers": 1, "hc_mult": 4, "hc_eps": 1e-6, "hc_sinkhorn_iters": 20, "attention_bias": False,
    "num_attention_heads": 64, "num_key_value_heads": 1, "head_dim": 512, "qk_rope_head_dim": 64, "q_lora_rank": 1024,
    "o_groups": 8, "o_lora_rank": 1024, "sliding_window": 128, "compress_ratios": [0, 0] + 20 * [4, 128] + [4, 0],
    "index_head_dim": 128, "index_n_heads": 64, "index_topk": 512, "n_routed_experts": experts(256),
    "n_shared_experts": 1, "num_experts_per_tok": 6, "moe_intermediate_size": 2048, "norm_topk_prob": True,
    "routed_scaling_factor": 1.5, "scoring_func": "sqrtsoftplus", "topk_method": "noaux_tc", "expert_dtype": "fp4",
    "max_position_embeddings": 1048576, "rope_theta": 10000, "compress_rope_theta": 160000,
    "rope_scaling": {
        "type": "yarn", "factor": 16, "beta_fast": 32, "beta_slow": 1, "original_max_position_embeddings": 65536,
    },
    "quantization_config": BLOCK_FP8 | {"scale_fmt": "ue8m0"},
}
checkpoint(
    "deepseek-ai/DeepSeek-V4-Flash", "FP4 experts, block FP8", FLASH, tensors_of(FLASH),
    count = 69187, bytes = 159609485896,
)

PRO = FLASH | {
    "hidden_size": 7168, "num_hidden_layers": 61, "num_attention_heads": 128, "q_lora_rank": 1536, "o_groups": 16,
    "compress_ratios": [128, 128] + 29 * [4, 128] + [4, 0], "index_topk": 1024, "n_routed_experts": experts(384),
    "moe_intermediate_size": 3072, "routed_scaling_factor": 2.5,
}
checkpoint(
    "deepseek-ai/DeepSeek-V4-Pro", "FP4 experts, block FP8", PRO, tensors_of(PRO),
    count = 145116, values = 861608274846,
)
