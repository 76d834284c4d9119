//go:build cuda && cgo

package cuda_test

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/execute/cuda"
	"github.com/sluice/sluice/internal/device"
)

var timingsPath = flag.String("timings", "", "the file to which TestRoofline writes its timings, as JSON")

// A timing is one operation, or a few that belong together. gpu-check has a type with the same fields.
type timing struct {
	Name     string  `json:"name"`
	FLOPs    float64 `json:"flops"`
	Bytes    float64 `json:"bytes"` // It must read or write at least this many.
	Seconds  float64 `json:"seconds"`
	Roofline float64 `json:"roofline_seconds"`
	Limit    string  `json:"limit"` // This rate sets the roofline: "memory", or a type's arithmetic.
}

// work is the least that some operations must do.
type work struct {
	flops, bytes int
	operand      device.Operand // The flops are of this type.
}

// A roofline compares operations with the card's measured rates.
type roofline struct {
	device  device.Device
	tiny    bool // The device is the stand-in, which takes only tiny operations.
	limits  device.Limits
	timings []timing
}

// TestRoofline times operations at the sizes of real models. It fails only if one does not run, or
// if a time cannot be true.
func TestRoofline(t *testing.T) {
	if *timingsPath == "" {
		t.Skip("it needs -timings, and a card that nothing else is using")
	}
	d := open(t)
	r := &roofline{device: d, tiny: standsIn(d)}
	r.limits = must(d.Limits(time.Duration(r.size(900, 10)) * time.Millisecond))
	t.Run("operations", r.timeOperations)
	t.Run("mixture", r.timeMixture)
}

// size chooses between the size for a real card, and that for the stand-in.
func (r *roofline) size(real, tiny int) int {
	if r.tiny {
		return tiny
	}
	return real
}

// medianReplay records what launch gives to a stream, so that the gaps between launches do not count, and
// returns the median seconds of some replays. The same operations must have run before.
func (r *roofline) medianReplay(s device.Stream, launch func()) (float64, error) {
	s.BeginRecording()
	launch()
	recording, err := s.EndRecording()
	if err != nil {
		return 0, err
	}
	seconds, err := cuda.TimeReplays(s, recording, r.size(7, 1))
	if err := errors.Join(err, recording.Free()); err != nil {
		return 0, err
	}
	slices.Sort(seconds)
	return seconds[len(seconds)/2], nil
}

// add writes the file again with one more timing.
func (r *roofline) add(t *testing.T, name string, w work, seconds float64) {
	t.Helper()
	found := timing{Name: name, FLOPs: float64(w.flops), Bytes: float64(w.bytes), Seconds: seconds, Limit: "memory"}
	found.Roofline = found.Bytes / r.limits.Memory
	if w.operand == device.Float16 {
		w.operand = device.BFloat16 // The tensor cores have one rate for both.
	}
	if arithmetic := found.FLOPs / r.limits.Arithmetic[w.operand.String()]; arithmetic > found.Roofline {
		found.Roofline = arithmetic
		found.Limit = w.operand.String()
	}
	// A card's peak, in a short burst, is up to a third above the rate that it keeps up.
	if seconds <= 0 || !r.tiny && found.Roofline > 1.5*seconds {
		t.Errorf("%s took %g s, and cannot take under %g", name, seconds, found.Roofline)
	}
	r.timings = append(r.timings, found)
	check(t, os.WriteFile(*timingsPath, must(json.Marshal(r.timings)), 0o666))
}
