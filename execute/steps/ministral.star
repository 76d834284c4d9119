"""Ministral: a Mistral whose layer_types say which layers have the window."""

load("decoder.star", "decoder", "windows")
load("layers.star", "SLIDING")

def step(config, tokens):
    return decoder(config, tokens, window = windows(config, lambda i: SLIDING, config.get("sliding_window")))
