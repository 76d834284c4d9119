"""The text half of the Mistral models that also take images, which may be of three types."""

load("deepseek.star", "mistral4")
load("mistral.star", "ministral3", "mistral")

TEXT_MODELS = {"mistral": mistral, "ministral3": ministral3, "mistral4": mistral4}

def step(config, tokens):
    text = config["text_config"]
    if text["model_type"] not in TEXT_MODELS:
        not_yet("a text_config of the type %s, in Mistral 3" % repr(text["model_type"])[:40])
    return TEXT_MODELS[text["model_type"]](text, tokens)
