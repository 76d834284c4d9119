"""GLM-4.5 to 4.7: a Llama with DeepSeek V3's experts, which turns only part of each head."""

load("decoder.star", "decoder", "project", "project_normed")
load("mixtures.star", "after_dense_layers", "deepseek_feed_forward")
load("rope.star", "partial_angles")

def step(config, tokens):
    # The queries, keys and values may have a bias, but the product after them never has one.
    biased = config.get("attention_bias", False)
    own = project_normed if config.get("use_qk_norm") else project
    return decoder(
        config | {"attention_bias": False},
        tokens,
        project = lambda config, x, name: own(config, x, name, biased),
        feed_forward = deepseek_feed_forward(tokens, after_dense_layers(config)),
        angles = partial_angles,
    )
