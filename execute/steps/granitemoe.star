"""The Granite models whose feed-forward blocks are mixtures of experts."""

load("decoder.star", "dense", "fused_experts", "has", "routed")
load("granite.star", "granite")

# These are the names of the router and the experts as published, and as transformers 5 has them.
PUBLISHED = "router.layer", "input_linear.weight", "output_linear.weight"
RENAMED = "router", "experts.gate_up_proj", "experts.down_proj"

def feed_forward(config, x, layer):
    name, count = layer + "block_sparse_moe.", config["num_local_experts"]
    router, gate_up, down = [name + part for part in (RENAMED if has(name + RENAMED[1]) else PUBLISHED)]
    weights = fused_experts(gate_up, down, (count, config["intermediate_size"]), x.width)
    return routed(config, x, dense(x, router, count), weights, config["num_experts_per_tok"], True)

def step(config, tokens):
    return granite(config, tokens, feed_forward)
