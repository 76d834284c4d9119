"""Granite's decoder: a Llama with multipliers for its embeddings, scores, residuals and logits."""

load("decoder.star", "attend", "head_sizes", "norm", "outputs", "project", "tables")
load("rope.star", "rope_angles")
load("sizes.star", "check_sizes")

def granite(config, tokens, feed_forward):
    check_sizes(config)
    turn = rope_angles(config, tokens, head_sizes(config)[0])
    table, head = tables(config)
    x = embed(tokens, table) * config["embedding_multiplier"]
    for i in range(config["num_hidden_layers"]):
        layer = "layers.%d." % i
        qkv = project(config, norm(config, x, layer + "input_layernorm"), layer + "self_attn.")
        mixed = attend(config, qkv, layer + "self_attn.", turn, scale = config["attention_multiplier"])
        x = x + mixed * config["residual_multiplier"]
        fed = feed_forward(config, norm(config, x, layer + "post_attention_layernorm"), layer)
        x = x + fed * config["residual_multiplier"]
    return outputs(config, norm(config, x, "norm"), lambda x: linear(x * (1 / config["logits_scaling"]), head))
