package bench

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
)

// A Workload is rows of random token ids, to be run with end-of-sequence ignored. If it has a
// Prompt, its rows are paragraphs of prose, and its outputs end by themselves.
type Workload struct {
	Name string `json:"name"`
	Rows int    `json:"rows"`
	// A prompt is SharedTokens that every row begins with, and then from
	// MinTokens to MaxTokens of its own.
	SharedTokens int `json:"shared_tokens"`
	MinTokens    int `json:"min_tokens"`
	MaxTokens    int `json:"max_tokens"`
	// With no OutputTokens, the prompts are scored or, with Embed, embedded.
	OutputTokens int  `json:"output_tokens"`
	Embed        bool `json:"embed,omitempty"`
	// Each paragraph takes the place of {{text}} in Prompt. A Schema is a JSON Schema for the outputs.
	Prompt string `json:"prompt,omitempty"`
	Schema string `json:"schema,omitempty"`
}

var workloads = []Workload{
	{Name: "extract", Rows: 64, MinTokens: 128, MaxTokens: 128, OutputTokens: 32},
	{Name: "write", Rows: 64, MinTokens: 32, MaxTokens: 32, OutputTokens: 128},
	{Name: "long", Rows: 4, MinTokens: 3900, MaxTokens: 3900, OutputTokens: 64},
	{Name: "score", Rows: 64, MinTokens: 32, MaxTokens: 480},
	{Name: "label", Rows: 256, SharedTokens: 256, MinTokens: 16, MaxTokens: 112, OutputTokens: 1},
	{Name: "embed", Rows: 2000, MinTokens: 8, MaxTokens: 256, Embed: true},
	{Name: "real-extract", Rows: 96, OutputTokens: 80, Prompt: extractPrompt, Schema: extractSchema},
	{Name: "real-correct", Rows: 96, OutputTokens: 80, Prompt: correctPrompt},
	{Name: "real-summarise", Rows: 96, OutputTokens: 80, Prompt: summarisePrompt},
}

// NamedWorkload returns a standard workload: extract mixes prefill with decode,
// write is mostly decode, long is mostly attention, score is prefill with logits
// for every token, label is mostly a shared prefix, and embed is ragged rows for
// an encoder. The jobs real-extract, real-correct and real-summarise are on prose.
func NamedWorkload(name string) (Workload, error) {
	var names []string
	for _, w := range workloads {
		if w.Name == name {
			return w, nil
		}
		names = append(names, w.Name)
	}
	return Workload{}, fmt.Errorf("unknown workload %q: the workloads are %s", name, strings.Join(names, ", "))
}

// NamedWorkloads returns standard workloads. The name real stands for its three jobs.
func NamedWorkloads(names ...string) (found []Workload, err error) {
	for _, name := range names {
		jobs := []string{name}
		if name == "real" {
			jobs = []string{"real-extract", "real-correct", "real-summarise"}
		}
		for _, job := range jobs {
			w, err := NamedWorkload(job)
			if err != nil {
				return nil, err
			}
			found = append(found, w)
		}
	}
	return found, nil
}

// Write writes the prompts as JSON Lines with one column, ids. No two rows have
// the same token after the shared ones, unless there are more rows than the
// vocabulary has tokens. With more Rows, the first ones stay the same.
//
// A workload with a Prompt has the column text in place of ids.
func (w Workload) Write(dst io.Writer, vocabulary int, seed uint64) error {
	if w.Prompt != "" {
		return writeParagraphs(dst, w.Rows)
	}
	if vocabulary < 1 || w.Rows < 0 || w.SharedTokens < 0 || w.MinTokens < 1 || w.MaxTokens < w.MinTokens {
		return fmt.Errorf("cannot write workload %+v with a vocabulary of %d: "+
			"each row needs a token of its own, and no size may be negative", w, vocabulary)
	}
	r := rand.New(rand.NewPCG(seed, 0))
	var row struct {
		IDs []int `json:"ids"`
	}
	draw := func(n int) {
		for range n {
			row.IDs = append(row.IDs, r.IntN(vocabulary))
		}
	}
	draw(w.SharedTokens)
	firsts := r.Perm(vocabulary)
	buffered := bufio.NewWriter(dst)
	lines := json.NewEncoder(buffered)
	for i := range w.Rows {
		row.IDs = append(row.IDs[:w.SharedTokens], firsts[i%vocabulary])
		draw(w.MinTokens - 1 + r.IntN(w.MaxTokens-w.MinTokens+1))
		if err := lines.Encode(&row); err != nil {
			return err
		}
	}
	return buffered.Flush()
}
