"""Mixtral: a Mistral whose feed-forward blocks are mixtures of experts."""

load("decoder.star", "decoder", "mixture")
load("mixtures.star", "NUMBERED", "sparse_block")

def feed_forward(config, x, layer):
    sizes = config.get("num_local_experts", 8), config["intermediate_size"]
    return mixture(config, x, sparse_block(layer), NUMBERED, sizes, config.get("num_experts_per_tok", 2), True)

def step(config, tokens):
    config = {"rms_norm_eps": 1e-5} | config
    return decoder(config, tokens, feed_forward = feed_forward, window = lambda i: config.get("sliding_window"))
