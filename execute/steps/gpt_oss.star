"""gpt-oss: attention with sinks and a window in every other layer, and experts with biases and clamps."""

load("decoder.star", "attend", "blocks", "dense", "has", "head_sizes", "named", "project", "windows")
load("layers.star", "SLIDING", "layer_number", "periodic")
load("rope.star", "rope_angles")
load("sizes.star", "check_sizes")

def interleaved_experts(name, count, ffn, hidden):
    """The weights and the biases of the gate, up and down products, of which the first has the second too."""
    weights = [
        named(name + "gate_up_proj", 2 * ffn, hidden, transposed = True, stacked = count),
        None,
        named(name + "down_proj", hidden, ffn, transposed = True, stacked = count),
    ]
    gate_up = named(name + "gate_up_proj_bias", 2 * ffn, stacked = count)
    return weights, [gate_up, None, named(name + "down_proj_bias", hidden, stacked = count)]

def separate_experts(name, count, ffn, hidden):
    """The same as GGUF has them."""
    shapes = {"gate_proj": (ffn, hidden), "up_proj": (ffn, hidden), "down_proj": (hidden, ffn)}.items()
    weights = [named(name + part + ".weight", stacked = count, *shape) for part, shape in shapes]
    return weights, [named(name + part + ".bias", shape[0], stacked = count) for part, shape in shapes]

def feed_forward(config, x, layer):
    name, count = layer + "mlp.experts.", config["num_local_experts"]
    stored = separate_experts if has(name + "gate_proj.weight") else interleaved_experts
    (gate, up, down), biases = stored(name, count, config["intermediate_size"], x.width)
    return experts(
        x, dense(x, layer + "mlp.router", count, True), gate, up, down, config["num_experts_per_tok"], True,
        interleaved = up == None, biases = biases,
        limit = config["swiglu_limit"], slope = config["swiglu_alpha"], shift = 1,
    )

def step(config, tokens):
    check_sizes(config)
    turn = rope_angles(config, tokens, head_sizes(config)[0])
    window = windows(config, periodic(SLIDING, 2), config.get("sliding_window"))

    def self_attention(config, x, layer):
        name = layer + "self_attn."
        sinks = named(name + "sinks", config["num_attention_heads"])
        return attend(config, project(config, x, name), name, turn, window(layer_number(layer)), sinks = sinks)

    return blocks(config, tokens, self_attention, feed_forward)
