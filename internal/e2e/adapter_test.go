package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device/sim"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/prefetch"
)

const adapters = "testdata/adapters/"

func baseOf(t *testing.T, adapter string) string {
	return "testdata/" + readAnswers(t, filepath.Join(adapter, "expected.json")).Model
}

func TestEveryAdapterMatchesPeft(t *testing.T) {
	for _, adapter := range must(filepath.Glob(adapters + "*")) {
		if testing.Short() && !strings.HasSuffix(adapter, "embeddings") {
			continue
		}
		t.Run(filepath.Base(adapter), func(t *testing.T) {
			cases, prompts, generation := greedyJob(t, adapter)
			var task sluice.Task = generation
			if cases[0].Probs != nil {
				task = sluice.Classification{}
			}
			job := jobOf(t, prompts...)
			run := func(model string, o sluice.Options) []byte {
				o.Adapter = adapter
				o.Precision = sluice.Float32
				o.MaxContext = 80
				_, err := open(t, model, o).Run(t.Context(), job, task)
				check(t, err)
				return must(os.ReadFile(job.Output))
			}
			base := baseOf(t, adapter)
			resident := run(base, sluice.Options{Threads: 1})
			rows := results(t, job)
			if cases[0].Probs == nil {
				wantAnswers(t, rows, cases)
			}
			for i, want := range cases {
				if want.Probs != nil {
					wantNear(t, fmt.Sprint("classes of case ", i), rows[i].Probs, want.Probs, 1e-3)
				}
			}
			streamed := policy(prefetch.WithHostBudget(0))
			if !bytes.Equal(run(base, sluice.Options{Threads: 1, Policy: streamed}), resident) {
				t.Error("the streamed model gives other bits")
			}
			pack := packed(t, base)
			compressed := sluice.Options{Threads: 1, Policy: policy(prefetch.WithMode(prefetch.Host))}
			if !bytes.Equal(run(pack, compressed), resident) {
				t.Error("the model's pack gives other bits when it stays compressed in memory")
			}
			o := sluice.Options{On: sim.New(t, sim.Config{}), Policy: streamed}
			if !bytes.Equal(run(pack, o), resident) {
				t.Error("the model's pack gives other bits on a discrete device")
			}
		})
	}
}

// Gemma 3 is published with names for the part that sees images which transformers no longer has.
func TestAnAdapterForImagesTooRunsWhateverTheModelCallsThatPart(t *testing.T) {
	const adapter = adapters + "embeddings"
	model := copyOf(t, baseOf(t, adapter))
	const projection = "encoder.layers.0.self_attn.v_proj.weight"
	editHeader(t, filepath.Join(model, "model.safetensors"),
		renaming("vision_tower."+projection, "vision_tower.vision_model."+projection))
	cases, prompts, task := greedyJob(t, adapter)
	m := open(t, model, sluice.Options{Adapter: adapter, Precision: sluice.Float32})
	rows, _ := generate(t, m, jobOf(t, prompts...), task)
	wantAnswers(t, rows, cases)
}

func TestAPackIsStillCompressedUnderAnAdapterThatReplacesItsTable(t *testing.T) {
	const name = adapters + "embeddings"
	adapter := must(loader.OpenAdapter(t.Context(), name, loader.Options{}))
	model := must(loader.Open(t.Context(), packed(t, baseOf(t, name)), loader.Options{Adapter: adapter}))
	if !must(execute.Compile(model, sim.New(t, sim.Config{}), execute.Options{})).Compressed() {
		t.Error("a plan could not keep the weights compressed")
	}
	check(t, errors.Join(model.Close(), adapter.Close()))
}

func TestAnAdapterRunsInEachPrecision(t *testing.T) {
	adapter := adapters + "patterns"
	cases, prompts, task := greedyJob(t, adapter)
	task.MaxTokens = 1
	for _, precision := range []sluice.Precision{sluice.Auto, sluice.Int8} {
		m := open(t, baseOf(t, adapter), sluice.Options{Adapter: adapter, Precision: precision})
		rows, _ := generate(t, m, jobOf(t, prompts...), task)
		for i, want := range cases {
			wantNear(t, fmt.Sprint(precision, " in case ", i), rows[i].Logprobs, want.Logprobs[:1], 0.15)
		}
	}
}

