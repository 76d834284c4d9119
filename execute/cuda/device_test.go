//go:build cuda && cgo

package cuda_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/x448/float16"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/suite"
	"github.com/sluice/sluice/internal/dtype"
)

func TestSuite(t *testing.T) {
	covered, checks, ran := suite.Cover(open(t)), suite.Checks(), 0
	for _, c := range checks {
		t.Run(c.Name, func(t *testing.T) {
			ran++
			check(t, c.Run(covered))
		})
	}
	if missing := covered.Missing(); ran == len(checks) && len(missing) > 0 {
		t.Errorf("no check runs %q", missing)
	}
}

func TestLargeChecks(t *testing.T) {
	d := open(t)
	if standsIn(d) {
		t.Skip("these take a real card")
	}
	for _, c := range suite.Large() {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel() // their references take the time
			check(t, c.Run(d))
		})
	}
}

// cuBLASLt chooses among many kernels, so a real card gets the depths of real models.
func TestProductsKeepTheirBitsInEveryBucketAndCut(t *testing.T) {
	depths := []int{100, 576, 1536, 4096, 14336}
	rows := 2304
	columns := 4096
	if standsIn(open(t)) {
		depths = []int{100, 576}
		rows = 70
		columns = 320
	}
	for _, depth := range depths {
		for _, o := range []device.Operand{device.BFloat16, device.Float16, device.Float32} {
			t.Run(fmt.Sprint(o, "x", depth), func(t *testing.T) { productsKeepTheirBits(t, o, rows, columns, depth) })
		}
	}
}

func productsKeepTheirBits(t *testing.T, o device.Operand, rows, columns, depth int) {
	d := open(t)
	random := rand.New(rand.NewPCG(1, uint64(depth)))
	width, stride := 4/o.PerWord(), device.Pad(depth)
	a := own(t, d.Alloc, rows*stride*width)
	w := own(t, d.Alloc, columns*depth*width)
	out := own(t, d.Alloc, 4*rows*columns)
	c := must(device.NewContext(d, device.Bounds{}, 1<<30))
	defer func() { check(t, c.Close()) }()
	// fill gives values of many sizes, so that every order of summation rounds differently.
	fill := func(b device.Buffer) []float32 {
		values, halves := make([]float32, b.Size/width), make([]uint16, b.Size/width)
		for i := range values {
			bits := (random.Uint32()&0x83ffffff | 0x3c000000) &^ (1<<(32-8*width) - 1)
			values[i] = math.Float32frombits(bits)
			halves[i] = uint16(bits >> 16)
			if o == device.Float16 {
				halves[i] = float16.Fromfloat32(values[i]).Bits() // It holds them exactly.
			}
		}
		c.Upload(b, map[int][]byte{4: device.Bytes(values), 2: device.Bytes(halves)}[width])
		return values
	}
	inputs, weights := fill(a), fill(w)
	multiply := func(firstRow, m, firstColumn, n int) []float32 {
		sums := make([]float32, m*n)
		check(t, c.Dispatch(&device.Op{
			Kind: device.Linear,
			Rows: m,
			Out:  device.Tensor{Buffer: out, Width: n, Stride: n},
			A: device.Tensor{
				Buffer: a.Slice(firstRow*stride*width, m*stride*width),
				Type:   o,
				Width:  depth,
				Stride: stride / o.PerWord(),
			},
			Weights: [2]device.Matrix{
				{Buffer: w.Slice(firstColumn*depth*width, n*depth*width), Type: o.Stored(), N: n, K: depth},
			},
		}))
		c.Download(device.Bytes(sums), out)
		check(t, c.Finish())
		return sums
	}

	whole := multiply(0, rows, 0, columns)
	for range 200 {
		row := random.IntN(rows)
		column := random.IntN(columns)
		exact := 0.0
		scale := 0.0
		for k := range depth {
			term := float64(inputs[row*stride+k]) * float64(weights[column*depth+k])
			exact, scale = exact+term, scale+math.Abs(term)
		}
		// Tensor cores truncate their sums. This allows for that, and not for inputs rounded to TF32.
		if got := float64(whole[row*columns+column]); !(math.Abs(got-exact) <= 1e-5*scale) {
			t.Fatalf("row %d, column %d is %v, want %v", row, column, got, exact)
		}
	}
	for _, m := range []int{1, 2, 7, 16, 65, rows / 4, rows - 1} {
		for _, n := range []int{16, 192, columns - 64, columns} {
			firstRow, firstColumn := rows-m, columns-n
			for i, got := range slices.Collect(slices.Chunk(multiply(firstRow, m, firstColumn, n), n)) {
				want := whole[(firstRow+i)*columns+firstColumn:][:n]
				if !bytes.Equal(device.Bytes(got), device.Bytes(want)) {
					t.Fatalf("row %d has other bits in a product of %d by %d", firstRow+i, m, n)
				}
			}
		}
	}
}

