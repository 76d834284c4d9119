"""Ministral: a Mistral whose layer_types say which layers have the window."""

load("decoder.star", "decoder")

def step(config, tokens):
    kinds = config.get("layer_types")
    return decoder(config, tokens, window = lambda i: config.get("sliding_window") if not kinds or kinds[i] == "sliding_attention" else None)
