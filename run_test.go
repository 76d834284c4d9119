package sluice

import (
	"testing"
	"time"

	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/stages"
)

func TestTimeLeftFollowsTokensAndLearnsTheLengthOfOutputs(t *testing.T) {
	var done tally
	rows := prefetch.Rows{Count: 1000, Prompt: 100, Output: 100}
	if left := done.progress(rows, 50_000, time.Minute).Left; left != 3*time.Minute {
		t.Errorf("a quarter of the tokens in a minute, and no row yet, leaves %v", left)
	}
	for range 500 {
		done.add(&stages.Row{Prompt: make([]int32, 100), Output: make([]int32, 10)})
	}
	if left := done.progress(rows, 55_000, time.Minute).Left; left.Round(time.Second) != time.Minute {
		t.Errorf("half of the rows in a minute leaves %v", left)
	}
}
