"""The kinds of layer, as the layer_types of config.json names them."""

FULL, SLIDING, LINEAR, INDEXED = "full_attention", "sliding_attention", "linear_attention", "indexed_attention"
CONVOLUTION = "conv"

_OLD_NAMES = {"attention": FULL, "mamba": LINEAR, "deepseek_sparse_attention": INDEXED}

def layer_kinds(config, known, default, key = "layer_types"):
    """Each layer's kind, which must be one of known. It is default(i) if the config has no list."""
    count = config["num_hidden_layers"]
    kinds = [_OLD_NAMES.get(kind, kind) for kind in config.get(key) or [default(i) for i in range(count)]]
    if len(kinds) != count:
        not_yet("%s for %d layers in config.json, where num_hidden_layers is %d" % (key, len(kinds), count))
    for kind in kinds:
        if kind not in known:
            not_yet("the kind of layer %s, in the %s of config.json" % (repr(kind)[:40], key))
    if FULL not in kinds and (LINEAR in kinds or CONVOLUTION in kinds):
        # transformers cannot generate with such a model, so there are no answers to hold it to.
        not_yet("a model in which no layer has %s" % FULL)
    return kinds

def periodic(kind, period):
    """A default in which the last layer of each period has full attention."""
    return lambda i: kind if (i + 1) % period else FULL

def layer_number(layer):
    """The number in a prefix such as "layers.3."."""
    return int(layer.split(".")[1])

def check_indexer(tokens, longest):
    """An indexer picks the tokens to attend to. It picks all, and so is not needed, in up to longest positions."""
    if tokens.context > longest:
        not_yet("sparse attention over more tokens than its index_topk keeps: pass --max-context %d" % longest)
