"""Qwen3: a Llama that normalises each head of its queries and keys."""

load("decoder.star", "decoder", "late_windows", "project_normed")

def step(config, tokens):
    return decoder({"head_dim": 128} | config, tokens, project = project_normed, window = late_windows(config))
