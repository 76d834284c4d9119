package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestShardsAndMerge(t *testing.T) {
	t.Parallel()
	const job = "generate -m $tiny -i rows.csv --column text --max-tokens 2 --temperature 1 " +
		"--started 2026-01-31T09:00:00Z "
	s := newShell(t)
	s.run(0, job+"-o whole.parquet")
	s.run(0, job+"-o s0.parquet --shard 0/2 --capture off")
	_, stderr := s.run(2, "merge -i s*.parquet -o out.parquet")
	s.wantText(stderr, "missing shard 1 of 2")
	s.run(0, job+"-o s1.parquet --shard 1/2")
	_, stderr = s.run(0, "merge -i s1.parquet s0.parquet -o out.parquet")
	s.wantText(stderr, "merged 3 rows into out.parquet")
	if s.read("out.parquet") != s.read("whole.parquet") {
		t.Error("the merged file is not one machine's")
	}
	for _, shard := range []string{"", "1", "2/2", "-1/2", "/2", "0/0", "a/b"} {
		_, stderr := s.run(2, job+"-o s2.parquet --shard", shard)
		s.wantText(stderr, "--shard", "I/N")
	}
}

func TestEveryCommandHasAnExampleWithItsOwnFlags(t *testing.T) {
	for _, command := range newParser().Model.Leaves(false) {
		_, example, found := strings.Cut(command.Detail, "Example:\n\n  sluice ")
		// One word stands for a quoted argument.
		example = regexp.MustCompile(`'[^']*'`).ReplaceAllString(example, "text")
		if _, err := newParser().Parse(strings.Fields(strings.ReplaceAll(example, "\\\n", ""))); !found || err != nil {
			t.Errorf("%s has the example %q: %v", command.Path(), command.Detail, err)
		}
	}
}
