"""Qwen3-MoE: a Qwen3 in which some or all feed-forward blocks are mixtures of experts."""

load("decoder.star", "decoder", "gated", "mixture", "project_normed")

def feed_forward(config, x, layer):
    i, count = int(layer.split(".")[1]), config.get("num_experts", config.get("num_local_experts", 128))
    if not count or i in config.get("mlp_only_layers", []) or (i + 1) % config.get("decoder_sparse_step", 1):
        return gated(config, x, layer)
    names, sizes = ("gate_proj", "up_proj", "down_proj"), (count, config["moe_intermediate_size"])
    return mixture(config, x, layer + "mlp.", names, sizes, config.get("num_experts_per_tok", 8), config.get("norm_topk_prob", False))

def step(config, tokens):
    window = config.get("sliding_window") if config.get("use_sliding_window") else None
    return decoder(config, tokens, project_normed, feed_forward, lambda i: window)
