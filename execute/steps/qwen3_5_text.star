"""The dense models from Qwen3.5 on, saved without the half for images."""

load("qwen3_5.star", "qwen3_5")

def step(config, tokens):
    return qwen3_5(config, tokens)
