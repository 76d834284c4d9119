"""DeepSeek V4: several residual streams, and attention over a window and over summaries of all the blocks before."""

load("decoder.star", "expert_weights", "has", "outputs", "routed", "tables")
load("deepseek_v4_names.star", "tensor")
load("layers.star", "SLIDING", "check_indexer", "layer_kinds")
load("mixtures.star", "NUMBERED")
load("parts.star", "activation", "pieces", "total")
load("rope.star", "rope_frequencies")
load("sizes.star", "check_sizes")

SPARSE, HEAVY = "compressed_sparse_attention", "heavily_compressed_attention"

def dense(x, name, width, biased = False):
    return linear(x, tensor(name + ".weight", width, x.width), tensor(name + ".bias", width) if biased else None)

def norm(config, x, name):
    return rms_norm(x, tensor(name + ".weight", x.width), config["rms_norm_eps"])

def kinds_of_layers(config):
    """The kinds of attention and of mixture. The config's lists may go on to layers that only draft tokens."""
    count, ratios = config["num_hidden_layers"], config.get("compress_ratios")
    lists = {key: config[key][:count] for key in ("layer_types", "mlp_layer_types") if key in config}
    lists["num_hidden_layers"] = count

    def attention_kind(i):
        if ratios:
            return {0: SLIDING, 4: SPARSE, 128: HEAVY}.get(ratios[i], ratios[i])
        return SPARSE if i > 2 and i % 2 else HEAVY

    mixture_kind = lambda i: "hash_moe" if i < config.get("num_hash_layers", 3) else "moe"
    return zip(
        layer_kinds(lists, [SLIDING, SPARSE, HEAVY], attention_kind),
        layer_kinds(lists, ["hash_moe", "moe"], mixture_kind, "mlp_layer_types"),
    )

def block_size(config, kind):
    """How many tokens one summary stands for."""
    rates = config.get("compress_rates", {SPARSE: 4, HEAVY: 128})
    return config.get("compress_rate_csa" if kind == SPARSE else "compress_rate_hca") or rates[kind]

def rotations(config, tokens, kind):
    """The width that turns, and the angles that turn a token, turn it back, and turn a summary by its start."""
    params, label = config["rope_parameters"], "main" if kind == SLIDING else "compress"
    if "main" in params and "compress" in params:
        params = {"partial_rotary_factor": 1} | params[label]
    else:
        share = config["qk_rope_head_dim"] / config["head_dim"] if "qk_rope_head_dim" in config else 1 / 8
        if kind == SLIDING:
            params = {"rope_theta": config["rope_theta"]}
        else:
            gain = {"attention_factor": 1} if params.get("rope_type") == "yarn" else {}
            params = gain | params | {"rope_theta": config["compress_rope_theta"]}
        params["partial_rotary_factor"] = config.get("partial_rotary_factor", share)
    frequencies, gain = rope_frequencies(config | {"rope_parameters": params}, tokens, config["head_dim"], True)
    if kind == SPARSE and 2 * len(frequencies) > config["index_head_dim"]:
        fail("RoPE turns more values than the index_head_dim has")
    return {
        "width": 2 * len(frequencies),
        "forth": angles(tokens, frequencies, gain),
        "back": angles(tokens, [-f for f in frequencies], gain),
        "block": None if kind == SLIDING else angles(tokens, frequencies, gain, 1 - block_size(config, kind)),
    }

