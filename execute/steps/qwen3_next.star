"""Qwen3-Next: a Qwen3.5 mixture whose delta net stores its products joined, head by head."""

load("decoder.star", "dense", "gated")
load("mixtures.star", "is_sparse")
load("parts.star", "pieces", "total")
load("qwen3_5.star", "delta_sizes", "qwen3_5", "shared_mixture")

def project(config, x, name):
    keys, values, heads = delta_sizes(config)
    groups = config["linear_num_key_heads"]

    def split(part, widths):
        joined = dense(x, name + part, total(widths))
        return pieces(joined, group = joined.width // groups, *[width // groups for width in widths])

    q, k, v, gate = split("in_proj_qkvz", [keys, keys, values, values])
    return [join(join(q, k), v), gate] + split("in_proj_ba", [heads, heads])

def feed_forward(config, x, layer):
    if is_sparse(config, layer, config["num_experts"]):
        return shared_mixture(config, x, layer, config.get("norm_topk_prob"))
    return gated(config, x, layer)

def step(config, tokens):
    return qwen3_5(config, tokens, feed_forward, project)
