"""RoBERTa: a BERT with its own positions and head."""

load("encoder.star", "roberta")

def step(config, tokens):
    return roberta(config, tokens)
