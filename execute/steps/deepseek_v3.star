"""DeepSeek V3 and R1."""

load("deepseek.star", "deepseek_v3")

def step(config, tokens):
    return deepseek_v3(config, tokens)
