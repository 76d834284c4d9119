package e2e

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/prefetch"
)

func wantNear(t *testing.T, what string, got, want []float32, tolerance float64) {
	t.Helper()
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%s: got %d values, want %d", what, len(got), len(want))
	}
	for i := range want {
		if !(math.Abs(float64(got[i]-want[i])) <= tolerance) {
			t.Fatalf("%s: value %d is %v, want %v", what, i, got[i], want[i])
		}
	}
}

// writeEmbedder gives a model the files that sentence-transformers saves.
func writeEmbedder(t *testing.T, dir, pooling string, modules ...string) {
	list := `[{"path":"","type":"sentence_transformers.models.Transformer"},` +
		`{"path":"1_Pooling","type":"sentence_transformers.models.Pooling"}`
	for _, module := range modules {
		list += `,{"path":"2_` + module + `","type":"sentence_transformers.models.` + module + `"}`
	}
	check(t, os.MkdirAll(filepath.Join(dir, "1_Pooling"), 0o777))
	check(t, os.WriteFile(filepath.Join(dir, "modules.json"), []byte(list+"]"), 0o666))
	check(t, os.WriteFile(filepath.Join(dir, "1_Pooling", "config.json"), []byte(pooling), 0o666))
}

// everyWay runs a task resident, and then streamed through the smallest budget. It
// demands the same bytes of both in each precision, and returns float32's rows.
func everyWay(
	t *testing.T,
	dir string,
	job sluice.Job,
	precisions []sluice.Precision,
	run func(*sluice.Model) (*sluice.Report, error),
) (rows []result) {
	t.Helper()
	for _, precision := range precisions {
		resident := must(run(open(t, dir, sluice.Options{Precision: precision, Threads: 1, MaxContext: 180})))
		want := must(os.ReadFile(job.Output))
		if precision == sluice.Float32 {
			rows = results(t, job)
		}
		o := sluice.Options{
			Precision:  precision,
			Threads:    1,
			MaxContext: 180,
			Memory:     1,
			NoSharing:  true,
			Policy:     policy(prefetch.WithHostBudget(0)),
		}
		_, err := run(open(t, dir, o))
		o.Memory = needed(t, err) + 200<<10
		streamed := must(run(open(t, dir, o)))
		if resident.Residency.Mode != prefetch.Resident || streamed.Residency.Mode != prefetch.Stream ||
			!bytes.Equal(must(os.ReadFile(job.Output)), want) {
			t.Errorf("%s: %s and %s differ", precision, resident.Residency.Mode, streamed.Residency.Mode)
		}
	}
	return rows
}

func TestEveryFamilyMatchesTransformers(t *testing.T) {
	const tolerance = 1e-3
	all := []sluice.Precision{sluice.Float32, sluice.Auto, sluice.Int8}
	for _, source := range must(filepath.Glob("testdata/families/*")) {
		if testing.Short() && !strings.HasSuffix(source, "bert") && !strings.HasSuffix(source, "mixtral") {
			continue
		}
		t.Run(filepath.Base(source), func(t *testing.T) {
			dir := t.TempDir()
			cases := readAnswers(t, filepath.Join(source, "expected.json")).Cases
			check(t, os.CopyFS(dir, os.DirFS(source)))
			var prompts [][]int32
			for _, c := range cases {
				prompts = append(prompts, c.PromptIDs)
			}
			job := jobOf(t, prompts...)
			ctx := t.Context()
			if tokens := len(cases[0].OutputIDs); tokens > 0 {
				rows := everyWay(t, dir, job, all, func(m *sluice.Model) (*sluice.Report, error) {
					return m.Run(
						ctx,
						job,
						sluice.Generation{MaxTokens: tokens, IgnoreEOS: true, TokenIDs: true, Logprobs: true},
					)
				})
				for i, want := range cases {
					wantNear(t, fmt.Sprint("log-probabilities of case ", i), rows[i].Logprobs, want.Logprobs, tolerance)
					if !slices.Equal(rows[i].OutputIDs, want.OutputIDs) {
						t.Errorf("case %d: got %v, want %v", i, rows[i].OutputIDs, want.OutputIDs)
					}
				}
			}
			if cases[0].Probs != nil {
				rows := everyWay(
					t,
					dir,
					job,
					all,
					func(m *sluice.Model) (*sluice.Report, error) { return m.Run(ctx, job, sluice.Classification{}) },
				)
				for i, want := range cases {
					label := []string{"no", "maybe", "yes"}[slices.Index(want.Probs, slices.Max(want.Probs))]
					wantNear(t, fmt.Sprint("classes of case ", i), rows[i].Probs, want.Probs, tolerance)
					if rows[i].Label != label {
						t.Errorf("case %d: got %q, want %q", i, rows[i].Label, label)
					}
				}
			}
			for n, pooling := range []string{
				`{"pooling_mode_mean_tokens":true}`,
				`{"pooling_mode":"cls"}`,
				`{"pooling_mode_lasttoken":true,"pooling_mode_cls_token":false}`,
			} {
				writeEmbedder(t, dir, pooling)
				precisions := all[:1]
				if n == 0 && cases[0].OutputIDs == nil && cases[0].Probs == nil {
					precisions = all
				}
				rows := everyWay(
					t,
					dir,
					job,
					precisions,
					func(m *sluice.Model) (*sluice.Report, error) { return m.Run(ctx, job, sluice.Embedding{}) },
				)
				for i, want := range cases {
					wantNear(
						t,
						fmt.Sprint(pooling, " of case ", i),
						rows[i].Embedding,
						[][]float32{want.Mean, want.First, want.Last}[n],
						tolerance,
					)
				}
			}
		})
	}
}
