//go:build cuda && cgo

package cuda_test

import (
	_ "embed"
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/prefetch"
)

// Release 4282fa5 wrote this on its stand-in, for 12 short rows of ids:
//
//	sluice plan --json -m testdata/models/gqa --max-tokens 3 --max-context 128 --device cuda --device-memory 9MiB
//
//go:embed testdata/released-plan.json
var releasedPlan []byte

func TestAReleasedPlanThatFilledTheCardStillRuns(t *testing.T) {
	openStandIn(t, "") // The plan has the workspace of that card.
	j := generation(t, filepath.Join(*testdata, "models", "gqa"), 4)
	want, _ := j.run(t, onGPU)
	check(t, json.Unmarshal(releasedPlan, &j.Plan))
	budget := j.Plan.Device.Budget
	got, r := j.run(t, with(prefetch.WithDeviceBudget(budget)))
	if peak := r.Residency.Spaces[prefetch.HBM].PeakBytes; got != want || peak > budget {
		t.Errorf("in %d bytes of %d, got\n%swant\n%s", peak, budget, got, want)
	}
	_, _, err := j.try(t, with(prefetch.WithDeviceBudget(j.Plan.Device.Bytes()-1)))
	if err == nil {
		t.Error("the plan ran in less than it ever had")
	}
}
