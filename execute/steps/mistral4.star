"""Mistral Small 4: a DeepSeek V3 with a softmax in its router, and queries that grow with the position."""

load("deepseek.star", "mistral4")

def step(config, tokens):
    return mistral4(config, tokens)
