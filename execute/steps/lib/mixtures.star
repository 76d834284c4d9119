"""The mixtures of experts that several families have."""

load("decoder.star", "GATED", "dense", "expert_weights", "gated", "gated_block", "has", "routed", "vector")
load("layers.star", "layer_number")

NUMBERED = ("w1", "w3", "w2")

def sparse_block(layer):
    """The prefix of a mixture that has Mixtral's names, which transformers 5 changed."""
    return layer + ("mlp." if has(layer + "mlp.gate.weight") else "block_sparse_moe.")

def is_sparse(config, layer, count):
    """Whether a layer of a Qwen that has count experts uses them."""
    i = layer_number(layer)
    return count and i not in config.get("mlp_only_layers", []) and (i + 1) % config.get("decoder_sparse_step", 1) == 0

def groups(config):
    return {"groups": config["n_group"], "top_groups": config["topk_group"]}

def sigmoid_routing(config, tokens, x, name):
    """The scores and the options of DeepSeek V3's router. Its bias takes part in the choice, but not in the weights."""
    count = config["n_routed_experts"]
    scores = sigmoid(dense(x, name + "gate", count))
    biased = scores + vector(tokens, name + "gate.e_score_correction_bias", count)
    return scores, {"softmax": False, "choose_by": biased} | groups(config)

def deepseek_feed_forward(tokens, sparse, routing = sigmoid_routing):
    """A feed-forward block that is routed and shared experts in layer i if sparse(i), and else is dense."""
    def feed_forward(config, x, layer):
        if not sparse(layer_number(layer)):
            return gated(config, x, layer)
        name, ffn = layer + "mlp.", config["moe_intermediate_size"]
        scores, options = routing(config, tokens, x, name)
        weights = expert_weights(name, GATED, (scores.width, ffn), x.width)
        y = routed(config, x, scores, weights, config["num_experts_per_tok"], config.get("norm_topk_prob"), **options)
        y = y * config["routed_scaling_factor"]
        if not config["n_shared_experts"]:
            return y
        return y + gated_block(config, x, name + "shared_experts.", ffn * config["n_shared_experts"])
    return feed_forward

def after_dense_layers(config):
    return lambda i: i >= config["first_k_dense_replace"]
