package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
)

const tiny = "../../testdata/models/gqa"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestItFindsTheLeastLikelyTokenOfTransformers(t *testing.T) {
	var transformers struct {
		Cases []struct {
			Prompt   []int32   `json:"prompt_ids"`
			Output   []int32   `json:"output_ids"`
			Logprobs []float32 `json:"output_logprobs"`
		}
	}
	if err := json.Unmarshal(must(os.ReadFile(tiny+"/expected.json")), &transformers); len(transformers.Cases) == 0 {
		t.Fatal("there are no cases:", err)
	}
	model := must(sluice.Open(t.Context(), tiny, sluice.Options{Precision: sluice.Float32}))
	defer model.Close()
	asTokens := func(ids []int32) sluice.Prompt { return sluice.Prompt{Tokens: ids} }
	for _, c := range transformers.Cases {
		least := slices.Min(c.Logprobs)
		position := len(c.Prompt) + slices.Index(c.Logprobs, least)
		rows := slices.Values([][]int32{slices.Concat(c.Prompt, c.Output)})
		for r, err := range sluice.Stream(t.Context(), model, LeastLikely{Skip: len(c.Prompt)}, rows, asTokens) {
			wrong := r.Output.Position != position || math.Abs(float64(r.Output.Logprob-least)) > 1e-3
			if err != nil || r.Err != nil || wrong {
				t.Errorf("got %+v, %v; transformers has %v at %d", r, err, least, position)
			}
		}
	}
}

func TestItIsAJobLikeAnyOther(t *testing.T) {
	job := sluice.Job{
		Inputs: []string{"-"}, Column: "text", InputFormat: "csv", Output: filepath.Join(t.TempDir(), "out.jsonl"),
	}
	runWith := func(task LeastLikely) error {
		job.Stdin = strings.NewReader("text\nThe river is high.\na\n")
		return run(t.Context(), tiny, job, task)
	}
	if err := runWith(LeastLikely{Skip: 3}); err != nil {
		t.Fatal(err)
	}
	lines := slices.Collect(bytes.Lines(must(os.ReadFile(job.Output))))
	var good, short struct {
		Surprise
		Error string
	}
	if err := errors.Join(json.Unmarshal(lines[0], &good), json.Unmarshal(lines[1], &short)); err != nil {
		t.Fatal(err)
	}
	if good.Position < 3 || good.Logprob >= 0 || good.Token == "" || !strings.Contains(short.Error, "no token to") {
		t.Errorf("the output is %s", lines)
	}
	err := runWith(LeastLikely{Skip: 4})
	if !errors.Is(err, fs.ErrExist) || !strings.Contains(err.Error(), "skip was 3") {
		t.Errorf("with another setting: %v", err)
	}
}
