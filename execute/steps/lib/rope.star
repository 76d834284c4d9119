"""Rotary position angles, from the rope_parameters of config.json."""

def rope_angles(config, tokens, head_dim, partial = False):
    frequencies, gain = rope_frequencies(config, tokens, head_dim, partial)
    return angles(tokens, frequencies, gain)

def partial_angles(config, tokens, head_dim):
    """The angles of a family that may turn only the first part of each head."""
    return rope_angles(config, tokens, head_dim, partial = True)

def scale_by_position(config, tokens, q):
    """Queries that grow with each original context that lies before them, as in Llama 4."""
    params = config["rope_parameters"]
    if "llama_4_scaling_beta" not in params:
        not_yet("rope_parameters with no llama_4_scaling_beta, in this type of model")
    beta = params["llama_4_scaling_beta"]
    if not beta:
        return q
    trained = params["original_max_position_embeddings"]
    if tokens.context <= trained:
        return q
    factors = [[1 + beta * math.log(1 + i)] for i in range(math.ceil(tokens.context / trained))]
    return q * cycle(tokens, factors, trained)

def rope_frequencies(config, tokens, head_dim, partial = False):
    """The frequency of each pair of values, and the gain of their cosines and sines."""
    params = config.get("rope_parameters", {})
    kind, theta = params.get("rope_type", "default"), params.get("rope_theta", 10000.0)
    share = params.get("partial_rotary_factor", config.get("partial_rotary_factor", 1))
    if theta <= 0 or params.get("factor", 1) <= 0:
        fail("rope_theta and the RoPE factor must be positive")
    if kind == "proportional":
        # The pairs span the whole head, and the slow ones stand still.
        turning, factor = int(share * head_dim // 2), params.get("factor", 1)
        return [math.pow(theta, -2 * i / head_dim) / factor if i < turning else 0 for i in range(head_dim // 2)], 1
    if share != 1 and not partial:
        not_yet("a partial_rotary_factor")
    head_dim = int(head_dim * share)
    plain = [math.pow(theta, -i / head_dim) for i in range(0, head_dim, 2)]
    if kind == "default":
        return plain, 1
    if kind == "linear":
        return [f / params["factor"] for f in plain], 1
    if kind == "divisors":
        return _divided(plain, params["divisors"]), 1
    if kind not in ("llama3", "yarn", "longrope", "su"):
        not_yet("%s RoPE scaling" % kind)

    longest = config.get("max_position_embeddings", 2048)
    key = "original_max_position_embeddings"
    trained = config.get(key, params.get(key, longest))
    if kind in ("longrope", "su"):
        # A longer sequence would turn even its first tokens by the long factors.
        if tokens.context > trained:
            not_yet("LongRoPE past the %d positions of its short factors: lower --max-context" % trained)
        factor = max(params.get("factor", longest / trained), 1)
        gain = params.get("attention_factor", math.sqrt(1 + math.log(factor) / math.log(trained)))
        return _divided(plain, params["short_factor"]), gain

    # The others stretch the slow frequencies, keep the fast ones, and blend in between.
    if kind == "llama3":
        factor, gain = params["factor"], 1.0
        low, high = params["low_freq_factor"], params["high_freq_factor"]
        stretched = [1 - _ramp(trained * f / (2 * math.pi), low, high) for f in plain]
    else:
        if head_dim % 2:
            not_yet("yarn RoPE scaling of an odd number of values")
        factor = params.get("factor", longest / trained)
        gain = _yarn_gain(params, factor)
        low, high = _yarn_band(params, trained, theta, head_dim)
        stretched = [_ramp(i, low, high) for i in range(len(plain))]
    return [f * (1 - s + s / factor) for f, s in zip(plain, stretched)], gain

def _divided(frequencies, divisors):
    return [frequencies[i] / divisors[i] for i in range(len(frequencies))]

def _ramp(x, low, high):
    return max(0, min(1, (x - low) / ((high - low) or 0.001)))

def _yarn_band(params, trained, theta, head_dim):
    """The pairs that turn beta_fast and beta_slow times in the trained context."""
    low, high = [
        head_dim / 2 * math.log(trained / (2 * math.pi * turns), theta)
        for turns in (params.get("beta_fast") or 32, params.get("beta_slow") or 1)
    ]
    if params.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    return max(low, 0), min(high, head_dim - 1)

def _yarn_gain(params, factor):
    if "attention_factor" in params:
        return params["attention_factor"]
    growth = 0.1 * math.log(max(factor, 1))
    if params.get("mscale") and params.get("mscale_all_dim"):
        return (1 + growth * params["mscale"]) / (1 + growth * params["mscale_all_dim"])
    return 1 + growth
