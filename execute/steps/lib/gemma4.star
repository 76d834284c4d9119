"""Gemma 4's decoder. Layers that see everything have wider heads, and the last layers may share earlier caches."""

load(
    "decoder.star", "GATED", "dense", "expert_weights", "gated_block", "named", "norm", "outputs", "project_out",
    "routed", "tables", "vector",
)
load("layers.star", "FULL", "SLIDING", "layer_kinds", "periodic")
load("parts.star", "activation")
load("rope.star", "rope_angles")
load("sizes.star", "check_sizes")

def _head_sizes(config, kinds):
    """The head_dim and num_key_value_heads of each layer."""
    usual = {key: config[key] for key in ("head_dim", "num_key_value_heads")}
    if "per_layer_config" in config:
        own = {int(i, 10): settings for i, settings in config["per_layer_config"].items()}
        for key in [key for settings in own.values() for key in settings if key not in usual]:
            not_yet("%s in the per_layer_config of config.json" % key[:40])
        return [usual | own.get(i, {}) for i in range(len(kinds))]
    full = usual | {"head_dim": config.get("global_head_dim", 512)}
    if config.get("attention_k_eq_v"):
        full["num_key_value_heads"] = config.get("num_global_key_value_heads", usual["num_key_value_heads"])
    return [full if kind == FULL else usual for kind in kinds]

def _angles(config, tokens, kind, head_dim):
    params = config["rope_parameters"][kind]
    if params["rope_type"] == "default":
        # Plain RoPE turns the whole head, whatever the factor.
        params = params | {"partial_rotary_factor": 1}
    return rope_angles(config | {"rope_parameters": params}, tokens, head_dim)

def _attention(config, x, name, kind, sizes, turn, earlier):
    """Attention before its last product. With earlier, the layer has no keys or values of its own."""
    dim, biased = sizes["head_dim"], config.get("attention_bias", False)

    def turned(heads, part):
        return rope(norm(config, heads, name + part, dim), turn, dim)

    q = turned(dense(x, name + "q_proj", config["num_attention_heads"] * dim, biased), "q_norm")
    if earlier != None:
        return shared_attention(q, earlier)
    k = dense(x, name + "k_proj", sizes["num_key_value_heads"] * dim, biased)
    v = k if kind == FULL and config.get("attention_k_eq_v") else dense(x, name + "v_proj", k.width, biased)
    v = rms_norm(v, None, config["rms_norm_eps"], group = dim)
    return attention(q, turned(k, "k_norm"), v, dim, 1, window = config["sliding_window"] if kind == SLIDING else None)

def _mixture(config, tokens, x, layer):
    count = config["num_experts"]
    scaled = rms_norm(x, named(layer + "router.scale", x.width), config["rms_norm_eps"]) * (1 / math.sqrt(x.width))
    scores = dense(scaled, layer + "router.proj", count)
    scales = vector(tokens, layer + "router.per_expert_scale", count)
    weights = expert_weights(layer, GATED, (count, config["moe_intermediate_size"]), x.width)
    x = norm(config, x, layer + "pre_feedforward_layernorm_2")
    return routed(config, x, scores, weights, config["top_k_experts"], True, scales = scales)

def _feed_forward(config, tokens, x, layer, ffn):
    y = gated_block(config, norm(config, x, layer + "pre_feedforward_layernorm"), layer + "mlp.", ffn)
    if config.get("enable_moe_block"):
        y = norm(config, y, layer + "post_feedforward_layernorm_1")
        y = y + norm(config, _mixture(config, tokens, x, layer), layer + "post_feedforward_layernorm_2")
    return norm(config, y, layer + "post_feedforward_layernorm")

def _per_layer_inputs(config, tokens, embedded):
    """A function that gives what layer i adds to x from the token's own embedding for that layer."""
    width, count = config["hidden_size_per_layer_input"], config["num_hidden_layers"]
    if config["vocab_size_per_layer_input"] < config["vocab_size"]:
        not_yet("a vocab_size_per_layer_input below the vocab_size")
    own = embed(tokens, named("embed_tokens_per_layer.weight", config["vocab_size_per_layer_input"], count * width))
    projection = named("per_layer_model_projection.weight", count * width, embedded.width)

    def addition(x, i):
        layer = "layers.%d." % i
        projected = linear(embedded, rows(projection, i * width, width)) * (1 / math.sqrt(x.width))
        given = norm(config, projected, "per_layer_projection_norm") + columns(own, i * width, width) * math.sqrt(width)
        gate = activation(config["hidden_act"])(dense(x, layer + "per_layer_input_gate", width))
        y = dense(gate * (given * math.sqrt(0.5)), layer + "per_layer_projection", x.width)
        return norm(config, y, layer + "post_per_layer_input_norm")

    return addition

def gemma4(config, tokens):
    config = config | {"hidden_act": config["hidden_activation"]}
    check_sizes(config)
    if config.get("use_bidirectional_attention", "vision") != "vision":
        not_yet("use_bidirectional_attention for more than images")

    # transformers gives the last layer full attention, whatever the config says.
    kinds = layer_kinds(config, [FULL, SLIDING], periodic(SLIDING, 6))[:-1] + [FULL]
    sizes = _head_sizes(config, kinds)
    turns = {kind: _angles(config, tokens, kind, layer["head_dim"]) for kind, layer in dict(zip(kinds, sizes)).items()}
    x = embed(tokens, tables(config)[0]) * math.sqrt(config["hidden_size"])
    per_layer = _per_layer_inputs(config, tokens, x) if config.get("hidden_size_per_layer_input") else None
    caches = {}  # This has the last attention of each kind that keeps its own keys.
    for i, kind in enumerate(kinds):
        layer, shares = "layers.%d." % i, i >= len(kinds) - config["num_kv_shared_layers"]
        if shares and kind not in caches:
            fail("num_kv_shared_layers leaves no layer of %s with a cache to share" % kind)
        normed, name = norm(config, x, layer + "input_layernorm"), layer + "self_attn."
        mixed = _attention(config, normed, name, kind, sizes[i], turns[kind], caches[kind] if shares else None)
        if not shares:
            caches[kind] = mixed
        x = x + norm(config, project_out(config, mixed, name), layer + "post_attention_layernorm")
        ffn = config["intermediate_size"] * (2 if shares and config.get("use_double_wide_mlp") else 1)
        x = x + _feed_forward(config, tokens, x, layer, ffn)
        if per_layer:
            x = x + per_layer(x, i)
        x = x * vector(tokens, layer + "layer_scalar", 1)

    def logits(x):
        y = linear(x, tables(config)[1])
        return softcap(y, config["final_logit_softcapping"]) if "final_logit_softcapping" in config else y

    return outputs(config, norm(config, x, "norm"), logits)

def gemma4_unified(config, tokens):
    """This class has neither experts nor embeddings for each layer, and passes over the keys that ask for them."""
    return gemma4(config | {"enable_moe_block": False, "hidden_size_per_layer_input": 0}, tokens)
