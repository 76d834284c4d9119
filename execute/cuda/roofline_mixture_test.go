//go:build cuda && cgo

package cuda_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// A mixture is the shape of a Mixtral of one layer.
type mixture struct{ hidden, inner, experts, routed, vocabulary int }

// timeMixture times the router and the experts of a layer of the shape moe. Their operations depend on
// how a runner keeps the experts, so they are taken from a job.
func (r *roofline) timeMixture(t *testing.T) {
	m := mixture{hidden: 2048, inner: 768, experts: 32, routed: 4, vocabulary: 4096}
	counts := []int{8, 64, 1024, 16384}
	if r.tiny {
		m = mixture{hidden: 64, inner: 32, experts: 4, routed: 2, vocabulary: 64}
		counts = []int{8}
	}
	d := &mixtureTimer{Device: r.device, roofline: r}
	model := must(sluice.Open(t.Context(), "model", sluice.Options{On: d, FS: m.checkpoint(), NoCapture: true}))
	defer func() { check(t, model.Close()) }()
	// Every job gets the plan of the largest, with a wave that has room for all its tokens.
	most := slices.Max(counts)
	plan := must(model.Plan(t.Context(), m.job(t, most), sluice.Scoring{}))
	plan.Shape.Tokens, plan.Shape.Sequences = most, most
	plan.Pages += most / device.PageTokens
	plan.RowBytes += 16 << 20
	for _, count := range counts {
		job := m.job(t, count)
		job.Plan = plan
		d.tokens = 0
		must(model.Run(t.Context(), job, sluice.Scoring{}))
		if d.tokens == 0 {
			t.Fatal("no mixture was launched")
		}
		r.add(t, fmt.Sprintf("mixture with its router, M = %d", d.tokens), m.work(d.tokens), d.seconds)
	}
}

// work reads as many experts as even routing would take.
func (m mixture) work(tokens int) work {
	expert := 3 * m.hidden * m.inner
	router := m.experts * m.hidden
	taken := float64(m.experts) * (1 - math.Pow(1-float64(m.routed)/float64(m.experts), float64(tokens)))
	const inAndOut = 2 + 4 // A value comes as bf16, and leaves as float32.
	return work{
		flops:   2 * tokens * (m.routed*expert + router),
		bytes:   2*(int(taken*float64(expert))+router) + inAndOut*tokens*m.hidden,
		operand: device.BFloat16,
	}
}

// job scores rows of ids. The last id of a row is only predicted, so each has one more than it computes.
func (m mixture) job(t *testing.T, tokens int) sluice.Job {
	var lines []byte
	length := min(tokens, 1024)
	for first := 0; first < tokens; first += length {
		ids := make([]int, length+1)
		for i := range ids {
			ids[i] = (first + first/m.vocabulary + i) % m.vocabulary
		}
		lines = fmt.Appendf(lines, "{\"ids\": %s}\n", must(json.Marshal(ids)))
	}
	input := filepath.Join(t.TempDir(), "in.jsonl")
	check(t, os.WriteFile(input, lines, 0o600))
	return sluice.Job{Inputs: []string{input}, Column: "ids", Output: filepath.Join(t.TempDir(), "out.jsonl")}
}

// checkpoint has random weights, but for an attention that adds nothing. So a token's own embedding
// chooses its experts, and the routing is even.
func (m mixture) checkpoint() fstest.MapFS {
	const layer, headDim = "model.layers.0.", 64
	noise := make([]byte, 2*1_000_003) // With this prime number of values, no two rows are alike.
	fillWithNoise(noise, dtype.BF16, 0.02)
	ones, zeros := slices.Repeat([]byte{0x80, 0x3f}, m.hidden), make([]byte, 2*m.hidden)

	header := map[string]any{}
	data := make([]byte, 0, 2*m.hidden*(3*m.experts*m.inner+m.experts+m.vocabulary+4*headDim+3))
	add := func(name string, values []byte, shape ...int) {
		start := len(data)
		end := start + int(must(dtype.Bytes(dtype.BF16, shape)))
		for len(data) < end {
			rest := values[len(data)%len(values):]
			data = append(data, rest[:min(len(rest), end-len(data))]...)
		}
		header[name+".weight"] = map[string]any{"dtype": "BF16", "shape": shape, "data_offsets": []int{start, end}}
	}
	add("model.embed_tokens", noise, m.vocabulary, m.hidden)
	for _, norm := range []string{layer + "input_layernorm", layer + "post_attention_layernorm", "model.norm"} {
		add(norm, ones, m.hidden)
	}
	for _, projection := range []string{"q_proj", "k_proj", "v_proj"} {
		add(layer+"self_attn."+projection, noise, headDim, m.hidden)
	}
	add(layer+"self_attn.o_proj", zeros, m.hidden, headDim)
	add(layer+"block_sparse_moe.gate", noise, m.experts, m.hidden)
	for e := range m.experts {
		expert := fmt.Sprintf("%sblock_sparse_moe.experts.%d.", layer, e)
		add(expert+"w1", noise, m.inner, m.hidden)
		add(expert+"w3", noise, m.inner, m.hidden)
		add(expert+"w2", noise, m.hidden, m.inner)
	}
	config := map[string]any{
		"architectures": []string{"MixtralForCausalLM"}, "model_type": "mixtral", "num_hidden_layers": 1,
		"hidden_size": m.hidden, "intermediate_size": m.inner, "vocab_size": m.vocabulary, "tie_word_embeddings": true,
		"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": headDim, "max_position_embeddings": 2048,
		"num_local_experts": m.experts, "num_experts_per_tok": m.routed,
	}
	return fstest.MapFS{
		"model/config.json":       {Data: must(json.Marshal(config))},
		"model/model.safetensors": {Data: safetensors(header, data)},
	}
}

// A mixtureTimer is a device that times the mixture of the largest wave that it is given.
type mixtureTimer struct {
	device.Device
	roofline *roofline
	tokens   int
	seconds  float64
}

func (d *mixtureTimer) NewStream(b device.Bounds) (device.Stream, error) {
	s, err := d.Device.NewStream(b)
	return &mixtureStream{Stream: s, timer: d}, err
}

// A mixtureStream keeps the launches that follow a norm. If they have a mixture, it times them before
// the addition that comes next, while their inputs are still in place.
type mixtureStream struct {
	device.Stream
	timer    *mixtureTimer
	tokens   int
	launches []func()
	mixes    bool
}

func (s *mixtureStream) SetWave(w *device.Wave) {
	s.tokens = len(w.Tokens)
	s.Stream.SetWave(w)
}

func (s *mixtureStream) Launch(op *device.Op, plan device.Plan, workspace device.Buffer) {
	if op.Kind == device.Add || op.Kind == device.RMSNorm {
		if s.mixes && s.tokens > s.timer.tokens {
			s.time()
		}
		s.launches = nil
		s.mixes = false
	} else {
		kept := *op
		s.launches = append(s.launches, func() { s.Stream.Launch(&kept, plan, workspace) })
		s.mixes = s.mixes || op.Kind == device.Experts
	}
	s.Stream.Launch(op, plan, workspace)
}

func (s *mixtureStream) time() {
	seconds, err := s.timer.roofline.medianReplay(s.Stream, func() {
		for _, launch := range s.launches {
			launch()
		}
	})
	if err != nil {
		s.Abort(err)
	}
	s.timer.tokens = s.tokens
	s.timer.seconds = seconds
}
