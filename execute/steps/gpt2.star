"""GPT-2: a pre-norm decoder with learned positions."""

load("parts.star", "activation", "class_count", "layer_norm_under", "under")
load("sizes.star", "check_sizes")

PREFIXES = ["transformer.", ""]

def step(config, tokens):
    check_sizes(config, "n_embd", "n_head", "n_layer", "n_inner", "n_positions")
    hidden, vocabulary = config["n_embd"], config["vocab_size"]
    head_dim, act = hidden // config["n_head"], activation(config.get("activation_function", "gelu_new"))
    norm = layer_norm_under(PREFIXES, config.get("layer_norm_epsilon", 1e-5))
    if config.get("add_cross_attention"):
        not_yet("cross-attention")

    # A Conv1D is a Linear that stores its matrix transposed.
    def conv(x, name, width, parts = 1):
        w = weight(under(PREFIXES, name, ".weight"), parts * width, x.width, transposed = config.get("conv1d", True))
        b = weight(under(PREFIXES, name, ".bias"), parts * width)
        return [linear(x, rows(w, i * width, width), rows(b, i * width, width)) for i in range(parts)]

    table, head = under(PREFIXES, "wte.weight"), ["lm_head.weight"]
    if config.get("tie_word_embeddings", True):
        table, head = table + head, head + table
    places = weight(under(PREFIXES, "wpe.weight"), config.get("n_positions", 1024), hidden)
    x = embed(tokens, weight(table, vocabulary, hidden)) + positions(tokens, places)
    for i in range(config["n_layer"]):
        layer = "h.%d." % i
        scale = 1 / math.sqrt(head_dim) if config.get("scale_attn_weights", True) else 1
        if config.get("scale_attn_by_inverse_layer_idx"):
            scale /= i + 1
        q, k, v = conv(norm(x, layer + "ln_1"), layer + "attn.c_attn", hidden, 3)
        mixed = attention(q, k, v, head_dim, scale, config.get("is_causal", True))
        x = x + conv(mixed, layer + "attn.c_proj", hidden)[0]
        wide = conv(norm(x, layer + "ln_2"), layer + "mlp.c_fc", config.get("n_inner", 4 * hidden))[0]
        x = x + conv(act(wide), layer + "mlp.c_proj", hidden)[0]
    x = norm(x, "ln_f")
    gives = {"hidden": x, "logits": linear(x, weight(head, vocabulary, hidden))}
    if class_count(config):
        last = pool(x, "last", config.get("pad_token_id"))
        gives["classes"] = linear(last, weight("score.weight", class_count(config), hidden))
    return gives
