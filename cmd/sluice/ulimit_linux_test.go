package main

import (
	"fmt"
	"os/exec"
	"testing"
)

func TestTheDefaultBudgetIsWithinTheLimitOnAddressSpace(t *testing.T) {
	t.Parallel()
	skipUnderRace(t)
	const limitKiB = 2_500_000
	s := newShell(t)
	cmd := s.command("generate -m $tiny -i rows.csv -o out.jsonl --column text --max-tokens 2 --report report.json")
	script := []string{"-c", fmt.Sprintf(`ulimit -v %d && exec "$@"`, limitKiB), "sh"}
	limited := exec.CommandContext(t.Context(), "sh", append(script, cmd.Args...)...)
	limited.Dir = cmd.Dir
	limited.Env = cmd.Env
	if out, err := limited.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if budget := s.report().Residency.BudgetBytes; budget >= limitKiB<<10 {
		t.Errorf("the budget is %d bytes", budget)
	}
}
