package bench

import (
	"encoding/json"
	"fmt"
)

// A llama is the shape of a Llama or, if it has experts, of a Mixtral.
type llama struct {
	name                                            string
	hidden, layers, heads, kvHeads, ffn, vocabulary int
	positions                                       int
	tied                                            bool
	experts, routed                                 int
}

var shapes = []llama{
	{"135m", 576, 30, 9, 3, 1536, 49152, 8192, true, 0, 0},
	{"1b", 2048, 16, 32, 8, 8192, 128256, 131072, true, 0, 0},
	{"moe", 2048, 16, 32, 4, 768, 49152, 8192, true, 32, 4},
	{"8b", 4096, 32, 32, 8, 14336, 128256, 131072, false, 0, 0},
	{"14b", 4096, 60, 32, 8, 14336, 128256, 131072, false, 0, 0},
}

// Shapes names the shapes that [Synth] can write, smallest first: those of
// SmolLM2-135M and Llama-3.2-1B, a mixture of 32 experts, Llama-3.1-8B, and that with 60 layers.
func Shapes() []string {
	var names []string
	for _, m := range shapes {
		names = append(names, m.name)
	}
	return names
}

func (m llama) config() map[string]any {
	config := map[string]any{
		"architectures": []string{"LlamaForCausalLM"}, "model_type": "llama", "torch_dtype": "bfloat16",
		"hidden_size": m.hidden, "intermediate_size": m.ffn, "num_hidden_layers": m.layers,
		"num_attention_heads": m.heads, "num_key_value_heads": m.kvHeads,
		"vocab_size": m.vocabulary, "tie_word_embeddings": m.tied, "bos_token_id": 1, "eos_token_id": 2,
		"hidden_act": "silu", "rms_norm_eps": 1e-5, "max_position_embeddings": m.positions,
		"rope_theta": json.Number("500000.0"), // Some readers tell a float from an integer.
	}
	if m.experts > 0 {
		config["architectures"] = []string{"MixtralForCausalLM"}
		config["model_type"] = "mixtral"
		config["num_local_experts"] = m.experts
		config["num_experts_per_tok"] = m.routed
	}
	return config
}

// A tensor is a matrix or, if it has one dimension, a norm's weights.
type tensor struct {
	name  string
	shape []int
}

func (t tensor) bytes() int64 {
	n := int64(2)
	for _, size := range t.shape {
		n *= int64(size)
	}
	return n
}

// tensors lists the model's weights in the order of use.
func (m llama) tensors() (list []tensor) {
	add := func(name string, shape ...int) { list = append(list, tensor{name + ".weight", shape}) }
	kv := m.hidden / m.heads * m.kvHeads
	add("model.embed_tokens", m.vocabulary, m.hidden)
	for i := range m.layers {
		layer := fmt.Sprintf("model.layers.%d.", i)
		add(layer+"input_layernorm", m.hidden)
		add(layer+"self_attn.q_proj", m.hidden, m.hidden)
		add(layer+"self_attn.k_proj", kv, m.hidden)
		add(layer+"self_attn.v_proj", kv, m.hidden)
		add(layer+"self_attn.o_proj", m.hidden, m.hidden)
		add(layer+"post_attention_layernorm", m.hidden)
		block := func(name, gate, up, down string) {
			add(name+gate, m.ffn, m.hidden)
			add(name+up, m.ffn, m.hidden)
			add(name+down, m.hidden, m.ffn)
		}
		if m.experts == 0 {
			block(layer+"mlp.", "gate_proj", "up_proj", "down_proj")
			continue
		}
		add(layer+"block_sparse_moe.gate", m.experts, m.hidden)
		for e := range m.experts {
			block(fmt.Sprintf("%sblock_sparse_moe.experts.%d.", layer, e), "w1", "w3", "w2")
		}
	}
	add("model.norm", m.hidden)
	if !m.tied {
		add("lm_head", m.vocabulary, m.hidden)
	}
	return list
}
