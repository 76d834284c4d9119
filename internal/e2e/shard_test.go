package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute/cpu"
)

// sharded is a sampled job of seven rows, of which the third and sixth fail.
func sharded(t *testing.T) call {
	c := call{
		model:      tiny,
		Job:        jobOf[any](t, "a", "a", nil, "b", "a", nil, "c"),
		Generation: sluice.Generation{MaxTokens: 3, Temperature: 1, Logprobs: true},
	}
	c.Overwrite = false
	c.RowNumber = true
	return c
}

// shard runs one shard in a new folder, and returns its output.
func (c call) shard(t *testing.T, index, count int, name string) string {
	t.Helper()
	c.Shard = sluice.Shard{Index: index, Count: count}
	c.Output = t.TempDir() + "/" + name
	c.mustRun(t)
	return c.Output
}

// contents is the bytes of a file, or of a folder's only part.
func contents(path string) []byte {
	if info := must(os.Stat(path)); info.IsDir() {
		path = filepath.Join(path, "part-00000.parquet")
	}
	return must(os.ReadFile(path))
}

func TestMergedShardsHaveOneMachinesBytes(t *testing.T) {
	table := sharded(t)
	table.Output = filepath.Join(t.TempDir(), "in.parquet")
	table.OutputPrefix = "first_"
	table.mustRun(t)
	for _, c := range []struct {
		parquet      bool
		count        int
		limit        int64
		shard, whole string
	}{
		{false, 3, 0, "s.jsonl", "out.jsonl"},
		{false, 9, 0, "s.parquet", "out/"}, // some are empty, and in some every row fails
		{true, 2, 5, "s/", "out.parquet"},
		{true, 1, 0, "part-00003.parquet", "out.parquet"},
	} {
		job := sharded(t)
		job.Limit = c.limit
		job.Output = t.TempDir() + "/" + c.whole
		if c.parquet {
			job.Inputs = []string{table.Output}
		}
		want := job.mustRun(t)
		var shards []string
		for i := range c.count {
			shards = append(shards, job.shard(t, i, c.count, c.shard))
		}
		slices.Reverse(shards)
		merged := t.TempDir() + "/" + c.whole
		for _, again := range []bool{false, true} {
			r, err := sluice.Merge(t.Context(), shards, merged, sluice.MergeOptions{})
			check(t, err)
			if r.AlreadyFinished != again || r.Rows != want.Rows || r.RowErrors != want.RowErrors ||
				r.FirstRowError != want.FirstRowError {
				t.Errorf("%+v: the report is %+v, and one machine's %+v", c, r, want)
			}
		}
		if !bytes.Equal(contents(merged), contents(job.Output)) {
			t.Errorf("%+v: got\n%q, want\n%q", c, contents(merged), contents(job.Output))
		}
		job.Output = merged
		if !job.mustRun(t).AlreadyFinished {
			t.Errorf("%+v: the whole job does not take the merged output for its own", c)
		}
	}
}

func TestMergedBatchShardsHaveOneMachinesBytes(t *testing.T) {
	m := open(t, tiny, sluice.Options{})
	dir := t.TempDir()
	var requests []byte
	for i := range 3 {
		requests = fmt.Appendf(
			requests,
			`{"custom_id":"%d","method":"POST","url":"/v1/completions",`+
				`"body":{"model":"m","prompt":"a","max_tokens":3}}`+"\n",
			i,
		)
	}
	job := sluice.Job{Inputs: []string{filepath.Join(dir, "in.jsonl")}, Started: time.Unix(1e9, 0)}
	check(t, os.WriteFile(job.Inputs[0], requests, 0o666))
	shards := map[string]sluice.Shard{"whole": {}, "s0": {Index: 0, Count: 2}, "s1": {Index: 1, Count: 2}}
	for name, shard := range shards {
		job.Shard = shard
		job.Output = filepath.Join(dir, name+".jsonl")
		must(m.Run(t.Context(), job, sluice.Requests{}))
	}
	must(
		sluice.Merge(
			t.Context(),
			[]string{filepath.Join(dir, "s?.jsonl")},
			filepath.Join(dir, "merged.jsonl"),
			sluice.MergeOptions{},
		),
	)
	got := contents(filepath.Join(dir, "merged.jsonl"))
	if !bytes.Equal(got, contents(filepath.Join(dir, "whole.jsonl"))) ||
		bytes.Count(got, []byte(`"created":1000000000`)) != 3 {
		t.Errorf("got\n%s", got)
	}
	job.Started = time.Unix(2e9, 0)
	_, err := m.Run(t.Context(), job, sluice.Requests{})
	wantUsage(t, err, "--started was 2001")
}

