package e2e

import (
	"bytes"
	"errors"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice"
)

const wholeReply = "<think>a</think>b"

func TestRawAndInlineJobsHaveNoReasoningColumn(t *testing.T) {
	model := thinker(t, "model-opens", wholeReply)
	raw, inline := jobOf(t, "Hi"), jobOf(t, "Hi")
	raw.Raw = true
	inline.InlineReasoning = true
	for _, job := range []sluice.Job{raw, inline} {
		row := think(t, model, job, sluice.Generation{})
		if !row.reads("", wholeReply, "stop") || bytes.Contains(contents(job.Output), []byte("reasoning")) {
			t.Errorf("got %s", contents(job.Output))
		}
	}
}

func TestAJobThatBeganWithItsReasoningInlineEndsSo(t *testing.T) {
	model := thinker(t, "model-opens", wholeReply)
	begin := func(inline, legacy bool) call {
		c := call{model: model, Job: jobOf[any](t, "one", nil, "three")}
		c.Overwrite = false
		c.InlineReasoning = inline
		c.Legacy = legacy
		c.Limit = 2
		c.MaxErrors = new(int64(0))
		if _, err := c.run(t); !errors.Is(err, sluice.ErrTooManyErrors) {
			t.Fatalf("got %v", err)
		}
		c.Job = sluice.Job{Inputs: c.Inputs, Column: c.Column, Output: c.Output}
		return c
	}
	earlier := func() call {
		c := begin(true, false)
		editRecord(t, c, `"reasoning":"inline"`, `"no_member":"inline"`)
		return c
	}
	other := earlier()
	other.System = "Be brief."
	other.Overwrite = true
	for name, c := range map[string]struct {
		call
		resumes, apart bool
	}{
		"today's":           {begin(false, false), true, true},
		"version 1":         {begin(false, true), true, false},
		"version 2":         {earlier(), true, false},
		"another job there": {other, false, true},
	} {
		report := c.mustRun(t)
		apart := bytes.Count(contents(c.Output), []byte(`"reasoning":`))
		if report.RowsResumed > 0 != c.resumes || apart != map[bool]int{true: 3}[c.apart] {
			t.Errorf("%s: resumed %d rows, and wrote %s", name, report.RowsResumed, contents(c.Output))
		}
	}
	begin(true, false).wantRefusal(t, "--inline-reasoning")
}

func TestShardsMergeOnlyIfAllOrNoneKeepReasoningApart(t *testing.T) {
	m := open(t, thinker(t, "model-opens", wholeReply), sluice.Options{})
	job := jobOf(t, "one", "two")
	labels := sluice.Classification{Labels: []string{"a", "b"}}
	for _, task := range []sluice.Task{sluice.Generation{}, labels} {
		shard := func(index int, inline, legacy bool) string {
			job.Shard = sluice.Shard{Index: index, Count: 2}
			job.InlineReasoning = inline
			job.Legacy = legacy
			job.Output = filepath.Join(t.TempDir(), "shard.jsonl")
			must(m.Run(t.Context(), job, task))
			return job.Output
		}
		merge := func(shards ...string) error {
			_, err := sluice.Merge(t.Context(), shards, filepath.Join(t.TempDir(), "all.jsonl"), sluice.MergeOptions{})
			return err
		}
		apart := shard(1, false, false)
		check(t, merge(shard(0, false, false), apart))
		wantUsage(t, merge(shard(0, true, false), apart), "--inline-reasoning")
		wantUsage(t, merge(shard(0, false, true), apart), "--legacy")
	}
}
