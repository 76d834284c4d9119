"""A pre-norm decoder with rotary positions and grouped-query attention, as Llama is."""

load("parts.star", "activation", "class_count", "dense_under", "under")
load("rope.star", "rope_angles")
load("sizes.star", "check_sizes")

PREFIXES = ["model.", "", "language_model.model.", "model.language_model."]

dense = dense_under(PREFIXES, False)

def norm(config, x, name, width = None):
    gain = weight(under(PREFIXES, name, ".weight"), width or x.width)
    return rms_norm(x, gain, config.get("rms_norm_eps", 1e-6), config.get("norm_offset", 0))

def head_sizes(config):
    """The width of a head, of the queries, and of the keys or the values."""
    heads = config["num_attention_heads"]
    dim = config.get("head_dim", config["hidden_size"] // heads)
    return dim, heads * dim, config.get("num_key_value_heads", heads) * dim

def project(config, x, name, biased = None):
    """The queries, keys and values."""
    _, wide, narrow = head_sizes(config)
    biased = config.get("attention_bias", False) if biased == None else biased
    return [dense(x, name + part, width, biased) for part, width in [("q_proj", wide), ("k_proj", narrow), ("v_proj", narrow)]]

def project_normed(config, x, name):
    """The same, with each head of the queries and keys normalised."""
    q, k, v = project(config, x, name)
    dim = head_sizes(config)[0]
    return norm(config, q, name + "q_norm", dim), norm(config, k, name + "k_norm", dim), v

def attend(config, qkv, name, turn, window = None, scale = None):
    dim = head_sizes(config)[0]
    q, k = [rope(x, turn, dim, config.get("rope_interleaved", False)) for x in qkv[:2]]
    mixed = attention(q, k, qkv[2], dim, scale, config.get("is_causal", True), window)
    return dense(mixed, name + "o_proj", config["hidden_size"], config.get("attention_bias", False))

def gated(config, x, layer):
    name, ffn, biased = layer + "mlp.", config["intermediate_size"], config.get("mlp_bias", False)
    gate, up = dense(x, name + "gate_proj", ffn, biased), dense(x, name + "up_proj", ffn, biased)
    return dense(activation(config.get("hidden_act", "silu"))(gate) * up, name + "down_proj", x.width, biased)

def mixture(config, x, name, parts, sizes, top, normalize):
    """parts names an expert's gate, up and down matrices. sizes is the experts' count and width."""
    if config.get("hidden_act", "silu") not in ("silu", "swish"):
        not_yet("experts with the activation %s" % config["hidden_act"])
    count, ffn = sizes
    gate, up, down = [under(PREFIXES, name + "experts.{}." + part, ".weight") for part in parts]
    scores = dense(x, name + "gate", count)
    return experts(x, scores, weight(gate, ffn, x.width), weight(up, ffn, x.width), weight(down, x.width, ffn), top, normalize)

def tables(config):
    """The embeddings and the head. A tied checkpoint may keep its one table under either name."""
    table, head = under(PREFIXES, "embed_tokens.weight"), ["lm_head.weight", "language_model.lm_head.weight"]
    if config.get("tie_word_embeddings", False):
        table, head = table + head, head + table
    return [weight(names, config["vocab_size"], config["hidden_size"]) for names in (table, head)]

def heads(config, x):
    x = norm(config, x, "norm")
    gives = {"hidden": x}
    headless = [a for a in config.get("architectures", []) if a.endswith(("Model", "Classification"))]
    if not headless or config.get("tie_word_embeddings", False):
        gives["logits"] = linear(x, tables(config)[1])
    if class_count(config):
        last = pool(x, "last", config.get("pad_token_id"))
        gives["classes"] = linear(last, weight("score.weight", class_count(config), x.width))
    return gives

def late_windows(config):
    """Qwen's windows: None for the layers that see everything."""
    layers = range(config["num_hidden_layers"])
    kinds = config.get("layer_types") or ["sliding_attention" if i >= config.get("max_window_layers", 28) else "" for i in layers]
    window = config.get("sliding_window") if config.get("use_sliding_window") else None
    return lambda i: window if kinds[i] == "sliding_attention" else None

def decoder(config, tokens, project = project, feed_forward = gated, window = lambda i: None, angles = rope_angles):
    check_sizes(config)
    turn = angles(config, tokens, head_sizes(config)[0])
    x = embed(tokens, tables(config)[0])
    for i in range(config["num_hidden_layers"]):
        layer = "layers.%d." % i
        qkv = project(config, norm(config, x, layer + "input_layernorm"), layer + "self_attn.")
        x = x + attend(config, qkv, layer + "self_attn.", turn, window(i))
        x = x + feed_forward(config, norm(config, x, layer + "post_attention_layernorm"), layer)
    return heads(config, x)
