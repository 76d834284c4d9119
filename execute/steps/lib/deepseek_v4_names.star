"""The tensors of DeepSeek V4. Each has one name in transformers, and most have another in the published files."""

load("decoder.star", "PREFIXES")

# Each part of a name may be spelled in these other ways.
_PUBLISHED = {
    "self_attn": ["attn"], "mlp": ["ffn"], "input_layernorm": ["attn_norm"], "post_attention_layernorm": ["ffn_norm"],
    "q_a_proj": ["wq_a"], "q_a_norm": ["q_norm"], "q_b_proj": ["wq_b"], "kv_proj": ["wkv"], "kv_norm": ["norm"],
    "o_a_proj": ["wo_a"], "o_b_proj": ["wo_b"], "sinks": ["attn_sink"], "position_bias": ["ape"],
    "gate_proj": ["w1", "wgate"], "up_proj": ["w3"], "down_proj": ["w2"], "e_score_correction_bias": ["bias"],
}
_JOINED = {"attn_hc.": "hc_attn_", "ffn_hc.": "hc_ffn_", "hc_head.hc_": "hc_head_"}

def _spellings(name):
    for own, published in _JOINED.items():
        if own in name:
            return [name, name.replace(own, published)]
    names = [""]
    for part in name.split("."):
        names = [start + "." + spelling for start in names for spelling in [part] + _PUBLISHED.get(part, [])]
    return [name[1:] for name in names]

def tensor(name, *shape):
    """The weight that transformers knows by this name."""
    return weight([prefix + spelling for spelling in _spellings(name) for prefix in PREFIXES[:2]], *shape)
