"""The text half of Gemma 4."""

load("gemma4.star", "gemma4")

def step(config, tokens):
    return gemma4(config["text_config"], tokens)
