package e2e

import (
	"flag"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/prefetch"
)

var ggufFolder = flag.String("gguf", "testdata/gguf", "what scripts/fixtures/gguf_models.py wrote")

func TestGGUFMatchesTransformers(t *testing.T) {
	const recent = "qwen35 qwen35moe gemma4 gemma4moe gpt-oss"
	const earlier = "llama mistral mixtral qwen2 qwen3 qwen3moe gemma3 phi3 gpt2 quantised "
	for name := range strings.FieldsSeq(earlier + recent) {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(*ggufFolder, name)
			want := readAnswers(t, path+".json")
			var prompts [][]int32
			for _, c := range want.Cases {
				prompts = append(prompts, c.PromptIDs)
			}
			g := sluice.Generation{MaxTokens: len(want.Cases[0].OutputIDs), IgnoreEOS: true}
			o := sluice.Options{Precision: sluice.Float32, MaxContext: 128}
			m := open(t, path+".gguf", o)
			rows, _ := generate(t, m, jobOf(t, prompts...), g)
			var c comparison
			for i, row := range rows {
				c.add(t, o.Precision, row, want.Cases[i])
			}
			c.check(t, o.Precision)

			o.Policy = policy(prefetch.WithHostBudget(0))
			streamed, _ := generate(t, open(t, path+".gguf", o), jobOf(t, prompts...), g)
			if !reflect.DeepEqual(streamed, rows) {
				t.Error("streamed weights give other bits")
			}
			for _, chat := range want.TextCases {
				checkPrompts(t, m, jobOf(t, chat.Text), []answer{chat})
			}
		})
	}
}

func TestGGUFMatchesSentenceTransformers(t *testing.T) {
	path := filepath.Join(*ggufFolder, "embedder")
	pack := filepath.Join(t.TempDir(), "model.pack")
	cases := readAnswers(t, path+".json").Cases
	var texts []string
	for _, c := range cases {
		texts = append(texts, c.Text)
	}
	o := sluice.Options{Precision: sluice.Float32}
	source := open(t, path+".gguf", o)
	check(t, source.Pack(t.Context(), pack, sluice.PackOptions{}))
	for _, m := range []*sluice.Model{source, open(t, pack, o)} {
		job := jobOf(t, texts...)
		must(m.Run(t.Context(), job, sluice.Embedding{}))
		got := results(t, job)
		for i, want := range cases {
			wantNear(t, want.Text, got[i].Embedding, want.Mean, 1e-5)
		}
	}
}
