"""Nemotron-H and Nemotron 3. A layer is one block: Mamba2, attention with no positions, an MLP or a mixture."""

load("decoder.star", "dense", "has", "head_sizes", "named", "norm", "outputs", "project", "split", "tables", "vector")
load("layers.star", "FULL", "LINEAR", "layer_kinds")
load("mixtures.star", "sigmoid_routing")
load("parts.star", "activation", "activation_name", "pieces")
load("sizes.star", "check_sizes")

LETTERS = {"M": LINEAR, "*": FULL, "-": "mlp", "E": "moe"}
OLD_KEYS = {
    "mamba_n_groups": "n_groups", "mamba_d_conv": "conv_kernel",
    "mamba_dt_limit": "time_step_limit", "mamba_conv_bias": "use_conv_bias",
}

def mamba(config, tokens, x, name):
    heads, groups, key_dim = config["mamba_num_heads"], config["n_groups"], config["ssm_state_size"]
    values, keys, biased = heads * config["mamba_head_dim"], groups * key_dim, config.get("use_bias")
    gate, vkq, step = split(x, name + "in_proj", [values, values + 2 * keys, heads], biased)
    bias = named(name + "conv1d.bias", vkq.width) if config.get("use_conv_bias") else None
    vkq = convolution(vkq, named(name + "conv1d.weight", vkq.width, config["conv_kernel"]), bias)
    v, k, q = pieces(activation(config["mamba_hidden_act"])(vkq), values, keys, keys)
    step = softplus(step + vector(tokens, name + "dt_bias", heads))
    decay = step * (exp(vector(tokens, name + "A_log", heads)) * -1)
    mixed = recurrence(q, k, v, decay, step, key_dim) + v * vector(tokens, name + "D", heads)
    normed = rms_norm(mixed * silu(gate), None, config["rms_norm_eps"], group = values // groups)
    return dense(normed * vector(tokens, name + "norm.weight", values), name + "out_proj", x.width, biased)

def self_attention(config, _tokens, x, name):
    q, k, v = project(config, x, name, False)
    return dense(attention(q, k, v, head_sizes(config)[0]), name + "o_proj", x.width)

def mlp(config, _tokens, x, name, ffn = None):
    biased = config.get("mlp_bias")
    wide = dense(x, name + "up_proj", ffn or config["intermediate_size"], biased)
    return dense(activation(config["mlp_hidden_act"])(wide), name + "down_proj", x.width, biased)

def mixture(config, tokens, x, name):
    """The experts have no gate, and may work on a narrower tensor than x."""
    scores, options = sigmoid_routing(config, tokens, x, name)
    latent, ffn, biased = config.get("moe_latent_size"), config["moe_intermediate_size"], config.get("mlp_bias")
    y = dense(x, name + "fc1_latent_proj", latent, biased) if latent else x
    pattern, stacked = ("experts.%s", scores.width) if has(name + "experts.up_proj") else ("experts.{}.%s.weight", None)
    up = named(name + pattern % "up_proj", ffn, y.width, stacked = stacked)
    down = named(name + pattern % "down_proj", y.width, ffn, stacked = stacked)
    top, normalize = config["num_experts_per_tok"], bool(config.get("norm_topk_prob"))
    options["activation"] = activation_name(config["mlp_hidden_act"])
    y = experts(y, scores, up, None, down, top, normalize, **options) * config["routed_scaling_factor"]
    if latent:
        y = dense(y, name + "fc2_latent_proj", x.width, biased)
    return y + mlp(config, tokens, x, name + "shared_experts.", config["moe_shared_expert_intermediate_size"])

BLOCKS = {LINEAR: mamba, FULL: self_attention, "mlp": mlp, "moe": mixture}

def block_kinds(config):
    pattern = config.get("hybrid_override_pattern", "ME*-")
    kinds = config.get("layers_block_type") or [LETTERS.get(letter, letter) for letter in pattern.elems()]

    # transformers counts the list, whatever num_hidden_layers says.
    return layer_kinds({"num_hidden_layers": len(kinds)}, BLOCKS, lambda i: kinds[i], "layers_block_type")

def step(config, tokens):
    # transformers ties this family's tables under no setting.
    config = config | {"rms_norm_eps": config["layer_norm_epsilon"], "tie_word_embeddings": False}
    config |= {key: config[old] for old, key in OLD_KEYS.items() if old in config}
    check_sizes(config, "mamba_num_heads", "mamba_head_dim", "n_groups", "ssm_state_size")
    if config.get("time_step_limit", [0, float("inf")]) != [0, float("inf")]:
        # transformers holds the steps of a prompt within it, but not those of the tokens that it generates.
        not_yet("a time_step_limit other than 0 to infinity")
    table, head = tables(config, ["embeddings.weight"])
    x = embed(tokens, table)
    for i, kind in enumerate(block_kinds(config)):
        layer = "layers.%d." % i
        x = x + BLOCKS[kind](config, tokens, norm(config, x, layer + "norm"), layer + "mixer.")
    return outputs(config, norm(config, x, "norm_f"), lambda x: linear(x, head))
