"""gpt-oss: attention with sinks and a window in every other layer, and experts with biases and clamps."""

load("decoder.star", "attend", "blocks", "dense", "head_sizes", "named", "project", "windows")
load("layers.star", "SLIDING", "layer_number", "periodic")
load("rope.star", "rope_angles")
load("sizes.star", "check_sizes")

def feed_forward(config, x, layer):
    name, count, ffn = layer + "mlp.experts.", config["num_local_experts"], config["intermediate_size"]
    gate_up = named(name + "gate_up_proj", 2 * ffn, x.width, transposed = True, stacked = count)
    down = named(name + "down_proj", x.width, ffn, transposed = True, stacked = count)
    biases = [
        named(name + "gate_up_proj_bias", 2 * ffn, stacked = count),
        None,
        named(name + "down_proj_bias", x.width, stacked = count),
    ]
    return experts(
        x, dense(x, layer + "mlp.router", count, True), gate_up, None, down, config["num_experts_per_tok"], True,
        interleaved = True, biases = biases, limit = config["swiglu_limit"], slope = config["swiglu_alpha"], shift = 1,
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
