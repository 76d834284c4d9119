"""Ministral 3 and Mistral Medium 3.5: a Mistral whose queries grow with the position."""

load("mistral.star", "ministral3")

def step(config, tokens):
    return ministral3(config, tokens)
