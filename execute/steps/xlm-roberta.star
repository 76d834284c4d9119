"""XLM-RoBERTa, which differs from RoBERTa only in its tokenizer."""

load("encoder.star", "roberta")

def step(config, tokens):
    return roberta(config, tokens)
