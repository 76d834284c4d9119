package e2e

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/device/sim"
	"github.com/sluice/sluice/prefetch"
)

// greedyJob is the job whose answers a fixture's expected.json has.
func greedyJob(t *testing.T, dir string) (cases []answer, prompts [][]int32, task sluice.Generation) {
	cases = readAnswers(t, filepath.Join(dir, "expected.json")).Cases
	for _, c := range cases {
		prompts = append(prompts, c.PromptIDs)
	}
	task = sluice.Generation{MaxTokens: len(cases[0].OutputIDs), IgnoreEOS: true, TokenIDs: true, Logprobs: true}
	return cases, prompts, task
}

func wantAnswers(t *testing.T, rows []result, cases []answer) {
	t.Helper()
	for i, want := range cases {
		wantNear(t, fmt.Sprint("log-probabilities of case ", i), rows[i].Logprobs, want.Logprobs, 1e-3)
		if !slices.Equal(rows[i].OutputIDs, want.OutputIDs) {
			t.Errorf("case %d: got %v, want %v", i, rows[i].OutputIDs, want.OutputIDs)
		}
	}
}

func TestEveryScaledFormatMatchesTransformers(t *testing.T) {
	for _, dir := range must(filepath.Glob("testdata/scaled/*")) {
		if testing.Short() && !strings.HasSuffix(dir, "fp8-stacks") {
			continue
		}
		t.Run(filepath.Base(dir), func(t *testing.T) {
			cases, prompts, task := greedyJob(t, dir)
			job := jobOf(t, prompts...)
			precisions := []sluice.Precision{sluice.Float32, sluice.Auto, sluice.Int8}
			rows := everyWay(t, dir, job, precisions, func(m *sluice.Model) (*sluice.Report, error) {
				return m.Run(t.Context(), job, task)
			})
			wantAnswers(t, rows, cases)

			// The thinnest units cut matrices within their blocks.
			plain := newTrial(t, dir, task, prompts)
			inPack := plain
			inPack.model = packed(t, dir)
			for _, c := range []trial{plain, inPack} {
				c = c.thin(t, prefetch.Streamed, prefetch.Cached, prefetch.Pinned)
				if bank := c.job.Plan.Bank; bank != nil { // One of four experts is always read.
					bank.Slots = 3
					bank.Cached = 1
				}
				_, err := c.run(t, sim.New(t, sim.Config{}), sluice.Options{})
				check(t, err)
			}
		})
	}
}

// A headerEntry is a tensor in the header of a safetensors file.
type headerEntry struct {
	Type    string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`
}

// editHeader changes how a safetensors file describes its tensors, and leaves their bytes.
func editHeader(t *testing.T, path string, edit func(map[string]*headerEntry)) {
	file := must(os.ReadFile(path))
	end := 8 + binary.LittleEndian.Uint64(file)
	var entries map[string]*headerEntry
	check(t, json.Unmarshal(file[8:end], &entries))
	delete(entries, "__metadata__")
	edit(entries)
	header := must(json.Marshal(entries))
	size := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	check(t, os.WriteFile(path, slices.Concat(size, header, file[end:]), 0o600))
}

func renaming(from, to string) func(map[string]*headerEntry) {
	return func(entries map[string]*headerEntry) {
		entries[to] = entries[from]
		delete(entries, from)
	}
}

// editJSON changes a file that holds an object.
func editJSON(t *testing.T, path string, edit func(map[string]any)) {
	var object map[string]any
	check(t, json.Unmarshal(must(os.ReadFile(path)), &object))
	edit(object)
	check(t, os.WriteFile(path, must(json.Marshal(object)), 0o600))
}

func copyOf(t *testing.T, source string) string {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(source)))
	return dir
}

// transformers cannot dequantise these on a CPU. Their tensors are laid out as compressed-tensors' are.
func TestOtherConfigsOfFP8ByChannelAndTensor(t *testing.T) {
	const source = "testdata/scaled/compressed-channels"
	cases, prompts, task := greedyJob(t, source)
	for _, settings := range []string{
		`{"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}`,
		`{"quant_method": "modelopt", "quant_algo": "FP8", "producer": {"name": "modelopt"}, "ignore": ["lm_head"]}`,
		`null`,
	} {
		dir := copyOf(t, source)
		editJSON(t, filepath.Join(dir, "config.json"), func(config map[string]any) {
			config["quantization_config"] = json.RawMessage(settings)
		})
		rows, _ := generate(t, open(t, dir, sluice.Options{Precision: sluice.Float32}), jobOf(t, prompts...), task)
		wantAnswers(t, rows, cases)
	}
}

func TestAScaleThatIsMissingOrMisshapenIsAnError(t *testing.T) {
	const (
		up     = "model.layers.0.mlp.up_proj.weight"
		expert = "model.layers.1.mlp.experts.3.up_proj.weight"
		query  = "model.layers.0.self_attn.q_proj.weight"
		down   = "model.layers.0.mlp.experts.down_proj"
	)
	type entries = map[string]*headerEntry
	for _, c := range []struct {
		fixture string
		edit    func(entries)
		want    string
	}{
		{"fp8-blocks", renaming(up+"_scale_inv", "other"), "lacks its scales, such as " + up + "_scale_inv"},
		{"fp8-blocks", func(e entries) { e[up+"_scale_inv"].Shape = []int{1, 9} }, "calls for [3 3]"},
		{"fp8-blocks", func(e entries) { e[up+"_scale_inv"].Type = "I32" }, "cannot be of the type I32"},
		{"fp8-blocks", func(e entries) { e[up].Type = "F8_E5M2" }, up + " is stored as F8_E5M2"},
		{"fp8-blocks", renaming(expert+"_scale_inv", "other"), expert + " is stored as F8_E4M3"},
		{"compressed-int4", renaming(query+"_shape", "model.layers.0.mlp.gate.weight_scale"), "not a type of codes"},
		{"compressed-int4", renaming(query+"_shape", query+"_zero_point"), "depend on " + query + "_zero_point"},
		{"compressed-int4", renaming(query+"_shape", query+"_g_idx"), "depend on " + query + "_g_idx"},
		{"compressed-int4", func(e entries) { e[query+"_packed"].Type = "F32" }, "has shape [32 8]"},
		{"compressed-int4", func(e entries) { e[query+"_scale"].Shape = []int{2, 32} }, "calls for [32 2]"},
		{"compressed-int4", func(e entries) {
			renaming("model.embed_tokens.weight", "other")(e)
			renaming("lm_head.weight_packed", "model.embed_tokens.weight_packed")(e)
			renaming("lm_head.weight_scale", "model.embed_tokens.weight_scale")(e)
			renaming("other", "lm_head.weight")(e)
		}, "not tables or vectors"},
		{"mxfp4", renaming(down+"_scales", "other"), down + "_blocks is stored as F4_E2M1: the checkpoint lacks"},
	} {
		dir := copyOf(t, "testdata/scaled/"+c.fixture)
		editHeader(t, filepath.Join(dir, "model.safetensors"), c.edit)
		_, err := call{model: dir, Job: jobOf(t, []int32{3}), Generation: sluice.Generation{TokenIDs: true}}.run(t)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want an error with %q", c.fixture, err, c.want)
		}
	}
}
