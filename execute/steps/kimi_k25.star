"""The text half of Kimi K2.5, which is a Kimi K2."""

load("deepseek.star", "deepseek_v3")
load("parts.star", "text_half")

def step(config, tokens):
    text = text_half(config, tokens, 0)
    if text["model_type"] not in ("kimi_k2", "deepseek_v3"):
        not_yet("a text_config of the type %s, in Kimi K2.5" % repr(text["model_type"])[:40])
    return deepseek_v3(text, tokens)
