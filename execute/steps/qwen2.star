"""Qwen2 and 2.5: a Llama with biases on the queries, keys and values."""

load("decoder.star", "decoder", "late_windows", "project")

def step(config, tokens):
    biased = lambda config, x, name: project(config, x, name, True)
    return decoder(config | {"attention_bias": False}, tokens, project = biased, window = late_windows(config))
