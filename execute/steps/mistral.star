"""Mistral: a Llama that may see only a window of the tokens before each."""

load("decoder.star", "decoder")

def step(config, tokens):
    return decoder(config, tokens, window = lambda i: config.get("sliding_window"))
