package bench

import (
	"encoding/json"
	"fmt"
	"math"
)

// A hybrid is the shape of the text half of a Qwen3.5 or Qwen3.6: in each four
// layers, three have a gated delta net and the last has attention.
type hybrid struct {
	hidden, layers, heads, kvHeads int
	keyHeads, valueHeads           int // These are the delta net's.
	ffn, vocabulary                int
	tied                           bool
	experts, routed                int
	fp8                            bool // The large matrices are FP8, with a scale for each block.
}

// These are the same in every size of the published models.
const (
	attentionPeriod  = 4
	attentionHeadDim = 256
	deltaHeadDim     = 128
	convolutionTaps  = 4
	fp8Block         = 128
)

// mixtureTableDeviation lets a token's own embedding be about half of its state in every layer. With a usual
// one, the states of all tokens come to point one way as they go through random layers, and take the same experts.
const mixtureTableDeviation = 4

func (m hybrid) attends(layer int) bool { return (layer+1)%attentionPeriod == 0 }

func (m hybrid) config() map[string]any {
	kinds := make([]string, m.layers)
	for i := range kinds {
		kinds[i] = "linear_attention"
		if m.attends(i) {
			kinds[i] = "full_attention"
		}
	}
	config := map[string]any{
		"architectures": []string{"Qwen3_5ForCausalLM"}, "model_type": "qwen3_5_text", "dtype": "bfloat16",
		"hidden_size": m.hidden, "intermediate_size": m.ffn, "num_hidden_layers": m.layers, "layer_types": kinds,
		"num_attention_heads": m.heads, "num_key_value_heads": m.kvHeads, "head_dim": attentionHeadDim,
		"linear_num_key_heads": m.keyHeads, "linear_num_value_heads": m.valueHeads,
		"linear_key_head_dim": deltaHeadDim, "linear_value_head_dim": deltaHeadDim,
		"linear_conv_kernel_dim": convolutionTaps, "full_attention_interval": attentionPeriod,
		"vocab_size": m.vocabulary, "tie_word_embeddings": m.tied, "bos_token_id": 1, "eos_token_id": 2,
		"hidden_act": "silu", "rms_norm_eps": 1e-6, "max_position_embeddings": 262144,
		"rope_parameters": map[string]any{
			"rope_type": "default", "rope_theta": json.Number("10000000.0"), "partial_rotary_factor": 0.25,
			"mrope_interleaved": true, "mrope_section": []int{11, 11, 10},
		},
	}
	if m.experts > 0 {
		delete(config, "intermediate_size")
		config["architectures"] = []string{"Qwen3_5MoeForCausalLM"}
		config["model_type"] = "qwen3_5_moe_text"
		config["num_experts"] = m.experts
		config["num_experts_per_tok"] = m.routed
		config["moe_intermediate_size"] = m.ffn
		config["shared_expert_intermediate_size"] = m.ffn
	}
	if m.fp8 {
		config["quantization_config"] = map[string]any{
			"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic",
			"weight_block_size":      []int{fp8Block, fp8Block},
			"modules_to_not_convert": []string{"lm_head", "in_proj_a", "in_proj_b", "mlp.gate", "shared_expert_gate"},
		}
	}
	return config
}

// A hybridList collects a hybrid's tensors.
type hybridList struct {
	hybrid
	list []tensor
}

func (l *hybridList) constant(name string, value float64, shape ...int) {
	l.list = append(l.list, tensor{name: name, shape: shape, constant: value})
}

// norm adds a norm that leaves its values as they are: these are stored as their difference from 1.
func (l *hybridList) norm(name string, width int) { l.constant(name+".weight", 0, width) }

func (l *hybridList) random(name string, d distribution, shape ...int) {
	l.list = append(l.list, tensor{name: name + ".weight", shape: shape, distribution: d})
}

// preserving is the deviation with which a sum of so many products is as large as its inputs.
func preserving(terms int) distribution {
	return distribution{deviation: 1 / math.Sqrt(float64(terms))}
}

// bf16 adds a matrix that is never quantised.
func (l *hybridList) bf16(name string, rows, columns int) {
	l.random(name, preserving(columns), rows, columns)
}

func (l *hybridList) matrix(name string, rows, columns int) {
	if !l.fp8 {
		l.bf16(name, rows, columns)
		return
	}
	blocks := func(n int) int { return (n + fp8Block - 1) / fp8Block }
	l.random(name, fp8Codes, rows, columns)
	scale := preserving(columns).deviation / fp8Codes.deviation
	l.constant(name+".weight_scale_inv", scale, blocks(rows), blocks(columns))
}

func (m hybrid) tensors() []tensor {
	l := &hybridList{hybrid: m}
	table := preserving(m.hidden)
	if m.experts > 0 {
		table.deviation = mixtureTableDeviation
	}
	l.random("model.embed_tokens", table, m.vocabulary, m.hidden)
	for i := range m.layers {
		layer := fmt.Sprintf("model.layers.%d.", i)
		l.norm(layer+"input_layernorm", m.hidden)
		if m.attends(i) {
			l.attention(layer + "self_attn.")
		} else {
			l.deltaNet(layer + "linear_attn.")
		}
		l.norm(layer+"post_attention_layernorm", m.hidden)
		if m.experts > 0 {
			l.mixture(layer + "mlp.")
		} else {
			l.feedForward(layer + "mlp.")
		}
	}
	l.norm("model.norm", m.hidden)
	if !m.tied {
		l.bf16("lm_head", m.vocabulary, m.hidden)
	}
	return l.list
}

func (l *hybridList) attention(name string) {
	queries, keys := l.heads*attentionHeadDim, l.kvHeads*attentionHeadDim
	l.matrix(name+"q_proj", 2*queries, l.hidden) // Half of these rows are the gate of the output.
	l.matrix(name+"k_proj", keys, l.hidden)
	l.matrix(name+"v_proj", keys, l.hidden)
	l.norm(name+"q_norm", attentionHeadDim)
	l.norm(name+"k_norm", attentionHeadDim)
	l.matrix(name+"o_proj", l.hidden, queries)
}

func (l *hybridList) deltaNet(name string) {
	values := l.valueHeads * deltaHeadDim
	mixed := 2*l.keyHeads*deltaHeadDim + values
	l.matrix(name+"in_proj_qkv", mixed, l.hidden)
	l.matrix(name+"in_proj_z", values, l.hidden)
	l.bf16(name+"in_proj_b", l.valueHeads, l.hidden)
	l.bf16(name+"in_proj_a", l.valueHeads, l.hidden)
	l.random(name+"conv1d", preserving(convolutionTaps), mixed, 1, convolutionTaps)

	// A state loses about 7% at each token. With a much faster decay, a program that multiplies
	// the decays of many tokens would be slowed by denormal numbers.
	l.constant(name+"A_log", 0, l.valueHeads)
	l.constant(name+"dt_bias", -3, l.valueHeads)
	l.constant(name+"norm.weight", 1, deltaHeadDim)
	l.matrix(name+"out_proj", l.hidden, values)
}

func (l *hybridList) feedForward(name string) {
	l.matrix(name+"gate_proj", l.ffn, l.hidden)
	l.matrix(name+"up_proj", l.ffn, l.hidden)
	l.matrix(name+"down_proj", l.hidden, l.ffn)
}

func (l *hybridList) mixture(name string) {
	l.bf16(name+"gate", l.experts, l.hidden)
	for e := range l.experts {
		l.feedForward(fmt.Sprintf("%sexperts.%d.", name, e))
	}
	l.feedForward(name + "shared_expert.")
	l.bf16(name+"shared_expert_gate", 1, l.hidden)
}
