"""Kimi K2, which is a DeepSeek V3 of other sizes."""

load("deepseek.star", "deepseek_v3")

def step(config, tokens):
    return deepseek_v3(config, tokens)
