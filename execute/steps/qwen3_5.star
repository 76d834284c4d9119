"""The text half of the dense models from Qwen3.5 on."""

load("qwen3_5.star", "qwen3_5")

def step(config, tokens):
    return qwen3_5(config["text_config"], tokens)