def turn_ends(x, dim, width, turn):
    """x, with the last width values of each head replaced by the function turn of them."""
    if width == dim:
        return turn(x)
    still, ends = pieces(x, dim - width, width, group = dim)
    return join(still, turn(ends), x.width // dim)

def summaries(config, tokens, x, name, kind):
    every, width = block_size(config, kind), config["head_dim"] * (2 if kind == SPARSE else 1)
    if kind == SPARSE:
        check_indexer(tokens, (config["index_topk"] + 1) * every - 1)
    scores = dense(x, name + "gate_proj", width) + cycle(tokens, tensor(name + "position_bias", every, width))
    return norm(config, compress(dense(x, name + "kv_proj", width), scores, every, kind == SPARSE), name + "kv_norm")

def self_attention(config, tokens, x, name, kind, turns):
    heads, dim, width = config["num_attention_heads"], config["head_dim"], turns["width"]

    def turned(y, how):
        return turn_ends(y, dim, width, lambda ends: rope(ends, turns[how], width, interleaved = True))

    def turn_back(ends):
        # The keys are the values too, so the result has their pairs in halves, and must make them neighbours again.
        first, second = pieces(rope(ends, turns["back"], width), width // 2, width // 2, group = width)
        return join(first, second, first.width)

    q = norm(config, dense(x, name + "q_a_proj", config["q_lora_rank"]), name + "q_a_norm")
    q = rms_norm(dense(q, name + "q_b_proj", heads * dim), None, config["rms_norm_eps"], group = dim)
    latent = norm(config, dense(x, name + "kv_proj", dim), name + "kv_norm")
    options = {"window": config["sliding_window"], "sinks": tensor(name + "sinks", heads)}
    if kind != SLIDING:
        options["summaries"] = turned(summaries(config, tokens, x, name + "compressor.", kind), "block")
        options["every"] = block_size(config, kind)
    mixed = latent_attention(turned(q, "forth"), turned(latent, "forth"), dim, 1 / math.sqrt(dim), **options)
    groups = config["o_groups"]
    grouped = tensor(name + "o_a_proj.weight", groups * config["o_lora_rank"], mixed.width // groups)
    return dense(head_linear(turn_ends(mixed, dim, width, turn_back), grouped, groups), name + "o_b_proj", x.width)

def mixture(config, tokens, x, layer, kind):
    name = layer + ("ffn." if has(layer + "ffn.gate.weight") else "mlp.")
    count, top, ffn = config["n_routed_experts"], config["num_experts_per_tok"], config["moe_intermediate_size"]
    scores, function = dense(x, name + "gate", count), config["scoring_func"]
    scores = sqrt(softplus(scores)) if function == "sqrtsoftplus" else activation(function)(scores)
    if kind == "hash_moe":
        choice = {"chosen": embed(tokens, tensor(name + "gate.tid2eid", config["vocab_size"], top))}
    else:
        choice = {"choose_by": scores + cycle(tokens, tensor(name + "gate.e_score_correction_bias", count))}
    limit, weights = config["swiglu_limit"], expert_weights(name, NUMBERED, (count, ffn), x.width)
    y = routed(config, x, scores, weights, top, True, softmax = False, limit = limit, **choice)

    shared, biased = layer + "mlp.shared_experts.", config.get("mlp_bias")
    gate = activation(config["hidden_act"])(clamp(dense(x, shared + "gate_proj", ffn, biased), high = limit))
    up = clamp(dense(x, shared + "up_proj", ffn, biased), -limit, limit)
    return y * config["routed_scaling_factor"] + dense(gate * up, shared + "down_proj", x.width, biased)

def stream_scores(config, tokens, streams, name, widths):
    """The scores from which the weights of the streams are made, in parts that each have a scale."""
    scores = linear(rms_norm(streams, None, config["rms_norm_eps"]), tensor(name + "fn", total(widths), streams.width))
    scales = pieces(cycle(tokens, tensor(name + "scale", len(widths))), *[1] * len(widths))
    bases = pieces(cycle(tokens, tensor(name + "base", scores.width)), *widths)
    return [part * scale + base for part, scale, base in zip(pieces(scores, *widths), scales, bases)]

def connected(config, tokens, streams, name, block):
    """The streams after a block, which reads a mixture of them and adds to each."""
    count, eps = config["hc_mult"], config["hc_eps"]
    read, write, carry = stream_scores(config, tokens, streams, name, [count, count, count * count])
    y = block(mix(streams, sigmoid(read) + eps, count))
    carry = sinkhorn(carry, max(config["hc_sinkhorn_iters"], 1), eps)
    return mix(y, sigmoid(write) * 2, 1) + mix(streams, carry, count)

def step(config, tokens):
    check_sizes(config, "hc_mult", "o_groups", "o_lora_rank", "q_lora_rank")
    kinds, count = kinds_of_layers(config), config["hc_mult"]
    turns = {kind: rotations(config, tokens, kind) for kind in dict(kinds)}
    table, head = tables(config, ["embed_tokens.weight", "embed.weight"], ["lm_head.weight", "head.weight"])
    streams = mix(embed(tokens, table), cycle(tokens, [1] * count), 1)
    for i, (attention_kind, mixture_kind) in enumerate(kinds):
        layer = "layers.%d." % i

        def attend(x):
            x = norm(config, x, layer + "input_layernorm")
            return self_attention(config, tokens, x, layer + "self_attn.", attention_kind, turns[attention_kind])

        def feed_forward(x):
            return mixture(config, tokens, norm(config, x, layer + "post_attention_layernorm"), layer, mixture_kind)

        streams = connected(config, tokens, streams, layer + "attn_hc.", attend)
        streams = connected(config, tokens, streams, layer + "ffn_hc.", feed_forward)
    read = stream_scores(config, tokens, streams, "hc_head.hc_", [count])[0]
    x = mix(streams, sigmoid(read) + config["hc_eps"], count)
    return outputs(config, norm(config, x, "norm"), lambda x: linear(x, head))
