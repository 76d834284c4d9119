"""The text half of the Gemma 3 models that also take images."""

load("gemma3.star", "gemma3")

def step(config, tokens):
    return gemma3(config["text_config"], tokens)
