"""The text half of the mixtures from Qwen3.5 on."""

load("qwen3_5.star", "qwen3_5", "shared_mixture")

def step(config, tokens):
    return qwen3_5(config["text_config"], tokens, shared_mixture)
