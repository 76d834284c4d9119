"""GLM-4.7-Flash: a DeepSeek V3 with one dense layer, unless it lists others."""

load("deepseek.star", "listed_mixtures")

def step(config, tokens):
    return listed_mixtures(config, tokens, lambda i: i > 0)
