"""Mistral: a Llama that may see only a window of the tokens before each."""

load("mistral.star", "mistral")

def step(config, tokens):
    return mistral(config, tokens)
