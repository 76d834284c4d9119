"""Qwen3-MoE: a Qwen3 in which some or all feed-forward blocks are mixtures of experts."""

load("decoder.star", "GATED", "decoder", "gated", "mixture", "project_normed")
load("mixtures.star", "is_sparse")

def feed_forward(config, x, layer):
    count = config.get("num_experts", config.get("num_local_experts", 128))
    if not is_sparse(config, layer, count):
        return gated(config, x, layer)
    sizes, top = (count, config["moe_intermediate_size"]), config.get("num_experts_per_tok", 8)
    return mixture(config, x, layer + "mlp.", GATED, sizes, top, config.get("norm_topk_prob"))

def step(config, tokens):
    window = config.get("sliding_window") if config.get("use_sliding_window") else None
    return decoder(config, tokens, project_normed, feed_forward, lambda i: window)
