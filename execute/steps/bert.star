"""BERT, and the models that are saved as one, such as MiniLM and E5."""

load("encoder.star", "encoder")

def step(config, tokens):
    return encoder(config, tokens, ["bert.", ""], 0, ("pooler.dense", "classifier"))
