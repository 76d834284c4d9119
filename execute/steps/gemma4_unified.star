"""The Gemma 4 models that have no towers for images and sound, on text alone."""

load("gemma4.star", "gemma4_unified")
load("parts.star", "text_half")

def step(config, tokens):
    return gemma4_unified(text_half(config, tokens, config["text_config"].get("pad_token_id")), tokens)
