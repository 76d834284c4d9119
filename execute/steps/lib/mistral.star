"""Mistral's dense decoders: Llamas that may see only a window of the tokens before each."""

load("decoder.star", "decoder", "project")
load("rope.star", "scale_by_position")

def mistral(config, tokens, project = project):
    return decoder(config, tokens, project, window = lambda i: config.get("sliding_window"))

def ministral3(config, tokens):
    def project_scaled(config, x, name):
        q, k, v = project(config, x, name)
        return scale_by_position(config, tokens, q), k, v

    return mistral(config, tokens, project_scaled)
