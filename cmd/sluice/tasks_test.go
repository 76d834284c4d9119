package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/cli"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

// withMadeUpTask, in its environment, adds madeUpTask to the command's table.
const withMadeUpTask = "SLUICE_TEST_MADE_UP_TASK"

var madeUpTask = cli.Task{
	Name:    "peek",
	Help:    "Write the start of each row's last hidden state.",
	Example: "-m model -i rows.csv -o out.parquet --column text",
	Type:    peek{},
	Heading: "Peeking:",
}

type peek struct {
	Width int `json:"width" type:"count" default:"2" placeholder:"N" help:"How many values to keep."`
}

func (p peek) Prepare(*stages.Model) (*stages.Spec, error) {
	output := func(row *stages.Row) any { return row.Output }
	return &stages.Spec{
		Name: "peek", Settings: p,
		Needs:   stages.Needs{Head: execute.Hidden},
		Method:  stages.HeadValues(func(state []float32) []float32 { return state[:p.Width] }),
		Columns: []stages.Column{{Name: "state", Kind: sinks.Float32List, Value: output}},
	}, nil
}

func TestOneRowOfTheTableMakesACommandAndItsPlan(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.env = append(s.env, withMadeUpTask+"=1")
	for line, want := range map[string][]string{
		"--help":      {"peek --model=MODEL", madeUpTask.Help},
		"peek --help": {"Peeking:\n  --width=N", "sluice peek " + madeUpTask.Example, "--column=NAME", "--plan=FILE"},
		"plan --help": {"Peeking:\n  --width=N", " peek.\n"},
	} {
		stdout, _ := s.run(0, line)
		s.wantText(stdout, want...)
	}

	const job = " -m $tiny -i rows.csv --column text "
	plan, _ := s.run(0, "plan --task peek --width 3 --json"+job)
	s.write("plan.json", plan)
	s.run(0, "peek --width 3 --plan plan.json -o out.jsonl"+job)
	var widths []int
	for _, row := range decode[struct{ State []float32 }](s, s.read("out.jsonl")) {
		widths = append(widths, len(row.State))
	}
	if !slices.Equal(widths, []int{3, 3, 3}) {
		t.Errorf("the rows have %v values, want 3 each", widths)
	}

	for line, want := range map[string]string{
		"peek -o out.jsonl":           "--width was 3 and is now 2",
		"peek --width 0":              "at least 1",
		"plan --width 3":              "generate takes no --width: pass --task peek",
		"plan --task peek --labels a": "peek takes no --labels: pass --task classify",
	} {
		_, stderr := s.run(2, line+job)
		s.wantText(stderr, want)
	}
}

// Any exported field of a task is a flag, even one that was given no tags.
func TestEveryFlagHasHelp(t *testing.T) {
	for _, command := range newParser().Model.Leaves(false) {
		for _, flag := range command.Flags {
			if !strings.HasSuffix(flag.Help, ".") {
				t.Errorf("%s --%s has the help %q", command.Path(), flag.Name, flag.Help)
			}
		}
	}
}
