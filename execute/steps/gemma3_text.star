"""The Gemma 3 models that take only text."""

load("gemma3.star", "gemma3")

def step(config, tokens):
    return gemma3(config, tokens)
