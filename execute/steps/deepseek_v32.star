"""DeepSeek V3.2, in the contexts where its sparse attention keeps every token."""

load("deepseek.star", "deepseek_v32")

def step(config, tokens):
    return deepseek_v32(config, tokens)
