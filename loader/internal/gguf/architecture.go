package gguf

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/parsecost"
)

// An architecture says what the converter renamed in one family of models.
type architecture struct {
	name      string
	modelType string
	class     string // The class in transformers decides how a model with no pooling of its own embeds.
	outer     names  // These tensors are outside the layers.
	layer     string // A layer's tensors begin with this, and then its number.
	inner     names  // These are a layer's tensors, without .weight or .bias. A * is an expert's number.
	configure func(settings)
}

type names map[string]string

func (n names) with(more names) names {
	n = maps.Clone(n)
	maps.Copy(n, more)
	return n
}

// The tensors that become part of the config.
const (
	ropeDivisors = "rope_freqs.weight"
	ropeShort    = "rope_factors_short.weight"
	ropeLong     = "rope_factors_long.weight"
)

const (
	embeddings = "token_embd.weight"
	head       = "output.weight"
)

var (
	outerNames = names{
		embeddings:           "model.embed_tokens.weight",
		"output_norm.weight": "model.norm.weight",
		head:                 "lm_head.weight",
	}
	llamaNames = names{
		"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm",
		"attn_q": "self_attn.q_proj", "attn_k": "self_attn.k_proj", "attn_v": "self_attn.v_proj",
		"attn_output": "self_attn.o_proj",
		"ffn_gate":    "mlp.gate_proj", "ffn_up": "mlp.up_proj", "ffn_down": "mlp.down_proj",
	}
	qwen3Names = llamaNames.with(names{"attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm"})
)

var architectures = []architecture{
	{"llama", "llama", "LlamaForCausalLM", outerNames, "model.layers.", llamaNames.with(names{
		"ffn_gate_inp": "block_sparse_moe.gate", "ffn_gate_exps": "block_sparse_moe.experts.*.w1",
		"ffn_down_exps": "block_sparse_moe.experts.*.w2", "ffn_up_exps": "block_sparse_moe.experts.*.w3",
	}), settings.llama},
	{"qwen2", "qwen2", "Qwen2ForCausalLM", outerNames, "model.layers.", llamaNames, settings.decoder},
	{"qwen3", "qwen3", "Qwen3ForCausalLM", outerNames, "model.layers.", qwen3Names, settings.decoder},
	{"qwen3moe", "qwen3_moe", "Qwen3MoeForCausalLM", outerNames, "model.layers.", qwen3Names.with(names{
		"ffn_gate_inp": "mlp.gate", "ffn_gate_exps": "mlp.experts.*.gate_proj",
		"ffn_down_exps": "mlp.experts.*.down_proj", "ffn_up_exps": "mlp.experts.*.up_proj",
	}), settings.qwen3MoE},
	{"gemma3", "gemma3_text", "Gemma3ForCausalLM", outerNames, "model.layers.", qwen3Names.with(names{
		"post_attention_norm": "post_attention_layernorm", "ffn_norm": "pre_feedforward_layernorm",
		"post_ffw_norm": "post_feedforward_layernorm",
	}), settings.gemma3},
	{"phi3", "phi3", "Phi3ForCausalLM", outerNames, "model.layers.", names{
		"attn_norm": "input_layernorm", "attn_qkv": "self_attn.qkv_proj", "attn_output": "self_attn.o_proj",
		"ffn_norm": "post_attention_layernorm", "ffn_up": "mlp.gate_up_proj", "ffn_down": "mlp.down_proj",
	}, settings.phi3},
	{"gpt2", "gpt2", "GPT2LMHeadModel", names{
		embeddings: "transformer.wte.weight", "position_embd.weight": "transformer.wpe.weight", head: "lm_head.weight",
		"output_norm.weight": "transformer.ln_f.weight", "output_norm.bias": "transformer.ln_f.bias",
	}, "transformer.h.", names{
		"attn_norm": "ln_1", "attn_qkv": "attn.c_attn", "attn_output": "attn.c_proj",
		"ffn_norm": "ln_2", "ffn_up": "mlp.c_fc", "ffn_down": "mlp.c_proj",
	}, settings.gpt2},
}

func (m *metadata) architecture() (architecture, error) {
	name := m.string("general.architecture")
	if kind := m.string("general.type"); kind == "adapter" || kind == "mmproj" || kind == "imatrix" {
		m.fail("it is an %s, not a model", kind)
	}
	var known []string
	for _, a := range architectures {
		known = append(known, a.name)
		if a.name == name {
			return a, m.err
		}
	}
	m.fail("the GGUF architecture %.40q is not supported, only %s: %w",
		name, strings.Join(known, ", "), errors.ErrUnsupported)
	return architecture{}, m.err
}

var inLayer = regexp.MustCompile(`^blk\.(\d+\.)(\w+)(\.weight|\.bias)$`)

// rename also takes stacked experts apart. It refuses a tensor that it does not
// know, since the model would run without it and be wrong.
func (a architecture) rename(stored []Tensor, parsed *parsecost.Counter) (tensors []Tensor, err error) {
	for _, t := range stored {
		if slices.Contains([]string{ropeDivisors, ropeShort, ropeLong}, t.Name) {
			continue
		}
		name := a.outer[t.Name]
		if part := inLayer.FindStringSubmatch(t.Name); part != nil && a.inner[part[2]] != "" {
			name = a.layer + part[1] + a.inner[part[2]] + part[3]
		}
		before, after, stacked := strings.Cut(name, "*")
		switch {
		case name == "":
			return nil, fmt.Errorf("tensor %q is not supported in the %s architecture: %w",
				t.Name, a.name, errors.ErrUnsupported)
		case !stacked:
			t.Name = name
			tensors = append(tensors, t)
		case len(t.Shape) != 3:
			return nil, fmt.Errorf("tensor %q has shape %v, and must be a stack of matrices", t.Name, t.Shape)
		case t.Shape[0] > maxTensors-len(tensors):
			return nil, errTooManyTensors
		default:
			if err := parsed.Take(int64(t.Shape[0]) * entryHeap); err != nil {
				return nil, err
			}
			for e := range int64(t.Shape[0]) {
				size := t.Bytes / int64(t.Shape[0])
				tensors = append(tensors, Tensor{
					Name:   fmt.Sprint(before, e, after),
					Type:   t.Type,
					Shape:  t.Shape[1:],
					File:   t.File,
					Offset: t.Offset + e*size,
					Bytes:  size,
				})
			}
		}
	}
	return tensors, nil
}
