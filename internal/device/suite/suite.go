// Package suite checks a device on every kind of operation. It needs no files and
// no testing package, so a command can run it too. Checks may run concurrently.
//
// Expected values are computed here in float64, except for two things that have
// fixtures or an encoder of their own: quantised blocks, which the CPU device widens,
// and a pack's blocks. A device that refuses an operation fails its check.
package suite

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/device"
)

// A Check is one thing that a device must do.
type Check struct {
	Name   string
	bounds device.Bounds
	body   func(*rig)
}

// Checks lists the checks that are small enough for an emulated device.
func Checks() []Check {
	withinRows := slices.Concat(lookupChecks(), rowChecks(), productChecks(), routingChecks(), expertChecks())
	return slices.Concat(withinRows, reductionChecks(), attentionChecks(), orderedChecks(), samplingChecks(), []Check{
		check("unpack", unpack), check("unpack/malformed", func(r *rig) { unpackMalformed(r, 60) }),
		check("streams", streams),
	})
}

// Large lists further checks, at the sizes of real models. There a library picks other
// algorithms, and work is divided in other ways.
func Large() []Check {
	checks := slices.Concat(largeProductChecks(), largeAttentionChecks(), largeOrderedChecks(), largeSamplingChecks())
	checks = append(append(checks, largeRoutingCheck()), largeExpertChecks()...)
	checks = append(checks, check("large/unpack/malformed", func(r *rig) { unpackMalformed(r, 5000) }))
	for i := range checks {
		b := &checks[i].bounds
		b.Tokens, b.Samples, b.Context, b.Vocabulary = 4096, 4096, 2048, 1<<17
	}
	return checks
}

// mostWorkspace only bounds what a check may allocate.
const mostWorkspace = 1 << 30

// bounds holds the waves of all but the large checks. A stream takes memory for them as it opens.
var bounds = device.Bounds{Tokens: 256, Samples: 256, Context: 256, Vocabulary: 1 << 12, Probes: 40, Adjustments: 128}

// A rig is one check's use of a device. Its methods panic with a failure.
type rig struct {
	*rand.Rand // The check's name is the seed.
	device     device.Device
	dispatch   *device.Context
	cleanups   []func() error
}

type failure struct{ error }

func check(name string, body func(*rig)) Check { return Check{name, bounds, body} }

// Run returns the first thing that d does wrong.
func (c Check) Run(d device.Device) (err error) {
	r := &rig{Rand: rand.New(rand.NewPCG(xxh3.HashString(c.Name), 0)), device: d}
	r.dispatch, err = device.NewContext(d, c.bounds, mostWorkspace)
	if err != nil {
		return err
	}
	defer func() {
		_ = r.dispatch.Finish() // its failure is the one that is being returned
		for _, cleanup := range slices.Backward(r.cleanups) {
			err = errors.Join(err, cleanup())
		}
		err = errors.Join(err, r.dispatch.Close())
	}()
	defer func() {
		if p := recover(); p != nil {
			f, ok := p.(failure)
			if !ok {
				panic(p)
			}
			err = f.error
		}
	}()
	c.body(r)
	return nil
}

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func must(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// upload gives the bytes an allocation of their own, so that a checker of addresses knows their bounds.
func (r *rig) upload(data []byte) device.Buffer {
	b, err := r.device.Alloc(len(data))
	must(err)
	r.cleanups = append(r.cleanups, b.Free)
	r.dispatch.Upload(b, data)
	return b
}

func (r *rig) download(b device.Buffer) []byte {
	data := make([]byte, b.Size)
	r.dispatch.Download(data, b)
	must(r.dispatch.Finish())
	return data
}

func (r *rig) launch(ops ...device.Op) {
	for i := range ops {
		must(r.device.Supports(&ops[i], device.Prefill))
		must(r.dispatch.Dispatch(&ops[i]))
	}
}

// record runs the operations once, to warm them up, and returns their recording.
func (r *rig) record(ops []device.Op) device.Recording {
	r.launch(ops...)
	must(r.dispatch.Finish())
	r.dispatch.BeginRecording()
	var err error
	for i := range ops {
		err = errors.Join(err, r.dispatch.Dispatch(&ops[i]))
	}
	recording, ended := r.dispatch.EndRecording()
	must(ended)
	r.cleanups = append(r.cleanups, recording.Free)
	must(err)
	return recording
}

// streams checks that an event orders two streams, and that a failure stays with its own.
func streams(r *rig) {
	other, err := device.NewContext(r.device, device.Bounds{}, 0)
	must(err)
	want := r.bytes(1 << 20)
	b := r.upload(poison(len(want)))
	idle := r.device.NewEvent()
	filled := r.device.NewEvent()
	r.cleanups = append(r.cleanups, other.Close)
	r.dispatch.Record(idle)
	other.Wait(idle)
	other.Upload(b, want)
	other.Record(filled)
	r.dispatch.Wait(filled)
	if !slices.Equal(r.download(b), want) || !filled.Done() {
		fail("a stream went on before the event that it waited for")
	}
	cause := errors.New("aborted by the suite")
	other.Abort(cause)
	other.Upload(b, poison(len(want)))
	if err := other.Finish(); !errors.Is(err, cause) {
		fail("an aborted stream reports %v", err)
	}
	if !slices.Equal(r.download(b), want) {
		fail("an aborted stream made a copy")
	}
}
