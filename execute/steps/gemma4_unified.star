"""The Gemma 4 models that have no towers for images and sound, on text alone."""

load("gemma4.star", "gemma4_unified")

def step(config, tokens):
    return gemma4_unified(config["text_config"], tokens)
