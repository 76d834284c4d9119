"""LFM2: most layers have a short, gated convolution in place of attention."""

load(
    "decoder.star", "dense", "gated_block", "head_sizes", "heads", "named", "norm", "project", "rotary_attention",
    "split", "tables",
)
load("layers.star", "CONVOLUTION", "FULL", "layer_kinds")
load("mixtures.star", "NUMBERED")
load("rope.star", "rope_angles")
load("sizes.star", "check_sizes")

def short_convolution(config, x, name):
    width, biased = x.width, config.get("conv_bias")
    before, after, y = split(x, name + "in_proj", [width] * 3, biased)
    taps = named(name + "conv.weight", width, config["conv_L_cache"])
    y = convolution(before * y, taps, named(name + "conv.bias", width) if biased else None)
    return dense(after * y, name + "out_proj", width, biased)

def self_attention(config, x, name, turn):
    q, k, v = project(config, x, name)
    dim = head_sizes(config)[0]
    qkv = norm(config, q, name + "q_layernorm", dim), norm(config, k, name + "k_layernorm", dim), v
    return dense(rotary_attention(config, qkv, turn), name + "out_proj", x.width)

def feed_forward_width(config):
    ffn = config.get("block_ff_dim", config["intermediate_size"])
    if not config.get("block_auto_adjust_ff_dim"):
        return ffn
    ffn = 2 * ffn // 3
    if "block_ffn_dim_multiplier" not in config:
        return ffn
    unit = config["block_multiple_of"]
    return (int(config["block_ffn_dim_multiplier"] * ffn) + unit - 1) // unit * unit

def step(config, tokens):
    tied = config.get("tie_embedding", config.get("tie_word_embeddings"))
    config = config | {"rms_norm_eps": config["norm_eps"], "hidden_act": "silu", "tie_word_embeddings": tied}
    check_sizes(config)
    full = config.get("full_attn_idxs")
    kinds = layer_kinds(config, [FULL, CONVOLUTION], lambda i: FULL if full == None or i in full else CONVOLUTION)
    turn, ffn = rope_angles(config, tokens, head_sizes(config)[0]), feed_forward_width(config)
    x = embed(tokens, tables(config)[0])
    for i, kind in enumerate(kinds):
        layer = "layers.%d." % i
        normed = norm(config, x, layer + "operator_norm")
        if kind == FULL:
            x = x + self_attention(config, normed, layer + "self_attn.", turn)
        else:
            x = x + short_convolution(config, normed, layer + "conv.")
        x = x + gated_block(config, norm(config, x, layer + "ffn_norm"), layer + "feed_forward.", ffn, NUMBERED)
    return heads(config, x, "embedding_norm")
