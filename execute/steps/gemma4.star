"""The text half of Gemma 4."""

load("gemma4.star", "gemma4")
load("parts.star", "text_half")

def step(config, tokens):
    return gemma4(text_half(config, tokens, config["text_config"].get("pad_token_id")), tokens)