func TestWhatAnAdapterWouldLoseIsRefusedByName(t *testing.T) {
	const layer, text = "base_model.model.model.layers.1.", "base_model.model.model.language_model.layers."
	type entries = map[string]*headerEntry
	moving := func(from, to string) func(entries) {
		return func(e entries) {
			renaming(from+".lora_A.weight", to+".lora_A.weight")(e)
			renaming(from+".lora_B.weight", to+".lora_B.weight")(e)
		}
	}
	const out, anyModule = layer + "self_attn.o_proj", `{"target_modules": ".*"}`
	for _, c := range []struct {
		adapter, options string
		edit             func(entries)
		want             string
	}{
		{"mixture", `{"use_dora": true}`, nil, "use_dora = true"},
		{"mixture", `{"peft_type": "IA3", "feedforward_modules": ["a"]}`, nil, `peft_type = "IA3"`},
		{"mixture", `{"init_lora_weights": "pissa"}`, nil, `init_lora_weights = "pissa"`},
		{"mixture", `{"task_type": "TOKEN_CLS"}`, nil, "TOKEN_CLS"},
		{"mixture", `{"target_parameters": ["experts.down_proj"]}`, nil, "target_parameters"},
		{"mixture", `{"novelty": 1}`, nil, "novelty = 1"},
		{"mixture", `{"alpha_pattern": {"o_proj": null}}`, nil, `alpha_pattern: "o_proj" must have a number`},
		{"mixture", `{"r": 4}`, nil, "the rank 3, where r and rank_pattern give 4"},
		{"mixture", `{"layers_to_transform": 0}`, nil, "model.layers.1.self_attn.kv_a_proj_with_mqa: target_modules"},
		{"mixture", `{"exclude_modules": ".*o_proj"}`, nil, "model.layers.0.self_attn.o_proj: target_modules"},
		{"mixture", `{"target_modules": "("}`, nil, `the pattern "("`},
		{"mixture", `{"task_type": "SEQ_CLS"}`, nil, "no tensors for score or classifier"},
		{"mixture", anyModule, moving(out, layer+"self_attn.kv_b_proj"), "LoRA on model.layers.1.self_attn.kv_b_proj"},
		{"mixture", anyModule, moving(out, "base_model.model.lm_head"), "LoRA on lm_head.weight"},
		{"mixture", anyModule, moving(out, layer+"mlp.experts.2.up_proj"), "experts.2.up_proj.lora_A.weight"},
		{"mixture", anyModule, moving(out, layer+"self_attn.absent"), "absent.lora_A.weight"},
		{"mixture", anyModule, moving(out, layer+"mlp.gate"), "check that it was trained on this model"},
		{"mixture", `{}`, renaming(out+".lora_B.weight", out+".weight"), "it needs two matrices"},
		{"embeddings", anyModule, moving(text+"2.self_attn.v_proj", text+"9.self_attn.v_proj"), "layers.9.self_attn"},
		{"joined", `{"lora_bias": false}`, nil, "lora_B.bias"},
		{"patterns", `{}`, renaming(layer+"self_attn.q_proj.base_layer.bias", out+".bias"), "o_proj.bias"},
	} {
		dir := copyOf(t, adapters+c.adapter)
		editJSON(t, filepath.Join(dir, "adapter_config.json"), func(options map[string]any) {
			check(t, json.Unmarshal([]byte(c.options), &options))
		})
		if c.edit != nil {
			editHeader(t, filepath.Join(dir, "adapter_model.safetensors"), c.edit)
		}
		run := call{model: baseOf(t, dir), Job: jobOf(t, []int32{3}), Generation: sluice.Generation{TokenIDs: true}}
		run.Adapter = dir
		if _, err := run.run(t); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want an error with %q", c.options, err, c.want)
		}
	}
}

