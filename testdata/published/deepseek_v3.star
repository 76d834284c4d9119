# DeepSeek V3, R1 and V3.2, and the models that are built like them: GLM-5, GLM-4.7-Flash and Kimi K2.

def indexer(c, form):
    hidden, heads, width = c["hidden_size"], c["index_n_heads"], c["index_head_dim"]
    return under("self_attn.indexer.", join([
        form("wq_b", heads * width, c["q_lora_rank"]),
        form("wk", width, hidden),
        biased("k_norm", width),
        bf16("weights_proj", heads, hidden),
    ]))

def tensors_of(c, form, routed = None, more = lambda _: {}, next_tables = True):
    count = c["num_hidden_layers"]

    def layer(i):
        tensors = layer_norms(c["hidden_size"]) | latent_attention(c, form) | routed_mlp(c, i, routed or form, form)
        return tensors | (next_token_layer(c, next_tables) if i == count else {}) | more(i)

    return decoder(c, layer, extra_layers = c["num_nextn_predict_layers"])

FP8 = block_fp8("F32")
SHARED = {
    "attention_bias": False, "hidden_act": "silu", "tie_word_embeddings": False, "kv_lora_rank": 512,
    "qk_rope_head_dim": 64, "n_shared_experts": 1, "norm_topk_prob": True, "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048, "moe_layer_freq": 1, "scoring_func": "sigmoid", "topk_method": "noaux_tc",
    "routed_scaling_factor": 2.5, "ep_size": 1, "num_nextn_predict_layers": 1,
}
YARN = {
    "type": "yarn", "factor": 40, "beta_fast": 32, "beta_slow": 1, "mscale": 1.0, "mscale_all_dim": 1.0,
    "original_max_position_embeddings": 4096,
}
V3 = SHARED | {
    "architectures": ["DeepseekV3ForCausalLM"], "model_type": "deepseek_v3", "torch_dtype": "bfloat16",
    "vocab_size": 129280, "bos_token_id": 0, "eos_token_id": 1, "hidden_size": 7168, "intermediate_size": 18432,
    "num_hidden_layers": 61, "first_k_dense_replace": 3, "rms_norm_eps": 1e-6, "num_attention_heads": 128,
    "num_key_value_heads": 128, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "v_head_dim": 128,
    "n_routed_experts": experts(256), "n_group": 8, "topk_group": 4, "max_position_embeddings": 163840,
    "rope_theta": 10000, "rope_scaling": YARN,
}
REMOTE_CODE = {"auto_map": {"AutoModelForCausalLM": "modeling_deepseek.DeepseekV3ForCausalLM"}}
checkpoint(
    "deepseek-ai/DeepSeek-R1", "block FP8", V3 | REMOTE_CODE | {"quantization_config": BLOCK_FP8}, tensors_of(V3, FP8),
    count = 91991, bytes = 688574839360,
)

V32 = V3 | {
    "architectures": ["DeepseekV32ForCausalLM"], "model_type": "deepseek_v32", "index_head_dim": 128,
    "index_n_heads": 64, "index_topk": 2048, "quantization_config": BLOCK_FP8 | {"scale_fmt": "ue8m0"},
}

def with_float32_norms(tensors):
    return {name: ("F32" if "norm." in name else type, shape) for name, (type, shape) in tensors.items()}

checkpoint(
    "deepseek-ai/DeepSeek-V3.2", "block FP8", V32,
    with_float32_norms(tensors_of(V32, FP8, more = lambda _: indexer(V32, FP8))), count = 92425, bytes = 689471107200,
)

GLM = SHARED | {
    "architectures": ["GlmMoeDsaForCausalLM"], "model_type": "glm_moe_dsa", "dtype": "bfloat16", "vocab_size": 154880,
    "eos_token_id": [154820, 154827, 154829], "pad_token_id": 154820, "hidden_size": 6144, "intermediate_size": 12288,
    "num_hidden_layers": 78, "first_k_dense_replace": 3, "rms_norm_eps": 1e-5, "num_attention_heads": 64,
    "num_key_value_heads": 64, "head_dim": 64, "q_lora_rank": 2048, "qk_head_dim": 256, "qk_nope_head_dim": 192,
    "v_head_dim": 256, "n_routed_experts": experts(256), "n_group": 1, "topk_group": 1, "pretraining_tp": 1,
    "index_head_dim": 128, "index_n_heads": 32, "index_topk": 2048, "indexer_rope_interleave": True,
    "max_position_embeddings": 202752, "rope_interleave": True,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1000000},
}

def glm(name, c, form, **totals):
    def more(i):
        shared = i < c["num_hidden_layers"] and "indexer_types" in c and c["indexer_types"][i] == "shared"
        return {} if shared else indexer(c, form)

    tensors = tensors_of(c, form, more = more, next_tables = False)
    checkpoint(name, "bf16" if form == bf16 else "block FP8", c, tensors, **totals)

