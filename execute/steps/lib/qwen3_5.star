"""The decoder of Qwen3.5 and Qwen3-Next: most layers have a gated delta net, and the others gated attention."""

load(
    "decoder.star", "GATED", "blocks", "dense", "gated", "gated_block", "has", "head_sizes", "mixture", "named",
    "norm", "project_out", "rotary_attention", "vector",
)
load("layers.star", "FULL", "LINEAR", "layer_kinds", "layer_number", "periodic")
load("parts.star", "activation", "activation_name", "pieces")
load("rope.star", "partial_angles")
load("sizes.star", "check_sizes")

def delta_sizes(config):
    """The width of the keys, that of the values, and the number of the values' heads."""
    heads = config["linear_num_value_heads"]
    keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
    return keys, heads * config["linear_value_head_dim"], heads

def _project(config, x, name):
    """The queries, keys and values together, the output's gate, and the inputs of the rate and of the decay."""
    keys, values, heads = delta_sizes(config)
    widths = {"qkv": 2 * keys + values, "z": values, "b": heads, "a": heads}
    return [dense(x, name + "in_proj_" + part, width) for part, width in widths.items()]

def _repeated(x, times):
    joined = x
    for _ in range(times - 1):
        joined = join(joined, x)
    return joined

def _delta_net(config, tokens, projected, name):
    qkv, gate, rate, step = projected
    keys, values, heads = delta_sizes(config)
    taps = named(name + "conv1d.weight", qkv.width, config["linear_conv_kernel_dim"])
    q, k, v = pieces(activation(config["hidden_act"])(convolution(qkv, taps)), keys, keys, values)

    # Each head of the keys gets the length 1, and each of the queries 1 / sqrt(dim).
    dim = config["linear_key_head_dim"]
    q = rms_norm(q, None, 1e-6 / dim, group = dim) * (1 / dim)
    k = rms_norm(k, None, 1e-6 / dim, group = dim) * (1 / math.sqrt(dim))
    if config.get("tiled_value_heads"):
        q, k = [_repeated(x, heads // config["linear_num_key_heads"]) for x in (q, k)]
    speed = vector(tokens, name + "A", heads) if has(name + "A") else exp(vector(tokens, name + "A_log", heads)) * -1
    decay = softplus(step + vector(tokens, name + "dt_bias", heads)) * speed
    mixed = recurrence(q, k, v, decay, sigmoid(rate), dim, delta = True)
    normed = rms_norm(mixed, named(name + "norm.weight", values // heads), config["rms_norm_eps"])
    return dense(normed * silu(gate), name + "out_proj", config["hidden_size"])

def _gated_attention(config, x, name, turn):
    dim, wide, narrow = head_sizes(config)
    biased = config.get("attention_bias", False)
    q, gate = pieces(dense(x, name + "q_proj", 2 * wide, biased), dim, dim, group = 2 * dim)
    k, v = [dense(x, name + part, narrow, biased) for part in ("k_proj", "v_proj")]
    qkv = norm(config, q, name + "q_norm", dim), norm(config, k, name + "k_norm", dim), v
    return project_out(config, rotary_attention(config, qkv, turn) * sigmoid(gate), name)

def shared_mixture(config, x, layer, normalize = True):
    """Routed experts, and a shared one that has a gate of its own."""
    name, sizes = layer + "mlp.", (config["num_experts"], config["moe_intermediate_size"])
    shared = gated_block(config, x, name + "shared_expert.", config["shared_expert_intermediate_size"])
    shared = shared * sigmoid(dense(x, name + "shared_expert_gate", 1))
    return mixture(config, x, name, GATED, sizes, config["num_experts_per_tok"], normalize) + shared

def qwen3_5(config, tokens, feed_forward = gated, project = _project):
    config = {"norm_offset": 1} | config
    check_sizes(config, "linear_num_key_heads", "linear_num_value_heads", "linear_key_head_dim")
    if activation_name(config["hidden_act"]).startswith("gelu"):
        # The norms of the queries and keys would magnify the small error of GELU's kernel near 0.
        not_yet("a hidden_act of GELU in a gated delta net")
    kinds = layer_kinds(config, [FULL, LINEAR], periodic(LINEAR, config.get("full_attention_interval", 4)))
    turn = partial_angles(config, tokens, head_sizes(config)[0])

    def mix_tokens(config, x, layer):
        if kinds[layer_number(layer)] == FULL:
            return _gated_attention(config, x, layer + "self_attn.", turn)
        name = layer + "linear_attn."
        return _delta_net(config, tokens, project(config, x, name), name)

    return blocks(config, tokens, mix_tokens, feed_forward)
