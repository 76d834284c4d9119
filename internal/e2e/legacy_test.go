package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/sluice/sluice"
)

func TestOldAndNewShardsMergeOnlyIfNoRowCouldDiffer(t *testing.T) {
	const bert = "testdata/sentence/bert"
	bertWith := func(files map[string]string) string {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(bert)))
		for name, text := range files {
			check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		return dir
	}
	left := bertWith(map[string]string{"tokenizer_config.json": `{"truncation_side": "left"}`})
	narrow := bertWith(map[string]string{"config_sentence_transformers.json": `{"truncate_dim": 4}`})
	lower := bertWith(map[string]string{"modules.json": `[]`, "sentence_bert_config.json": `{"do_lower_case": true}`})

	text := jobOf(t, "one", "")
	truncated := text
	truncated.Truncate = true
	chat := func(speaker, role, content string) sluice.Job {
		turns := []map[string]string{{speaker: role, content: "Hi"}}
		return jobOf(t, turns, turns)
	}
	type shift struct {
		In  string `parquet:"in"`
		End int32  `parquet:"end,time(millisecond)"`
	}
	times := jobOver(t, "in.parquet", "")
	times.Column = "in"
	check(t, parquet.WriteFile(times.Inputs[0], []shift{{"one", 0}, {"two", 86_400_000}}))
	csv := func(content string) sluice.Job {
		job := jobOver(t, "in.csv", content)
		job.Column = "in"
		job.Limit = 2 // So both readings have as many rows.
		return job
	}
	const request = `"prompt": "one", "max_tokens": 1, "stop": "<|im_start|>"`

	for name, c := range map[string]struct {
		model  string
		job    sluice.Job
		task   sluice.Task
		merges bool
	}{
		"text":            {tiny, text, sluice.Generation{MaxTokens: 1}, true},
		"cut at the end":  {bert, truncated, sluice.Embedding{}, true},
		"left, never cut": {left, text, sluice.Embedding{}, true},
		"left":            {left, truncated, sluice.Embedding{}, false},
		"width":           {narrow, text, sluice.Embedding{}, false},
		"lower case":      {lower, text, sluice.Embedding{}, false},
		"ShareGPT":        {tiny, chat("from", "human", "value"), sluice.Tokenization{}, false},
		"developer":       {tiny, chat("role", "developer", "content"), sluice.Tokenization{}, false},
		"stop":            {tiny, text, sluice.Generation{MaxTokens: 1, Stop: []string{"<|im_start|>"}}, false},
		"batch":           {tiny, completionJob(t, request, request), sluice.Requests{}, false},
		"CSV":             {tiny, csv("id,in\r\n1,\"a\r\nb\"\r\n2,c\r\n"), sluice.Tokenization{}, true},
		"row names": {tiny, csv("\"in\",\"x\"\n\"1\",\"a\",\"\"\n\"2\",\"b\",\"\"\n"),
			sluice.Tokenization{}, false},
		"carriage return": {tiny, csv("in\na\rb\nc\n"), sluice.Tokenization{}, false},
		"times":           {tiny, times, sluice.Tokenization{}, false},
	} {
		t.Run(name, func(t *testing.T) {
			m := open(t, c.model, sluice.Options{})
			var shards []string
			for i := range 2 {
				job := c.job
				job.Shard = sluice.Shard{Index: i, Count: 2}
				job.Legacy = i == 0
				job.Output = filepath.Join(t.TempDir(), "shard.jsonl")
				must(m.Run(t.Context(), job, c.task))
				shards = append(shards, job.Output)
			}
			_, err := sluice.Merge(t.Context(), shards, filepath.Join(t.TempDir(), "all.jsonl"), sluice.MergeOptions{})
			if c.merges {
				check(t, err)
			} else {
				wantUsage(t, err, "--legacy")
			}
		})
	}
}
