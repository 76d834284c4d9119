package job

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/stages"
)

func TestTimeLeftFollowsTokensAndLearnsTheLengthOfOutputs(t *testing.T) {
	var done engine.RowCounter
	rows := prefetch.Rows{Count: 1000, Prompt: 100, Output: 100}
	if left := estimate(&done, rows, 50_000, time.Minute).Left; left != 3*time.Minute {
		t.Errorf("a quarter of the tokens in a minute, and no row yet, leaves %v", left)
	}
	for range 500 {
		done.Add(&stages.Row{Tokens: make([]int32, 100), OutputTokens: 10})
	}
	if left := estimate(&done, rows, 55_000, time.Minute).Left; left.Round(time.Second) != time.Minute {
		t.Errorf("half of the rows in a minute leaves %v", left)
	}
}