glm("zai-org/GLM-5", GLM, bf16, bytes = 1507728316928)
glm("zai-org/GLM-5.2-FP8", GLM | {
    "head_dim": 192, "max_position_embeddings": 1048576, "moe_router_dtype": "float32",
    "rope_parameters": {"rope_type": "default", "rope_theta": 8000000},
    "index_share_for_mtp_iteration": True, "index_skip_topk_offset": 3, "index_topk_freq": 4,
    "index_topk_pattern": None, "indexer_types": ["full" if i < 3 or i % 4 == 2 else "shared" for i in range(78)],
    "mlp_layer_types": 3 * ["dense"] + 75 * ["sparse"],
    "quantization_config": BLOCK_FP8 | {"modules_to_not_convert": ["lm_head", "model.embed_tokens"]},
}, FP8, count = 118629, bytes = 755617140416)

FLASH = {
    "architectures": ["Glm4MoeLiteForCausalLM"], "model_type": "glm4_moe_lite", "dtype": "bfloat16",
    "vocab_size": 154880, "eos_token_id": [154820, 154827, 154829], "tie_word_embeddings": False,
    "hidden_size": 2048, "intermediate_size": 10240, "num_hidden_layers": 47, "first_k_dense_replace": 1,
    "num_nextn_predict_layers": 1, "rms_norm_eps": 1e-5, "num_attention_heads": 20, "num_key_value_heads": 20,
    "q_lora_rank": 768, "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256,
    "n_routed_experts": experts(64), "n_shared_experts": 1, "num_experts_per_tok": 4, "moe_intermediate_size": 1536,
    "routed_scaling_factor": 1.8, "norm_topk_prob": True, "n_group": 1, "topk_group": 1, "topk_method": "noaux_tc",
    "max_position_embeddings": 202752, "partial_rotary_factor": 1.0, "rope_scaling": None, "rope_theta": 1000000,
}
checkpoint("zai-org/GLM-4.7-Flash", "bf16", FLASH, tensors_of(FLASH, bf16), count = 9703, bytes = 62442983168)

KIMI = V3 | REMOTE_CODE | {
    "model_type": "kimi_k2", "vocab_size": 163840, "bos_token_id": 163584, "eos_token_id": 163585,
    "first_k_dense_replace": 1, "num_nextn_predict_layers": 0, "num_attention_heads": 64, "num_key_value_heads": 64,
    "n_routed_experts": experts(384), "n_group": 1, "topk_group": 1, "routed_scaling_factor": 2.827,
    "seq_aux": True, "aux_loss_alpha": 0.001, "pretraining_tp": 1, "rope_theta": 50000.0,
}
K2 = KIMI | {
    "max_position_embeddings": 131072, "rope_scaling": YARN | {"factor": 32.0, "beta_fast": 1.0, "beta_slow": 1.0},
    "quantization_config": BLOCK_FP8,
}
checkpoint(
    "moonshotai/Kimi-K2-Instruct", "block FP8", K2,
    tensors_of(K2, FP8, more = lambda _: tensor("self_attn.rotary_emb.inv_freq", "BF16", 56)),
    count = 139644, bytes = 1029173256720,
)

# Its text config has the quantisation, and the settings for generation that transformers 4 wrote into every config.
K25 = KIMI | {
    "max_position_embeddings": 262144, "rope_scaling": YARN | {"factor": 64.0}, "rms_norm_eps": 1e-5,
    "pad_token_id": 163839, "add_cross_attention": False, "is_decoder": False, "is_encoder_decoder": False,
    "bad_words_ids": None, "begin_suppress_tokens": None, "suppress_tokens": None, "forced_bos_token_id": None,
    "forced_eos_token_id": None, "do_sample": False, "max_length": 20, "min_length": 0, "num_beams": 1,
    "no_repeat_ngram_size": 0, "repetition_penalty": 1.0, "temperature": 1.0, "top_k": 50, "top_p": 1.0,
    "typical_p": 1.0, "id2label": {"0": "LABEL_0", "1": "LABEL_1"}, "problem_type": None, "pruned_heads": {},
    "chunk_size_feed_forward": 0, "tokenizer_class": None,
    "quantization_config": int4_config(
        ["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|gate_up|down)_proj.*"],
    ),
}
checkpoint(
    "moonshotai/Kimi-K2.5", "int4 experts",
    {
        "architectures": ["KimiK25ForConditionalGeneration"], "model_type": "kimi_k25", "dtype": "bfloat16",
        "bos_token_id": 163584, "eos_token_id": 163585, "pad_token_id": 163839, "tie_word_embeddings": False,
        "text_config": K25, "vision_config": {"vt_hidden_size": 1152, "vt_num_hidden_layers": 27},
    },
    join([
        under("language_model.", tensors_of(K25, bf16, routed = int4("I32"))),
        under("mm_projector.", biased("pre_norm", 1152) | biased("proj.0", 4608, 4608) | biased("proj.2", 7168, 4608)),
        under("vision_tower.encoder.blocks.%s." % each(27), join([
            biased("norm0", 1152), biased("wqkv", 3456, 1152), biased("wo", 1152, 1152),
            biased("norm1", 1152), biased("mlp.fc0", 4304, 1152), biased("mlp.fc1", 1152, 4304),
        ])),
        biased("vision_tower.encoder.final_layernorm", 1152),
        bf16("vision_tower.patch_embed.pos_emb", 64, 64, 1152),
        biased("vision_tower.patch_embed.proj", 1152, 3, 14, 14),
    ]),
    count = 208550, bytes = 595148192736,
)
