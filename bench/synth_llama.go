package bench

import (
	"encoding/json"
	"fmt"
)

// A llama is the shape of a Llama or, if it has experts, of a Mixtral.
type llama struct {
	hidden, layers, heads, kvHeads, ffn, vocabulary int
	positions                                       int
	tied                                            bool
	experts, routed                                 int
}

// llamaWeights are those with which transformers starts a model.
var llamaWeights = distribution{deviation: 0.02}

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

func (m llama) tensors() (list []tensor) {
	add := func(name string, shape ...int) {
		t := tensor{name: name + ".weight", shape: shape}
		if len(shape) == 1 {
			t.constant = 1 // It is a norm.
		} else {
			t.distribution = llamaWeights
		}
		list = append(list, t)
	}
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
