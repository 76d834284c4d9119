package main

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/stages"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// streamed keeps no weights, so that every unit passes the program's own stage.
func streamed(t *testing.T, lookahead int) config {
	return config{
		model: "../../testdata/models/gqa", input: "../reviews.csv", output: filepath.Join(t.TempDir(), "out.jsonl"),
		format:  stages.FormatOptions{Prompt: "Say {{text}}"},
		task:    stages.Generation{MaxTokens: 6, Temperature: 0.8, TopP: 0.9, Seed: 3, TokenIDs: true, Logprobs: true},
		budget:  32 << 20,
		policy:  must(prefetch.NewPolicy(prefetch.WithHostBudget(1), prefetch.WithLookahead(lookahead))),
		inspect: func(*prefetch.Store, prefetch.Ticket) {},
	}
}

func TestItGivesTheCommandsBytes(t *testing.T) {
	c := streamed(t, 3)
	want := filepath.Join(t.TempDir(), "want.jsonl")
	command := exec.Command("go", "run", "../../cmd/sluice", "generate", "-m", c.model, "-i", c.input, "-o", want,
		"--prompt", c.format.Prompt, "--max-tokens", "6", "--temperature", "0.8", "--top-p", "0.9", "--seed", "3",
		"--token-ids", "--logprobs")
	if said, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	// The second run finds the output finished.
	for range 2 {
		if err := run(t.Context(), c); err != nil {
			t.Fatal(err)
		}
		got := must(os.ReadFile(c.output))
		if !bytes.Equal(got, must(os.ReadFile(want))) || !bytes.Contains(got, []byte(`"output_logprobs":[-`)) {
			t.Fatalf("got\n%s\nand the command gives\n%s", got, must(os.ReadFile(want)))
		}
	}
}

func TestItNeverHoldsMoreThanTheLookahead(t *testing.T) {
	for _, lookahead := range []int{1, 2, 4} {
		c := streamed(t, lookahead)
		c.task.MaxTokens = 3
		// The smallest budget makes the units small, and many more than the lookahead.
		c.budget = 1
		short, refused := errors.AsType[*execute.MemoryError](run(t.Context(), c))
		if !refused {
			t.Fatal("a budget of one byte was not refused")
		}
		c.budget = short.Needed
		var seen, mostAhead, mostHeld int64
		buffers := map[*byte]bool{}
		c.inspect = func(store *prefetch.Store, ticket prefetch.Ticket) {
			seen++
			// While this stage holds its first unit back, those before it take every slot that they can.
			for seen == 1 && store.HeldSlots() < min(lookahead, len(store.Plan().Units)) {
				time.Sleep(time.Millisecond)
			}
			if seen == 1 {
				time.Sleep(30 * time.Millisecond)
			}
			mostHeld = max(mostHeld, int64(store.HeldSlots()))
			// The stage's own count, less the units that the device has finished, needs no trust in the store's.
			mostAhead = max(mostAhead, seen-store.Counts().Evictions)
			buffers[&ticket.Bytes()[0]] = true
		}
		if err := run(t.Context(), c); err != nil {
			t.Fatal(err)
		}
		// A unit is counted as finished just after its slot has come back.
		if mostHeld != int64(lookahead) || mostAhead > int64(lookahead)+1 || len(buffers) > lookahead || seen < 40 {
			t.Errorf("with a lookahead of %d, %d units came in %d buffers; %d slots were held, and %d units ahead",
				lookahead, seen, len(buffers), mostHeld, mostAhead)
		}
	}
}

func TestItDoesNotLinkTheRoot(t *testing.T) {
	const root = "github.com/sluice/sluice"
	linked := strings.Fields(string(must(exec.Command("go", "list", "-deps", ".").Output())))
	if slices.Contains(linked, root) || slices.Contains(linked, root+"/internal/engine") {
		t.Errorf("it links %v", linked)
	}
	if !slices.Contains(linked, root+"/stages") {
		t.Errorf("go list gave %v", linked)
	}
}
