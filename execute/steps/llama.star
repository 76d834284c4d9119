"""Llama, and the models that are saved as one, such as SmolLM."""

load("decoder.star", "decoder")

def step(config, tokens):
    return decoder(config, tokens)
