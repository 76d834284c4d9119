"""Phi-3 and Phi-4: a Mistral that stores its products joined, and may turn only part of each head."""

load("decoder.star", "decoder", "dense", "head_sizes", "split")
load("parts.star", "activation")
load("rope.star", "partial_angles")

def project(config, x, name):
    _, wide, narrow = head_sizes(config)
    return split(x, name + "qkv_proj", [wide, narrow, narrow])

def feed_forward(config, x, layer):
    gate, up = split(x, layer + "mlp.gate_up_proj", [config["intermediate_size"]] * 2)
    return dense(activation(config.get("hidden_act", "silu"))(gate) * up, layer + "mlp.down_proj", x.width)

def step(config, tokens):
    config = {"rms_norm_eps": 1e-5} | config | {"attention_bias": False}
    return decoder(config, tokens, project, feed_forward, lambda i: config.get("sliding_window"), partial_angles)
