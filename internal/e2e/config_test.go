package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute"
)

// editedModel is the checkpoint of a sweep, with edits given as JSON.
func editedModel(t *testing.T, name, edits string) (configSweep, string) {
	sweep, _ := readSweep(name)
	dir, config := sweep.folder(t)
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), parseEdits(edits).applyTo(config), 0o600))
	return sweep, dir
}

func parseEdits(text string) (edits configEdits) {
	decodeExactly([]byte(text), &edits)
	return edits
}

// sweepJob runs a sweep's row as a job, and returns the output file.
func sweepJob(t *testing.T, name, edits string, legacy bool) []byte {
	sweep, dir := editedModel(t, name, edits)
	tasks := map[string]sluice.Task{
		"generate": sluice.Generation{MaxTokens: 3, IgnoreEOS: true, TokenIDs: true, Logprobs: true},
		"classify": sluice.Classification{},
		"embed":    sluice.Embedding{},
	}
	job := jobOf(t, sweep.row())
	job.Legacy = legacy
	m := open(t, dir, sluice.Options{Precision: sluice.Float32, Threads: 1, MaxContext: sweep.context()})
	must(m.Run(t.Context(), job, tasks[sweep.Task]))
	return must(os.ReadFile(job.Output))
}

// Each of these gave other answers than transformers'. A job that was begun then keeps
// its old reading, which is that of another config.
func TestSettingsThatChangeTheAnswer(t *testing.T) {
	const longRope = `"original_max_position_embeddings":80,"short_factor":[1.0,2.0,3.0],"long_factor":[9.0,9.0,9.0]`
	for _, c := range []struct{ name, sweep, edits, oldReading string }{
		{"is_causal", "qwen3-vectors", `{"is_causal":false}`, `{}`},
		{"layer_types", "mistral", `{"layer_types":["sliding_attention","full_attention"]}`, `{}`},
		{"no sliding_window", "mistral-long", `{"sliding_window":"(removed)"}`, ""},
		{"no rope_theta in Mixtral", "mixtral", `{"rope_parameters.rope_theta":"(removed)"}`,
			`{"rope_parameters.rope_theta":10000.0}`},
		{"no rope_theta in Gemma", "gemma3_text", `{"rope_parameters.full_attention.rope_theta":"(removed)"}`,
			`{"rope_parameters.full_attention.rope_theta":10000.0}`},
		{"both spellings in Gemma", "gemma3_text", `{"rope_scaling":{"factor":4.0,"rope_type":"linear"}}`,
			`{"rope_parameters":"(removed)","rope_scaling":{"factor":4.0,"rope_type":"linear"}}`},
		{"yarn in Phi-3", "phi3", `{"rope_parameters":"(removed)","partial_rotary_factor":0.5,` +
			`"rope_scaling":{"type":"yarn",` + longRope + `}}`, ""},
		{"rope_interleaved", "llama", `{"rope_interleaved":true}`, ""},
		{"a text that ends in padding", "llama-classes", `{"pad_token_id":9}`, `{}`},
		{"the same in GPT-2", "gpt2-classes", `{"pad_token_id":9}`, `{}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			if testing.Short() && c.sweep != "llama-classes" {
				t.Skip("one case is enough for the race detector")
			}
			_, groups := readSweep(c.sweep)
			isCase := func(edits configEdits) bool { return edits.String() == parseEdits(c.edits).String() }
			at := slices.IndexFunc(groups, func(g sweepGroup) bool { return slices.ContainsFunc(g.Cases, isCase) })
			if at < 0 || groups[at].Outcome != "match" {
				t.Fatal("the sweep has no answer for this case")
			}
			sweep, dir := editedModel(t, c.sweep, c.edits)
			if got, err := sweep.answer(t, dir); err != nil || !got.matches(groups[at].Answer) {
				t.Errorf("got %v and %v, want %v", got, err, groups[at].Answer)
			}
			old := sweepJob(t, c.sweep, c.edits, true)
			if bytes.Equal(old, sweepJob(t, c.sweep, c.edits, false)) {
				t.Errorf("an old job gives the same as a new one: %s", old)
			}
			if c.oldReading != "" && !bytes.Equal(old, sweepJob(t, c.sweep, c.oldReading, false)) {
				t.Errorf("an old job does not read the config as %s", c.oldReading)
			}
		})
	}
}

func TestSettingsThatAreRefused(t *testing.T) {
	for _, c := range []struct{ sweep, edits, file, words string }{
		{"qwen3", `{"is_causal":false}`, "", `"is_causal": false`},
		{"qwen3-vectors", `{"use_bidirectional_attention":true}`, "", "use_bidirectional_attention"},
		{"llama", `{"sliding_window":7,"layer_types":["full_attention","sliding_attention","full_attention"]}`, "",
			"sliding_window of 7"},
		{"llama", `{"transformers_weights":"other.safetensors"}`, "other.safetensors", "transformers_weights"},
		{"llama", `{}`, "adapter_config.json", "adapter_config.json"},
		{"llama", `{}`, "shard-00001-model-00001-of-00001.safetensors", "distributed checkpoint"},
	} {
		t.Run(c.words, func(t *testing.T) {
			sweep, dir := editedModel(t, c.sweep, c.edits)
			if c.file != "" {
				check(t, os.WriteFile(filepath.Join(dir, c.file), []byte("{}"), 0o600))
			}
			_, err := sweep.answer(t, dir)
			wantUsage(t, err, c.words)
			if sweep.Task != "generate" {
				return
			}
			// A pack would lose the cause.
			m := open(t, dir, sluice.Options{})
			if c.file != "" {
				wantUsage(
					t,
					m.Pack(t.Context(), filepath.Join(t.TempDir(), "model.pack"), sluice.PackOptions{}),
					c.words,
				)
			}
			job := jobOf(t, sweep.row())
			job.Legacy = true
			if _, err := m.Run(t.Context(), job, sluice.Generation{MaxTokens: 1}); err != nil {
				t.Errorf("an old job cannot go on: %v", err)
			}
		})
	}
}

func TestOldJobOfGemmaStaysCausal(t *testing.T) {
	want := sweepJob(t, "gemma3", `{}`, true)
	if got := sweepJob(t, "gemma3", `{"text_config.is_causal":false}`, true); !bytes.Equal(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestOldAndNewShardsDoNotMixTwoReadings(t *testing.T) {
	for _, c := range []struct {
		sweep, edits string
		merges       bool
	}{
		{"llama-classes", `{"pad_token_id":null}`, true},
		{"llama-classes", `{"pad_token_id":9}`, false},
		{"mixtral-classes", `{"pad_token_id":null,"rope_parameters.rope_theta":"(removed)"}`, false},
	} {
		sweep, dir := editedModel(t, c.sweep, c.edits)
		m := open(t, dir, sluice.Options{})
		whole := jobOf(t, sweep.row(), sweep.row())
		var shards []string
		for i := range 2 {
			job := whole
			job.Shard = sluice.Shard{Index: i, Count: 2}
			job.Legacy = i == 0
			job.Output = filepath.Join(t.TempDir(), "shard.parquet")
			must(m.Run(t.Context(), job, sluice.Classification{}))
			shards = append(shards, job.Output)
		}
		_, err := sluice.Merge(t.Context(), shards, filepath.Join(t.TempDir(), "all.parquet"), sluice.MergeOptions{})
		if c.merges {
			check(t, err)
		} else {
			wantUsage(t, err, "--legacy")
		}
	}
}

func TestWindowThatNoRowReachesIsNoObstacle(t *testing.T) {
	want := sweepJob(t, "llama", `{}`, false)
	if got := sweepJob(t, "llama", `{"sliding_window":64}`, false); !bytes.Equal(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestPaddingInRobertaIsARowError(t *testing.T) {
	const source = "testdata/families/roberta"
	want := readAnswers(t, source+"/expected.json").Cases[2]
	job := jobOf(t, []int32{5, 1, 6}, want.PromptIDs)
	must(open(t, source, sluice.Options{Precision: sluice.Float32}).Run(t.Context(), job, sluice.Classification{}))
	rows := results(t, job)
	if !strings.Contains(rows[0].Error, "pad_token_id") || rows[0].Probs != nil {
		t.Errorf("the row with padding gave %+v", rows[0])
	}
	wantNear(t, "the row after it", rows[1].Probs, want.Probs, 1e-3)
}

// transformers classifies a row that is all padding by its first token.
func TestRowOfPaddingAlone(t *testing.T) {
	job := jobOf(t, []int32{0, 0, 0}, []int32{0}, []int32{0, 5, 0}, []int32{0, 5}, []int32{5})
	must(open(t, "testdata/families/llama-classes", sluice.Options{}).Run(t.Context(), job, sluice.Classification{}))
	rows := results(t, job)
	wantNear(t, "all padding", rows[0].Probs, rows[1].Probs, 0)
	wantNear(t, "padding on both sides", rows[2].Probs, rows[3].Probs, 0)
	if slices.Equal(rows[3].Probs, rows[4].Probs) {
		t.Error("the padding before the text was dropped")
	}
}

// The keys are those of popular published checkpoints, beyond the sizes.
func TestPublishedConfigsKeepTheirGraph(t *testing.T) {
	const old = `"rope_parameters":"(removed)","dtype":"(removed)","torch_dtype":"bfloat16",`
	const qwen = old + `"layer_types":"(removed)","use_sliding_window":false,"rope_theta":1000000.0,`
	const phi = old + `"auto_map":{"AutoConfig":"configuration_phi3.Phi3Config"},` +
		`"attention_bias":false,"rope_theta":10000.0,`
	const gemma = `"cache_implementation":"hybrid","_sliding_window_pattern":6,"attn_logit_softcapping":null,`
	for name, c := range map[string]struct{ sweep, edits string }{
		"Llama 3.1": {"llama", old + `"rope_theta":500000.0,"rope_scaling":{"rope_type":"llama3","factor":8.0,` +
			`"low_freq_factor":1.0,"high_freq_factor":4.0,"original_max_position_embeddings":8192}`},
		"Llama 2": {"llama", old + `"rope_scaling":null,"pad_token_id":-1,"max_sequence_length":4096`},
		"SmolLM2": {"llama", old + `"rope_theta":100000,"rope_interleaved":false,` +
			`"is_llama_config":true`},
		"a Llama made from a Qwen": {"llama", `"sliding_window":32768,"use_sliding_window":false,` +
			`"max_window_layers":28`},
		"Mistral v0.1": {"mistral", old + `"rope_theta":10000.0,"sliding_window":4096,` +
			`"head_dim":"(removed)"`},
		"Mistral v0.3": {"mistral", old + `"rope_theta":1000000.0,"sliding_window":null`},
		"Mixtral":      {"mixtral", old + `"rope_theta":1000000.0,"sliding_window":null`},
		"Qwen2.5":      {"qwen2", qwen + `"sliding_window":32,"use_mrope":false`},
		"Qwen2.5 with YaRN": {"qwen2", qwen +
			`"rope_scaling":{"type":"yarn","factor":4.0,"original_max_position_embeddings":32768}`},
		"Qwen3":         {"qwen3", qwen + `"sliding_window":null,"rope_scaling":null`},
		"Qwen3-MoE":     {"qwen3_moe", qwen + `"sliding_window":null,"max_window_layers":48`},
		"Phi-3-mini-4k": {"phi3", phi + `"rope_scaling":null,"sliding_window":2047`},
		"Phi-4-mini": {"phi3", phi + `"partial_rotary_factor":0.5,"mlp_bias":false,"full_attn_mod":1,` +
			`"rope_scaling":{"type":"longrope","short_factor":[1.0,1.1,1.2],"long_factor":[2,3,4]}`},
		"Phi-3-mini-128k": {"phi3", phi +
			`"rope_scaling":{"type":"su","short_factor":[1,2,3,4,5,6],"long_factor":[7,7,7,7,7,7]}`},
		"Gemma 3 1B": {"gemma3_text-v4", gemma +
			`"rope_scaling":null,"rope_theta":1000000,"rope_local_base_freq":10000`},
		"Gemma 3 4B": {"gemma3", `"tie_word_embeddings":"(removed)","text_config.tie_word_embeddings":"(removed)",` +
			`"text_config.rope_parameters":"(removed)","text_config.layer_types":"(removed)",` +
			`"text_config.rope_scaling":{"factor":8.0,"rope_type":"linear"}`},
		"GPT-2": {"gpt2", `"n_ctx":1024,"task_specific_params":{"text-generation":{"do_sample":true}}`},
		"BERT": {"bert", `"position_embedding_type":"absolute","gradient_checkpointing":false,` +
			`"directionality":"bidi"`},
	} {
		sweep, dir := editedModel(t, c.sweep, "{"+c.edits+"}")
		graph, err := sweep.compile(t, dir, execute.Options{})
		before := must(sweep.compile(t, dir, execute.Options{Legacy: true}))
		if err != nil || graph != before {
			t.Errorf("%s: the graph differs from that of an old job, with the error %v", name, err)
		}
	}
}

// A GGUF file's config is Sluice's own, so no default of transformers' may alter its model.
func TestGGUFFilesKeepTheirGraph(t *testing.T) {
	for _, name := range []string{
		"embedder", "gemma3", "gpt2", "llama", "mistral", "mixtral", "phi3", "qwen2", "qwen3", "qwen3moe",
	} {
		sweep := configSweep{Task: "embed"}
		file := filepath.Join("testdata/gguf", name+".gguf")
		graph, err := sweep.compile(t, file, execute.Options{})
		before := must(sweep.compile(t, file, execute.Options{Legacy: true}))
		if err != nil || graph != before {
			t.Errorf("%s: the graph differs from that of an old job, with the error %v", name, err)
		}
	}
}

func TestOwnStepFileIsHeldToTheConfig(t *testing.T) {
	const plain = "load('decoder.star', 'decoder')\ndef step(config, tokens):\n    return decoder(%s, tokens)\n"
	step := func(config string) execute.Options {
		return execute.Options{
			Step: &execute.Step{Name: "my.star", Source: []byte(strings.Replace(plain, "%s", config, 1))},
		}
	}
	for _, c := range []struct{ sweep, edits, config, refusal string }{
		{"mistral", `{}`, "config", "sliding_window of 21"},
		{"mistral", `{"sliding_window":null}`, "config", ""},
		{"mistral", `{"model_type":"mine"}`, "config", ""},
		{"mistral", `{"model_type":"mine","per_layer_config":{"0":{}}}`, "config", "per_layer_config"},
		{"mistral", `{"model_type":"mine","per_layer_config":{"0":{}}}`,
			`config | config["per_layer_config"]["0"]`, ""},
		{"mistral", `{"model_type":"mine","use_bidirectional_attention":true}`,
			"config", "use_bidirectional_attention"},
		{"qwen3-vectors", `{"model_type":"mine","use_bidirectional_attention":true}`,
			`config | {"is_causal": False}`, ""},
		{"qwen3-vectors", `{"model_type":"mine","is_causal":false}`, `config | {"is_causal": True}`, "is_causal"},
	} {
		sweep, dir := editedModel(t, c.sweep, c.edits)
		_, err := sweep.compile(t, dir, step(c.config))
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: got %v", c, err)
		}
	}

	// It gets the family's defaults, and keeps the keys that only other families have.
	const checks = `config if config["rope_parameters"]["rope_theta"] == 1e6 and config["norm_offset"] == 0 ` +
		`else fail(config)`
	sweep, dir := editedModel(t, "llama", `{"model_type":"mixtral","rope_parameters":"(removed)","norm_offset":0}`)
	_, err := sweep.compile(t, dir, step(checks))
	check(t, err)
}
