package capture

import (
	"errors"
	"fmt"

	"strings"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// A scribe is a device that computes nothing, and writes down what it would run. An
// operation's kind is a letter: u cannot be recorded, and x, y, z and w abort a recording.
type scribe struct {
	device.Device
	device.Stream
	ran       string
	recording *tape
	live      int  // recordings
	vague     bool // it does not say which launch failed
}

type tape struct {
	by    *scribe
	kinds string
}

func (t *tape) Free() error {
	t.by.live--
	return nil
}

func (s *scribe) Traits() device.Traits                          { return device.Traits{} }
func (s *scribe) NewStream(device.Bounds) (device.Stream, error) { return s, nil }
func (s *scribe) Plan(key device.Key) device.Plan                { return device.Plan{} }
func (s *scribe) Recordable(op *device.Op) bool                  { return op.Kind != "u" }
func (s *scribe) BeginRecording()                                { s.recording = &tape{by: s} }
func (s *scribe) Replay(r device.Recording)                      { s.ran += "[" + r.(*tape).kinds + "]" }

func (s *scribe) Launch(op *device.Op, _ device.Plan, _ device.Buffer) {
	if s.recording != nil {
		s.recording.kinds += string(op.Kind)
	} else {
		s.ran += string(op.Kind)
	}
}

func (s *scribe) EndRecording() (device.Recording, error) {
	t := s.recording
	s.recording = nil
	if at := strings.IndexAny(t.kinds, "xyzw"); at >= 0 {
		if s.vague {
			at = -1
		}
		return nil, &device.RecordingError{Launch: at, Cause: errors.New("not permitted")}
	}
	s.live++
	return t, nil
}

type rig struct {
	*Cache
	*scribe
	t *testing.T
}

func newRig(t *testing.T, capacity int) rig {
	s := &scribe{}
	dispatch, _ := device.NewContext(s, device.Bounds{}, 0)
	r := rig{NewCache(capacity), s, t}
	if err := r.Attach(dispatch, s); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := r.Close(); err != nil || s.live != 0 {
			t.Errorf("%d recordings outlive the cache: %v", s.live, err)
		}
	})
	return r
}

// opsOf makes an operation of each letter. A dash has no rows.
func opsOf(kinds string, rows int) (ops []device.Op) {
	for _, kind := range kinds {
		ops = append(ops, device.Op{Kind: device.Kind(kind), Rows: rows})
		if kind == '-' {
			ops[len(ops)-1].Rows = 0
		}
	}
	return ops
}

// wantPass runs one group as a whole pass.
func (r rig) wantPass(key Key, ops []device.Op, want string) {
	r.t.Helper()
	r.ran = ""
	r.BeginPass()
	if err := r.Run(key, ops); err != nil || r.ran != want || r.recording != nil {
		r.t.Errorf("ran %s, want %s; still recording: %v; error: %v", r.ran, want, r.recording != nil, err)
	}
}

func (r rig) wantCounts(want Counts) {
	r.t.Helper()
	if got := r.Counts(); fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Errorf("counted %+v, want %+v", got, want)
	}
}

func TestWarmUpRecordReplay(t *testing.T) {
	r := newRig(t, 100)
	for _, want := range []string{"abuc", "[ab]u[c]", "[ab]u[c]"} {
		r.wantPass(Key{Tokens: 4}, opsOf("a-buc", 4), want)
	}
	r.wantCounts(
		Counts{
			Captures: 2,
			Replays:  4,
			Seams:    6,
			ByReason: map[Reason]int64{KernelNotWarmed: 4, KernelCaptureUnsupported: 2},
		},
	)
	r.wantPass(Key{Tokens: 4, Slot: device.Buffer{Offset: 64}}, opsOf("a-buc", 4), "[ab]u[c]") // the shapes are warm
	r.wantPass(
		Key{Tokens: 3},
		opsOf("a-buc", 3),
		"abuc",
	) // these are not, though they share a plan
}

func TestWithNoCapacityAllIsEager(t *testing.T) {
	r := newRig(t, 0)
	for range 3 {
		r.wantPass(Key{}, opsOf("a-b", 1), "ab")
	}
	r.wantCounts(Counts{})
}

func TestAChangeInvalidates(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*device.Op)
		next   string
	}{
		"a binding": {func(op *device.Op) { op.Vectors[1].Offset = 64 }, "[ab]"},
		"a type":    {func(op *device.Op) { op.Weights[0].Type = dtype.F16 }, "ab"},
		"a shape":   {func(op *device.Op) { op.Out.Width = 32 }, "ab"},
	} {
		t.Run(name, func(t *testing.T) {
			r, ops := newRig(t, 2), opsOf("ab", 1)
			r.wantPass(Key{}, ops, "ab")
			r.wantPass(Key{}, ops, "[ab]")
			c.change(&ops[1])
			r.wantPass(Key{}, ops, c.next)
			r.wantPass(Key{}, ops, "[ab]")
			if n := r.Counts(); n.Invalidations != 1 || n.Captures != 2 || r.live != 1 {
				t.Errorf("%+v, with %d recordings", n, r.live)
			}
		})
	}
}

func TestOnlyStaleRecordingsMakeRoom(t *testing.T) {
	r, ops := newRig(t, 4), opsOf("ab", 1)
	r.wantPass(Key{}, ops, "ab")
	r.wantPass(Key{Group: 1}, ops, "[ab]")
	r.wantPass(Key{Group: 2}, ops, "[ab]")
	r.wantPass(Key{Group: 1}, ops, "[ab]")
	for range stale - 2 {
		r.wantPass(Key{Group: 3}, ops, "ab")
	}
	r.wantPass(Key{Group: 3}, ops, "[ab]")
	r.wantPass(Key{Group: 1}, ops, "[ab]")
	r.wantPass(Key{Group: 4}, opsOf("ababa", 1), "ababa")
	if n := r.Counts(); n.Captures != 3 || n.Evictions != 1 || n.Overflows != stale-1 || r.live != 2 {
		t.Errorf("%+v, with %d recordings", n, r.live)
	}
}

func TestQuarantineHoldsInEveryBucket(t *testing.T) {
	r := newRig(t, 100)
	for _, rows := range []int{1, 8} {
		r.wantPass(Key{Tokens: rows}, opsOf("a-xbcxd", rows), "axbcxd")
		r.wantPass(Key{Tokens: rows}, opsOf("a-xbcxd", rows), "[a]x[bc]x[d]")
	}
	if n := r.Counts(); n.Failures != 1 || n.ByReason[CaptureRecordingFailed] != 4 {
		t.Errorf("%+v", n)
	}
}

func TestRetriesAreBounded(t *testing.T) {
	for _, vague := range []bool{false, true} {
		r := newRig(t, 100)
		r.vague = vague
		want := map[bool]string{false: "[a]x[b]y[c]zdwe", true: "axbyczdwe"}[vague]
		for _, want := range []string{"axbyczdwe", want, want} {
			r.wantPass(Key{}, opsOf("axbyczdwe", 1), want)
		}
		if n := r.Counts(); n.Failures != 1+retries {
			t.Errorf("%+v", n)
		}
	}
}