type callback func(error)

func (c callback) Complete(err error) { c(err) }

func TestEventsJoinStreamsAndCarryTheirFailures(t *testing.T) {
	const size = 8 << 20
	d := open(t)
	sent := own(t, d.AllocHost, size).Host()
	received := own(t, d.AllocHost, size).Host()
	slot := own(t, d.Alloc, size)
	up := must(d.NewStream(device.Bounds{}))
	down := must(d.NewStream(device.Bounds{}))
	ready := d.NewEvent()
	done := d.NewEvent()
	if !done.Done() || done.Sync() != nil {
		t.Error("an event that was never recorded is not complete")
	}
	var told []error
	cause := errors.New("cancelled")
	for round, want := range []error{nil, nil, cause} {
		sent[size-1] = byte(1 + round)
		if want != nil {
			up.Abort(want)
		}
		up.Upload(slot, sent)
		up.Record(ready)
		down.Wait(ready)
		down.Download(received, slot)
		down.Call(callback(func(err error) { told = append(told, err) }))
		for down.Record(done); !done.Done(); {
			time.Sleep(time.Microsecond)
		}
		if got := received[size-1]; got != byte(min(1+round, 2)) || !errors.Is(done.Sync(), want) {
			t.Errorf("round %d gave %d, and %v", round, got, done.Sync())
		}
	}
	up.Close()
	down.Close()
	if !slices.Equal(told, []error{nil, nil, cause}) {
		t.Errorf("the callbacks were told %v", told)
	}
}

func TestLaunchesReplaysAndEventsAllocateNothing(t *testing.T) {
	d := open(t)
	host := own(t, d.AllocHost, 1024).Host()
	b := own(t, d.Alloc, 4096)
	rows := func(at int) device.Tensor { return device.Tensor{Buffer: b.Slice(at, 1024), Width: 16, Stride: 16} }
	ops := []device.Op{
		{
			Kind:    device.Linear,
			Rows:    1,
			A:       rows(0),
			Out:     rows(1024),
			Weights: [2]device.Matrix{{Buffer: b.Slice(2048, 1024), Type: dtype.F32, N: 16, K: 16}},
		},
		{Kind: device.Add, Rows: 1, A: rows(0), B: rows(1024), Out: rows(0)},
	}
	c := must(device.NewContext(d, device.Bounds{Tokens: 1}, 1<<30))
	wave := &device.Wave{}
	defer func() { check(t, c.Close()) }()
	launch := func() { check(t, errors.Join(c.Dispatch(&ops[0]), c.Dispatch(&ops[1]))) }
	launch()
	c.BeginRecording()
	launch()
	recording := must(c.EndRecording())
	defer func() { check(t, recording.Free()) }()
	pass := func() {
		c.Upload(b, host)
		c.SetWave(wave)
		launch()
		c.Replay(recording)
		c.Download(host, b)
		check(t, c.Finish())
	}
	for range 100 { // each of the context's events gets its handle
		pass()
	}
	if n := testing.AllocsPerRun(20, pass); n > 0 {
		t.Errorf("%v allocations in a pass", n)
	}
}

func TestAFullCardSaysSoAndGoesOn(t *testing.T) {
	d := open(t)
	if _, err := d.Alloc(1 << 40); !errors.Is(err, device.ErrFull) {
		t.Errorf("got %v", err)
	}
	got := bytes.Repeat([]byte{1}, 1000)
	b := own(t, d.Alloc, 1000)
	s := must(d.NewStream(device.Bounds{}))
	defer s.Close()
	s.Download(got, b)
	if !bytes.Equal(got, make([]byte, 1000)) {
		t.Error("new memory is not zeroed, or a copy to pageable memory returned early")
	}
}

func TestLimitsHaveEveryRate(t *testing.T) {
	limits, err := open(t).Limits(10 * time.Millisecond)
	if err != nil || !(min(limits.Arithmetic["bf16"], limits.Arithmetic["f32"], limits.Memory) > 0) {
		t.Errorf("%+v, %v", limits, err)
	}
}
