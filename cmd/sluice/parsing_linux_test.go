package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/parsecost"
)

// numbered repeats a format that has places for one number, from 1000 up.
func numbered(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, 1000+i)
	}
	return text.String()
}

// enlarge puts more text into one of the model's files, after the first of some mark.
func (s *shell) enlarge(file, mark, more string) {
	text := s.read("model/" + file)
	if file == "model.safetensors" {
		length := binary.LittleEndian.Uint64([]byte(text[:8])) + uint64(len(more))
		text = string(binary.LittleEndian.AppendUint64(nil, length)) + text[8:9] + more + text[9:]
	} else {
		at := strings.Index(text, mark)
		at += strings.IndexAny(text[at:], "{[") + 1
		text = text[:at] + more + text[at:]
	}
	s.write("model/"+file, text)
}

// It is not parallel, since it counts what the whole process allocates.
func TestLargeModelFilesAreRefusedBeforeTheyAreParsed(t *testing.T) {
	if testing.Short() {
		t.Skip("this measures memory")
	}
	skipUnderRace(t)
	const budget, program = 40 << 20, 20 << 20 // The second is resident before any model is opened.
	objects := `"more":[` + strings.Repeat(`{"a":0},`, 60_000) + `0],`
	tensors := numbered(`"t%d":{"dtype":"F32","shape":[0],"data_offsets":[0,0]},`, 60_000)
	for name, c := range map[string]struct {
		file, mark, more string
		packed           bool
	}{
		"config":            {file: "config.json", more: objects},
		"generation config": {file: "generation_config.json", more: objects},
		"tokenizer config":  {file: "tokenizer_config.json", more: numbered(`"k%d":0,`, 200_000)},
		"one long value":    {file: "tokenizer.json", more: `"more":"` + strings.Repeat("a", 12<<20) + `",`},
		"added tokens": {
			file: "tokenizer.json", mark: `"added_tokens"`, more: numbered(`{"id":%d,"content":"<%[1]d>"},`, 60_000),
		},
		"vocabulary": {file: "tokenizer.json", mark: `"vocab"`, more: `"more":4000000,`},
		"header":     {file: "model.safetensors", more: tensors},
		"pack":       {file: "model.safetensors", more: tensors, packed: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			model := "model"
			s.check(os.CopyFS(filepath.Join(s.dir, model), os.DirFS(s.inRepository("testdata/models/gqa"))))
			s.enlarge(c.file, c.mark, c.more)
			if c.packed {
				model = "model.pack"
				s.run(0, "pack -m model -o "+model)
			}

			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			m, err := sluice.Open(t.Context(), filepath.Join(s.dir, model), sluice.Options{Memory: budget})
			if err == nil {
				job := sluice.Job{Inputs: []string{filepath.Join(s.dir, "rows.csv")}, Column: "text"}
				_, err = m.Plan(t.Context(), job, sluice.Generation{MaxTokens: 1})
				s.check(m.Close())
			}
			runtime.ReadMemStats(&after)
			_, refused := errors.AsType[*sluice.UsageError](err)
			used := after.TotalAlloc - before.TotalAlloc
			if !refused || !errors.Is(err, parsecost.ErrOverBudget) || used > budget-program {
				t.Fatalf("got %v, after %d bytes were allocated", err, used)
			}

			// The refusal's advice is to ask for a plan.
			job := "-m " + model + " -i rows.csv -o out.jsonl --column text --max-tokens 1"
			s.runWithin(s.minimum(job), job)
		})
	}
}

func TestAStepFilesValuesAreWithinTheBudget(t *testing.T) {
	t.Parallel()
	skipUnderRace(t)
	s := newShell(t)
	s.write("my.star", `load("decoder.star", "decoder")
def step(config, tokens):
    a = [0] * 60000
`+numbered("    a%d = a * 1\n", 12)+`    return decoder(config, tokens)
`)
	const job = "-m $tiny --step my.star -i rows.csv -o out.jsonl --column text --max-tokens 2 --max-context 64"
	_, stderr := s.run(1, "generate "+job+" --memory 42MiB")
	s.wantText(stderr, "my.star:", "pass a larger --memory")
	s.runWithin(80<<20, job)
}
