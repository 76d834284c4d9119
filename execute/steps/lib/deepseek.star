"""DeepSeek V3's decoder, whose cache holds one latent vector for each token, and the models that follow it."""

load("decoder.star", "blocks", "dense", "has", "named", "project_out")
load("layers.star", "INDEXED", "check_indexer", "layer_kinds")
load("mixtures.star", "after_dense_layers", "deepseek_feed_forward", "groups")
load("parts.star", "pieces")
load("rope.star", "rope_angles", "scale_by_position")
load("sizes.star", "check_sizes")

def _latent_norm(x, name):
    """transformers does not give these norms the config's rms_norm_eps."""
    return rms_norm(x, named(name + ".weight", x.width), 1e-6)

def _queries(config, x, name, width):
    if "q_lora_rank" not in config:
        return dense(x, name + "q_proj", width)
    low = dense(x, name + "q_a_proj", config["q_lora_rank"], config.get("attention_bias", False))
    return dense(_latent_norm(low, name + "q_a_layernorm"), name + "q_b_proj", width)

def _score_scale(params, head_dim):
    growth = 0
    if params["rope_type"] != "default" and params.get("mscale_all_dim"):
        growth = 0.1 * params["mscale_all_dim"] * math.log(max(params["factor"], 1))
    return (1 + growth) * (1 + growth) / math.sqrt(head_dim)

def _latent_decoder(config, tokens, feed_forward, scale_queries = lambda config, tokens, q: q):
    check_sizes(config, "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
    heads, rank, value_dim = config["num_attention_heads"], config["kv_lora_rank"], config["v_head_dim"]
    still, turning = config["qk_nope_head_dim"], config["qk_rope_head_dim"]
    params = config["rope_parameters"]
    if params["rope_type"] != "proportional":
        # The factor can only say again which part of a head is turned.
        params = params | {"partial_rotary_factor": 1}
    turn = rope_angles(config | {"rope_parameters": params}, tokens, turning)
    scale, interleaved = _score_scale(params, still + turning), bool(config.get("rope_interleave"))

    def self_attention(config, x, layer):
        name = layer + "self_attn."
        q = scale_queries(config, tokens, _queries(config, x, name, heads * (still + turning)))
        q_still, q_turning = pieces(q, still, turning, group = still + turning)
        kv = dense(x, name + "kv_a_proj_with_mqa", rank + turning, config.get("attention_bias", False))
        latent, k_turning = pieces(kv, rank, turning)
        latent = join(_latent_norm(latent, name + "kv_a_layernorm"), rope(k_turning, turn, turning, interleaved))

        # The matrix that would make keys and values of the latent goes with the queries and the result instead.
        expand = named(name + "kv_b_proj.weight", heads * (still + value_dim), rank)
        q_latent = head_linear(q_still, expand, heads, 0, still, transposed = True)
        q = join(q_latent, rope(q_turning, turn, turning, interleaved), heads)
        mixed = latent_attention(q, latent, rank, scale)
        return project_out(config, head_linear(mixed, expand, heads, still, value_dim), name)

    # transformers saves the layers of a Kimi K2.5 as blocks, although they were published as layers.
    stem = "blocks" if has("blocks.0.input_layernorm.weight") else "layers"
    return blocks(config, tokens, self_attention, feed_forward, stem)

def deepseek_v3(config, tokens):
    return _latent_decoder(config, tokens, deepseek_feed_forward(tokens, after_dense_layers(config)))

def listed_mixtures(config, tokens, sparse):
    """A V3 whose mlp_layer_types say which layers have experts. Without that list, layer i has them if sparse(i)."""
    kinds = layer_kinds(config, ["dense", "sparse"], lambda i: "sparse" if sparse(i) else "dense", "mlp_layer_types")
    return _latent_decoder(config, tokens, deepseek_feed_forward(tokens, lambda i: kinds[i] == "sparse"))

def deepseek_v32(config, tokens):
    """A V3 with an indexer. Its class has the field mlp_bias, and does not use it."""
    count = config.get("num_experts", config["n_routed_experts"])
    config = config | {"n_routed_experts": count, "rope_interleave": True, "mlp_bias": False}
    layer_kinds(config, [INDEXED], lambda i: INDEXED)
    check_indexer(tokens, config["index_topk"])
    return listed_mixtures(config, tokens, after_dense_layers(config))

def _softmax_routing(config, _tokens, x, name):
    scores = dense(x, name + "gate", config["n_routed_experts"])

    # Groups are ranked by sums of probabilities, to which these are in proportion.
    return scores, ({"choose_by": exp(scores)} | groups(config) if config["n_group"] > 1 else {})

def mistral4(config, tokens):
    if config["rope_parameters"]["rope_type"] == "default":
        # transformers cannot run this, so there are no answers to hold it to.
        not_yet("a Mistral 4 with no RoPE scaling")
    feed_forward = deepseek_feed_forward(tokens, after_dense_layers(config), _softmax_routing)
    return _latent_decoder(config, tokens, feed_forward, scale_by_position)
