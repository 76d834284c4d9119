package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/internal/benchrun"
)

// A preparedCase is a Case with its rows on disk, as JSON Lines with the column ids.
type preparedCase struct {
	*Case
	rows          string
	schema        string // This file holds the workload's schema, if it has one.
	longestPrompt int
}

// prepareWorkload writes a workload's rows.
func (b *benchmark) prepareWorkload(ctx context.Context, w Workload) (*preparedCase, error) {
	if w.Rows < 1 || w.OutputTokens < 0 {
		return nil, usagef("workload %q needs at least one row, and its output tokens cannot be negative", w.Name)
	}
	if w.Embed && w.OutputTokens > 0 {
		return nil, usagef("workload %q generates nothing: leave out --max-tokens", w.Name)
	}
	if !w.Embed && w.OutputTokens == 0 && w.SharedTokens+w.MinTokens < 2 {
		return nil, usagef("workload %q is scored, so its rows need at least 2 tokens", w.Name)
	}
	var text bytes.Buffer
	if err := w.Write(&text, b.model.Vocabulary, 0); err != nil {
		return nil, usagef("%w", err)
	}
	if w.Prompt == "" {
		return b.prepareCase(w, text.Bytes())
	}
	if !b.model.HasTokenizer() {
		return nil, usagef("workload %q is text, so it needs a model with a tokenizer", w.Name)
	}
	path := filepath.Join(b.folder, "paragraphs.jsonl")
	if err := os.WriteFile(path, text.Bytes(), 0o666); err != nil {
		return nil, err
	}
	return b.tokenize(ctx, w, "-i", path, "--prompt", w.Prompt)
}

func (b *benchmark) prepareOwnRows(ctx context.Context) (*preparedCase, error) {
	if b.Own.OutputTokens < 1 {
		return nil, usagef("--max-tokens must be at least 1")
	}
	return b.tokenize(ctx, Workload{Name: "own rows", OutputTokens: b.Own.OutputTokens}, b.Own.Flags...)
}

// tokenize prepares rows of text, so that every program gets the same ids.
func (b *benchmark) tokenize(ctx context.Context, w Workload, flags ...string) (*preparedCase, error) {
	path := filepath.Join(b.folder, "tokens.jsonl")
	command := benchrun.Command{b.Command, "tokenize", "-m", b.Model, "-o", path, "--overwrite", "--keep", ""}
	if _, err := append(command, flags...).Output(ctx); err != nil {
		return nil, refusal(err)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return b.prepareCase(w, text)
}

// prepareCase counts and stores the rows that [Workload.Write] or sluice tokenize wrote.
func (b *benchmark) prepareCase(w Workload, text []byte) (*preparedCase, error) {
	c := &preparedCase{Case: &Case{}, rows: filepath.Join(b.folder, fmt.Sprintf("rows-%d.jsonl", len(b.results.Cases)))}
	var kept bytes.Buffer
	var rows, failed, shortest int
	for line := range bytes.Lines(text) {
		var row struct {
			IDs      []int `json:"ids"`
			TokenIDs []int `json:"token_ids"`
		}
		if err := json.Unmarshal(line, &row); err != nil {
			return nil, err
		}
		ids := append(row.IDs, row.TokenIDs...)
		if len(ids) == 0 {
			failed++
			continue
		}
		rows++
		if rows == 1 || len(ids) < shortest {
			shortest = len(ids)
		}
		c.longestPrompt = max(c.longestPrompt, len(ids))
		c.PromptTokens = c.PromptTokens + int64(len(ids))
		if err := json.NewEncoder(&kept).Encode(map[string][]int{"ids": ids}); err != nil {
			return nil, err
		}
	}
	if rows == 0 {
		return nil, usagef("the input has no rows to measure")
	}
	if w.Rows == 0 || w.Prompt != "" {
		w.Rows = rows
		w.MinTokens = shortest
		w.MaxTokens = c.longestPrompt
	}
	if failed > 0 {
		c.Notes = append(c.Notes, fmt.Sprintf("Left out: %s that could not be tokenised.", counted(failed, "row")))
	}
	if w.Schema != "" {
		c.schema = c.rows + ".schema"
		if err := os.WriteFile(c.schema, []byte(w.Schema), 0o666); err != nil {
			return nil, err
		}
	}
	c.Workload = w
	b.results.Cases = append(b.results.Cases, c.Case)
	return c, os.WriteFile(c.rows, kept.Bytes(), 0o666)
}

// check refuses a run that did other work than the workload's. A peer that runs
// every row at the mean length rounds that up. Outputs that end by themselves may be of any length.
func (c *Case) check(r Run) error {
	rows := int64(c.Workload.Rows)
	output := rows * int64(c.Workload.OutputTokens)
	least := output
	if c.Workload.Prompt != "" {
		least = rows
	}
	extra := r.PromptTokens - c.PromptTokens
	if extra < 0 || extra >= rows || r.OutputTokens < least || r.OutputTokens > output || r.Seconds <= 0 {
		return fmt.Errorf("it ran %d prompt and %d output tokens in %g s, and the workload has %d and %d",
			r.PromptTokens, r.OutputTokens, r.Seconds, c.PromptTokens, output)
	}
	return nil
}
