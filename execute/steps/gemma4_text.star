"""Gemma 4, saved without the halves for images and sound."""

load("gemma4.star", "gemma4")

def step(config, tokens):
    return gemma4(config, tokens)
