"""Mixtral: a Mistral whose feed-forward blocks are mixtures of experts."""

load("decoder.star", "decoder", "mixture")

def feed_forward(config, x, layer):
    sizes = config.get("num_local_experts", 8), config["intermediate_size"]
    return mixture(config, x, layer + "block_sparse_moe.", ("w1", "w3", "w2"), sizes, config.get("num_experts_per_tok", 2), True)

def step(config, tokens):
    config = {"rms_norm_eps": 1e-5} | config
    return decoder(config, tokens, feed_forward = feed_forward, window = lambda i: config.get("sliding_window"))
