"""MiniMax M2: a Mixtral with a sigmoid in its router, and one norm over all the heads of its queries or keys."""

load("decoder.star", "decoder", "dense", "expert_weights", "norm", "project", "routed", "vector")
load("mixtures.star", "NUMBERED", "sparse_block")
load("rope.star", "partial_angles")

def project_normed(config, x, name):
    q, k, v = project(config, x, name)
    return norm(config, q, name + "q_norm"), norm(config, k, name + "k_norm"), v

def step(config, tokens):
    def feed_forward(config, x, layer):
        name, count = sparse_block(layer), config["num_local_experts"]
        scores = sigmoid(dense(x, name + "gate", count))
        biased = scores + vector(tokens, name + "e_score_correction_bias", count)
        weights = expert_weights(name, NUMBERED, (count, config["intermediate_size"]), x.width)
        top = config["num_experts_per_tok"]
        return routed(config, x, scores, weights, top, True, softmax = False, choose_by = biased)

    if "rotary_dim" in config:
        config = {"partial_rotary_factor": config["rotary_dim"] / config["head_dim"]} | config
    return decoder(config, tokens, project_normed, feed_forward, angles = partial_angles)
