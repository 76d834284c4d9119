"""The dense Granite models."""

load("decoder.star", "gated")
load("granite.star", "granite")

def step(config, tokens):
    return granite(config, tokens, gated)
