"""GLM-5, which differs from DeepSeek V3.2 only in its sizes and its indexer."""

load("deepseek.star", "deepseek_v32")

def step(config, tokens):
    return deepseek_v32(config, tokens)
