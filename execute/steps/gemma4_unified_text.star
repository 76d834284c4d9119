"""The Gemma 4 models that have no towers, saved without their embeddings of images and sound."""

load("gemma4.star", "gemma4_unified")

def step(config, tokens):
    return gemma4_unified(config, tokens)
