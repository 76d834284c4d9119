# The forms in which a matrix is stored, and the parts that several families share.
# A form takes a module's name and its weight's rows and columns, and returns the module's tensors.

def ceil(n, block):
    return (n + block - 1) // block

def tensor(name, type, *shape):
    return {name: (type, shape)}

def under(prefix, tensors):
    return {prefix + name: value for name, value in tensors.items()}

def join(parts):
    whole = {}
    for part in parts:
        whole.update(part)
    return whole

def bf16(name, *shape):
    return tensor(name + ".weight", "BF16", *shape)

def biased(name, *shape):
    return bf16(name, *shape) | tensor(name + ".bias", "BF16", shape[0])

def block_fp8(scale_type, scale_name = ".weight_scale_inv"):
    def form(name, rows, columns):
        scales = tensor(name + scale_name, scale_type, ceil(rows, 128), ceil(columns, 128))
        return tensor(name + ".weight", "F8_E4M3", rows, columns) | scales

    return form

BLOCK_FP8 = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}

def int4(shape_type):
    def form(name, rows, columns):
        return join([
            tensor(name + ".weight_packed", "I32", rows, columns // 8),
            tensor(name + ".weight_scale", "BF16", rows, columns // 32),
            tensor(name + ".weight_shape", shape_type, 2),
        ])

    return form

def compressed_tensors(format, weights, ignore, inputs = None):
    usual = {
        "actorder": None, "block_structure": None, "dynamic": False, "group_size": None, "observer": "minmax",
        "observer_kwargs": {}, "symmetric": True,
    }
    group = {
        "targets": ["Linear"], "weights": usual | weights, "output_activations": None,
        "input_activations": inputs and usual | inputs,
    }
    return {
        "quant_method": "compressed-tensors", "quantization_status": "compressed", "format": format,
        "config_groups": {"group_0": group}, "ignore": ignore, "kv_cache_scheme": None,
    }

def int4_config(ignore):
    weights = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32}
    return compressed_tensors("pack-quantized", weights, ignore)

def norms(width, *names):
    return join([bf16(name, width) for name in names])

def layer_norms(width):
    return norms(width, "input_layernorm", "post_attention_layernorm")

def mlp(prefix, form, hidden, inner, names = ("gate_proj", "up_proj", "down_proj")):
    gate, up, down = names
    return under(prefix, form(gate, inner, hidden) | form(up, inner, hidden) | form(down, hidden, inner))

def each(count):
    """Stands in a name for every number below the count."""
    return "{%d}" % count

def fused_experts(prefix, count, hidden, inner):
    gate_up = tensor(prefix + "gate_up_proj", "BF16", count, 2 * inner, hidden)
    return gate_up | tensor(prefix + "down_proj", "BF16", count, hidden, inner)

def attention(form, hidden, queries, keys, prefix = "self_attn."):
    return under(prefix, join([
        form("q_proj", queries, hidden),
        form("k_proj", keys, hidden),
        form("v_proj", keys, hidden),
        form("o_proj", hidden, queries),
    ]))

def layers(prefix, count, layer):
    return join([under("%s%d." % (prefix, i), layer(i)) for i in range(count)])

def decoder(c, layer, prefix = "model.", head = "lm_head", extra_layers = 0):
    """The layers with the table, the last norm and, unless it is tied, the head."""
    table = (c["vocab_size"], c["hidden_size"])
    return join([
        bf16(prefix + "embed_tokens", *table),
        layers(prefix + "layers.", c["num_hidden_layers"] + extra_layers, layer),
        bf16(prefix + "norm", c["hidden_size"]),
        {} if c.get("tie_word_embeddings") else bf16(head, *table),
    ])

def next_token_layer(c, tables = True):
    """What a layer that predicts a further token has, besides a usual layer's tensors."""
    hidden = c["hidden_size"]
    tensors = norms(hidden, "enorm", "hnorm", "shared_head.norm") | bf16("eh_proj", hidden, 2 * hidden)
    if tables:
        tensors |= bf16("embed_tokens", c["vocab_size"], hidden) | bf16("shared_head.head", c["vocab_size"], hidden)
    return tensors

def routed_mlp(c, i, routed, others):
    """The dense layers and then the mixtures of DeepSeek V3, which GLM and Kimi share."""
    hidden, inner, count = c["hidden_size"], c["moe_intermediate_size"], c["n_routed_experts"]
    if i < c["first_k_dense_replace"]:
        return mlp("mlp.", others, hidden, c["intermediate_size"])
    return join([
        bf16("mlp.gate", count, hidden),
        tensor("mlp.gate.e_score_correction_bias", "F32", count),
        mlp("mlp.experts.%s." % each(count), routed, hidden, inner),
        mlp("mlp.shared_experts.", others, hidden, inner),
    ])

def latent_attention(c, form):
    hidden, heads = c["hidden_size"], c["num_attention_heads"]
    plain, rotary = c["qk_nope_head_dim"], c["qk_rope_head_dim"]
    return under("self_attn.", join([
        form("q_a_proj", c["q_lora_rank"], hidden),
        bf16("q_a_layernorm", c["q_lora_rank"]),
        form("q_b_proj", heads * (plain + rotary), c["q_lora_rank"]),
        form("kv_a_proj_with_mqa", c["kv_lora_rank"] + rotary, hidden),
        bf16("kv_a_layernorm", c["kv_lora_rank"]),
        form("kv_b_proj", heads * (plain + c["v_head_dim"]), c["kv_lora_rank"]),
        form("o_proj", hidden, heads * c["v_head_dim"]),
    ]))