func TestAJobIsNotContinuedWithAnotherAdapter(t *testing.T) {
	adapter := adapters + "patterns"
	c := call{model: baseOf(t, adapter), Job: jobOf(t, []int32{3}, []int32{4})}
	c.Generation = sluice.Generation{MaxTokens: 1, TokenIDs: true}
	c.Adapter = adapter
	c.Overwrite = false
	c.Limit = 1
	c.mustRun(t)
	c.Limit = 0

	scaled, retrained, templated := copyOf(t, adapter), copyOf(t, adapter), copyOf(t, adapter)
	check(t, os.WriteFile(filepath.Join(templated, "chat_template.jinja"), []byte("{{ messages }}"), 0o600))
	editJSON(t, filepath.Join(scaled, "adapter_config.json"), func(config map[string]any) { config["lora_alpha"] = 6 })
	path := filepath.Join(retrained, "adapter_model.safetensors")
	weights := must(os.ReadFile(path))
	weights[len(weights)-4]++
	check(t, os.WriteFile(path, weights, 0o600))
	for _, c.Adapter = range []string{"", scaled, retrained, templated} {
		c.wantRefusal(t, "--adapter was")
	}
	c.Adapter = copyOf(t, adapter)
	if report := c.mustRun(t); report.RowsResumed != 1 {
		t.Errorf("a copy of the adapter resumed %d rows", report.RowsResumed)
	}
}

func TestAnAdapterIsPromptedWithTheTokenizerThatWasSavedWithIt(t *testing.T) {
	const adapter, tuned = adapters + "patterns", "Tuned: {{ messages[0].content }}"
	write := func(dir, name, text string) { check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	read := func(name string) string { return string(must(os.ReadFile("testdata/models/gqa/" + name))) }
	base := copyOf(t, baseOf(t, adapter))
	write(base, "tokenizer.json", read("tokenizer.json"))
	write(base, "tokenizer_config.json", read("tokenizer_config.json"))
	write(base, "chat_template.jinja", "Base: {{ messages[0].content }}")
	ids := func(text string, raw bool, o sluice.Options) []int32 {
		job := jobOf(t, text)
		job.Raw = raw
		_, err := open(t, base, o).Run(t.Context(), job, sluice.Tokenization{})
		check(t, err)
		return results(t, job)[0].TokenIDs
	}
	// A raw text gets a first token that these templates do not write.
	raw := func(text string) []int32 { return ids(text, true, sluice.Options{})[1:] }
	swapped := strings.NewReplacer(`"B":`, `"Q":`, `"Q":`, `"B":`).Replace(read("tokenizer.json"))
	for want, files := range map[string]map[string]string{
		"Base: Hello":   {},
		"Tuned: Hello":  {"chat_template.jinja": tuned},
		"Tuned: Hello.": {"tokenizer_config.json": fmt.Sprintf(`{"chat_template": "%s."}`, tuned)},
		"Qase: Hello":   {"tokenizer.json": swapped},
	} {
		dir := copyOf(t, adapter)
		for name, text := range files {
			write(dir, name, text)
		}
		serveFolder(t, &folderHub{dir: dir})
		for i, name := range []string{dir, "owner/tuned", "owner/tuned"} {
			t.Setenv("HF_HUB_OFFLINE", fmt.Sprint(i/2))
			if got := ids("Hello", false, sluice.Options{Adapter: name}); !slices.Equal(got, raw(want)) {
				t.Errorf("%s gives %v, and %q is %v", name, got, want, raw(want))
			}
		}
	}

	// peft downloads only the adapter's own two files, so a cache that it filled says nothing of a tokenizer.
	serveFolder(t, &folderHub{dir: adapter})
	open(t, base, sluice.Options{Adapter: "owner/tuned"})
	t.Setenv("HF_HUB_OFFLINE", "1")
	for _, absent := range must(filepath.Glob(os.Getenv("HF_HUB_CACHE") + "/*/.no_exist")) {
		check(t, os.RemoveAll(absent))
	}
	_, err := sluice.Open(t.Context(), base, sluice.Options{Adapter: "owner/tuned"})
	if err == nil || !strings.Contains(err.Error(), "pass --adapter ") {
		t.Errorf("with a cache that may lack the template: %v", err)
	}
}
