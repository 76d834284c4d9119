package gguf

import "cmp"

const maxLayers = 1 << 14

// object is a JSON object.
type object = map[string]any

// settings turns the metadata of one architecture into config.json. A float32
// is written with its shortest digits, which are usually the original's.
type settings struct {
	*source
	prefix string // The architecture's keys begin with this.
	out    object
}

func (s *source) config(a architecture) (object, error) {
	c := settings{s, a.name + ".", object{"model_type": a.modelType, "architectures": []string{a.class}}}
	c.out["vocab_size"] = cmp.Or(
		c.rows(embeddings),
		c.optional("vocab_size", 0),
		get(s.metadata, tokensKey, array{}).count,
	)
	c.out["tie_word_embeddings"] = c.rows(head) == 0
	if !get(s.metadata, c.prefix+"attention.causal", true) {
		s.refuse("attention that is not causal")
	}
	a.configure(c)
	return c.out, s.err
}

func (c settings) size(key string) int64 {
	n := need[int64](c.metadata, c.prefix+key)
	if n < 1 {
		c.fail("%s%s is %d, and must be positive", c.prefix, key, n)
	}
	return max(n, 1)
}

func (c settings) optional(key string, usual int64) int64 {
	return get(c.metadata, c.prefix+key, usual)
}

func (c settings) float(key string, usual float32) float32 {
	return get(c.metadata, c.prefix+key, usual)
}

// rows is 0 for a tensor that is absent.
func (c settings) rows(tensor string) int64 {
	if t, _ := c.tensor(tensor); len(t.Shape) > 0 {
		return int64(t.Shape[0])
	}
	return 0
}

func (c settings) headSize() int64 {
	return c.optional("attention.key_length", c.size("embedding_length")/c.size("attention.head_count"))
}

// decoder writes what all the families but GPT-2 share.
func (c settings) decoder() {
	c.out["hidden_size"] = c.size("embedding_length")
	c.out["intermediate_size"] = c.size("feed_forward_length")
	c.out["num_hidden_layers"] = c.size("block_count")
	c.out["max_position_embeddings"] = c.size("context_length")
	c.out["num_attention_heads"] = c.size("attention.head_count")
	c.out["num_key_value_heads"] = c.optional("attention.head_count_kv", c.size("attention.head_count"))
	c.out["head_dim"] = c.headSize()
	c.out["rms_norm_eps"] = need[float32](c.metadata, c.prefix+"attention.layer_norm_rms_epsilon")
	c.out["attention_bias"] = c.rows("blk.0.attn_q.bias") > 0
	c.out["rope_parameters"] = c.rope()
	if c.optional("attention.value_length", c.headSize()) != c.headSize() {
		c.refuse("a value_length other than the key_length")
	}
	if c.float("attention.scale", 0) != 0 {
		c.refuse("%sattention.scale", c.prefix)
	}
}

func (c settings) llama() {
	c.decoder()
	c.out["rope_interleaved"] = true
	c.out["mlp_bias"] = c.rows("blk.0.ffn_up.bias") > 0
	if experts := c.optional("expert_count", 0); experts > 0 {
		c.out["model_type"] = "mixtral"
		c.out["architectures"] = []string{"MixtralForCausalLM"}
		c.out["num_local_experts"] = experts
		c.out["num_experts_per_tok"] = c.size("expert_used_count")
	}
}

func (c settings) qwen3MoE() {
	c.decoder()
	c.out["num_experts"] = c.size("expert_count")
	c.out["num_experts_per_tok"] = c.size("expert_used_count")
	c.out["moe_intermediate_size"] = c.size("expert_feed_forward_length")
	c.out["norm_topk_prob"] = get(c.metadata, c.prefix+"expert_weights_norm", true)
}

func (c settings) phi3() {
	c.decoder()
	if window := c.optional("attention.sliding_window", 0); window > 0 {
		c.out["sliding_window"] = window
	}
}

func (c settings) gemma3() {
	c.decoder()
	c.out["norm_offset"] = 0
	c.out["hidden_activation"] = "gelu_pytorch_tanh"
	c.out["rope_parameters"] = object{
		"full_attention":    c.out["rope_parameters"],
		"sliding_attention": object{"rope_type": "default", "rope_theta": c.float("rope.freq_base_swa", 10000)},
	}
	if limit := c.float("final_logit_softcapping", 0); limit != 0 {
		c.out["final_logit_softcapping"] = limit
	}
	// The file does not record the scale. Only the 27B model has another, and
	// llama.cpp too knows it by its depth.
	layers := c.size("block_count")
	c.out["query_pre_attn_scalar"] = c.headSize()
	if layers == 62 {
		c.out["query_pre_attn_scalar"] = c.size("embedding_length") / c.size("attention.head_count")
	}
	window := c.optional("attention.sliding_window", 0)
	period := c.optional("attention.sliding_window_pattern", 6)
	if window > 0 {
		c.out["sliding_window"] = window
	}
	if layers > maxLayers {
		c.fail("%sblock_count is %d, over the limit of %d", c.prefix, layers, maxLayers)
		return
	}
	kinds := make([]string, layers)
	for i := range layers {
		kinds[i] = "sliding_attention"
		if window <= 0 || period > 0 && (i+1)%period == 0 {
			kinds[i] = "full_attention"
		}
	}
	c.out["layer_types"] = kinds
}

func (c settings) gpt2() {
	c.out["n_embd"] = c.size("embedding_length")
	c.out["n_head"] = c.size("attention.head_count")
	c.out["n_layer"] = c.size("block_count")
	c.out["n_positions"] = c.size("context_length")
	// The converter writes four times the width, whatever the model has.
	c.out["n_inner"] = cmp.Or(c.rows("blk.0.ffn_up.weight"), c.size("feed_forward_length"))
	c.out["layer_norm_epsilon"] = need[float32](c.metadata, c.prefix+"attention.layer_norm_epsilon")
	c.out["activation_function"] = "gelu_new"
	c.out["conv1d"] = false
}