func TestAShardResumesAndIsOnlyItself(t *testing.T) {
	c := sharded(t)
	want := contents(c.shard(t, 1, 2, "s.jsonl"))
	c.Shard = sluice.Shard{Index: 1, Count: 2}
	c.MaxErrors = new(int64(0))
	if _, err := c.run(t); !errors.Is(err, sluice.ErrTooManyErrors) {
		t.Fatal(err)
	}
	_, err := sluice.Merge(t.Context(), []string{c.Output}, t.TempDir()+"/out.jsonl", sluice.MergeOptions{})
	wantUsage(t, err, "out.jsonl is unfinished")
	c.MaxErrors = nil
	for want, change := range map[string]func(*call){
		"--shard was 1/2 and is now 0/2":   func(c *call) { c.Shard.Index = 0 },
		"--shard was 1/2 and is now unset": func(c *call) { c.Shard = sluice.Shard{} },
		"had 7 rows in all and now have 6": func(c *call) { c.Limit = 6 },
		`"2/2" is not a shard`:             func(c *call) { c.Shard.Index = 2 },
	} {
		other := c
		change(&other)
		other.wantRefusal(t, want)
	}
	if r := c.mustRun(t); r.Rows != 4 || r.RowsResumed == 0 || !bytes.Equal(contents(c.Output), want) {
		t.Errorf("the report is %+v, and the output\n%s", r, contents(c.Output))
	}
	if _, err := os.Stat(c.Output + ".sluice"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a finished shard left its work: %v", err)
	}
}

func TestMergeNamesTheShardThatIsWrong(t *testing.T) {
	c := sharded(t)
	first, last := c.shard(t, 0, 2, "a.parquet"), c.shard(t, 1, 2, "b.parquet")
	other := func(change func(*call)) string {
		c := c
		change(&c)
		return c.shard(t, 1, 2, "other.parquet")
	}
	model := copyTiny(t, t.TempDir())
	flipWeight(t, model)
	part := c
	part.Shard = sluice.Shard{Index: 1, Count: 2}
	part.Output = t.TempDir() + "/parts/"
	part.MaxErrors = new(int64(0))
	part.NoSharing = true
	if _, err := part.run(t); !errors.Is(err, sluice.ErrTooManyErrors) {
		t.Fatal(err)
	}
	c.Output = t.TempDir() + "/whole.parquet"
	c.mustRun(t)
	cases := map[string][]string{
		"missing shard 1 of 2":           {first},
		"missing shards 0,2-4 of 5":      {c.shard(t, 1, 5, "c.parquet")},
		"shard 1/2 is there twice":       {last, first, last},
		"is unfinished":                  {first, part.Output},
		"whole.parquet is not a shard":   {first, last, c.Output},
		"in.jsonl is not as a job wrote": {first, c.Inputs[0]},
		"have different formats":         {first, c.shard(t, 1, 2, "b.jsonl")},
		"it is shard 2/3":                {first, c.shard(t, 2, 3, "c.parquet")},
		"other.parquet is from another":  {first, other(func(c *call) { c.Seed = 1 })},
		"the input has changed": {
			first,
			other(func(c *call) { c.Inputs = jobOf(t, "1", "2", "3", "4", "5", "6", "7").Inputs }),
		},
		"--limit":            {first, other(func(c *call) { c.Limit = 6 })},
		"is not the same as": {first, other(func(c *call) { c.model = model })},
	}
	if cpu.KernelSets()[0] != "go" {
		cases["--allow-mixed"] = []string{first, other(func(c *call) { c.Kernels = "go" })}
	}
	for want, shards := range cases {
		dir := t.TempDir()
		_, err := sluice.Merge(t.Context(), shards, dir+"/out.parquet", sluice.MergeOptions{Overwrite: true})
		wantUsage(t, err, want)
		if len(must(os.ReadDir(dir))) > 0 {
			t.Errorf("%s: the refusal left a file", want)
		}
	}
	if shards := cases["--allow-mixed"]; shards != nil {
		path := t.TempDir() + "/out.parquet"
		must(sluice.Merge(t.Context(), shards, path, sluice.MergeOptions{AllowMixed: true}))
		if !bytes.Contains(contents(path), []byte(`"mixed_numerics":["1/`)) {
			t.Error("the footer does not say that the numerics are mixed")
		}
	}
	before := contents(last)
	_, err := sluice.Merge(t.Context(), []string{first, last}, last, sluice.MergeOptions{Overwrite: true})
	wantUsage(t, err, "never replaced")
	if !bytes.Equal(contents(last), before) {
		t.Error("a shard was replaced")
	}
}

func TestEveryRowOfEveryShardFailed(t *testing.T) {
	c := call{model: tiny, Job: jobOf[any](t, nil, nil)}
	r, err := sluice.Merge(
		t.Context(),
		[]string{c.shard(t, 0, 2, "a.jsonl"), c.shard(t, 1, 2, "b.jsonl")},
		c.Output,
		sluice.MergeOptions{},
	)
	if !errors.Is(err, sluice.ErrEveryRowFailed) || r.RowErrors != 2 {
		t.Errorf("got %+v and %v", r, err)
	}
}
