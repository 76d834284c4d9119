"""The mixtures from Qwen3.5 on, saved without the half for images."""

load("qwen3_5.star", "qwen3_5", "shared_mixture")

def step(config, tokens):
    return qwen3_5(config, tokens, shared_mixture)
