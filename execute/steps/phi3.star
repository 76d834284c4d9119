"""Phi-3 and Phi-4: a Mistral that stores its products joined, and may turn only part of each head."""

load("decoder.star", "PREFIXES", "decoder", "dense", "head_sizes")
load("parts.star", "activation", "under")
load("rope.star", "rope_angles")

def split(x, name, widths):
    starts = [0]
    for width in widths:
        starts.append(starts[-1] + width)
    joined = weight(under(PREFIXES, name, ".weight"), starts[-1], x.width)
    return [linear(x, rows(joined, start, width)) for start, width in zip(starts, widths)]

def project(config, x, name):
    _, wide, narrow = head_sizes(config)
    return split(x, name + "qkv_proj", [wide, narrow, narrow])

def feed_forward(config, x, layer):
    gate, up = split(x, layer + "mlp.gate_up_proj", [config["intermediate_size"]] * 2)
    return dense(activation(config.get("hidden_act", "silu"))(gate) * up, layer + "mlp.down_proj", x.width)

def step(config, tokens):
    config = {"rms_norm_eps": 1e-5} | config | {"attention_bias": False}
    partly = lambda config, tokens, head_dim: rope_angles(config, tokens, head_dim, partial = True)
    return decoder(config, tokens, project, feed_forward, lambda i: config.get("sliding_window"), partly)
