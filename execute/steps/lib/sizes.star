"""A check of the sizes that most families' config.json has."""

def check_sizes(config, *others):
    for key in (
        "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers",
        "num_attention_heads", "num_key_value_heads", "head_dim",
    ) + others:
        size = config.get(key, 1)
        if type(size) != "int" or size < 1 or size > 1 << 24:
            fail("%s is %s, and must be a whole number from 1 to %d" % (key, repr(size)[:40], 1 << 24))
