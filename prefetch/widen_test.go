package prefetch

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device/sim"
)

const quantised = "../testdata/gguf/quantised.gguf"

func widenedUnits(p *Plan) (n int) {
	for _, u := range p.Units {
		if u.Widened {
			n++
		}
	}
	return n
}

// The device has exactly what each plan says, so one that does not count what widening takes cannot start.
func TestUnitsAreWidenedAsFarAsTheDeviceHasRoom(t *testing.T) {
	demands := discreteDemands(t, quantised)
	demands.Rows = Rows{Count: 1, Prompt: 10, Output: 1}
	roomy := must(Choose(demands))
	for i, u := range roomy.Units {
		if !u.Widened {
			t.Errorf("with no bound on the device, unit %d is as stored", i)
		}
	}
	var none, some bool
	for budget := roomy.Device.Bytes(); budget >= roomy.Device.Minimum; budget -= budget / 16 {
		demands.DeviceSpare = budget
		p := must(Choose(demands))
		widened := widenedUnits(p)
		none = none || widened == 0 && p.Mode == Resident
		some = some || 0 < widened && widened < len(p.Units)
		if p.Device.Bytes() > budget || widened > 0 && p.Mode != Resident {
			t.Fatalf("a budget of %d gave %d widened units in %s mode, and %v", budget, widened, p.Mode, p.Device.Uses)
		}
		checkRoundTrip(t, demands, p)
		r := newRig(t, sim.New(t, sim.Config{Memory: p.Device.Bytes()}), p, nil)
		check(t, r.drive(t.Context(), r.feed(), func(execute.Feed) error { return nil }))
		if r.Plan() != p {
			t.Fatalf("the plan for a budget of %d did not fit", budget)
		}
	}
	if !none || !some {
		t.Errorf("a resident plan with no unit widened: %v; one with only some: %v", none, some)
	}
}

func TestOnlyAUnitWithSomethingToConvertCanBeWidened(t *testing.T) {
	for name, demands := range map[string]Demands{
		"on the CPU": demandsFor(t, quantised),
		"in float32": discreteDemands(t, folderOf("llama3")),
	} {
		p := must(Choose(demands))
		if widenedUnits(p) > 0 {
			t.Errorf("%s, the plan has %v", name, p.Units)
		}
		p.Units = slices.Clone(p.Units)
		p.Units[0].Widened = true
		if _, err := Adopt(p, demands); faultOf(err) != ContradictoryPlacement {
			t.Errorf("%s, a widened unit gave %v", name, err)
		}
	}
}
