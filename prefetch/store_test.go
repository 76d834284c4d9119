package prefetch

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/pipeline"
)

// tensorsOf reads a model's safetensors files without the loader.
func tensorsOf(t *testing.T, model string) map[string][]byte {
	t.Helper()
	tensors := map[string][]byte{}
	for _, path := range must(filepath.Glob(filepath.Join(folderOf(model), "*.safetensors"))) {
		file := must(os.ReadFile(path))
		start := 8 + binary.LittleEndian.Uint64(file)
		var header map[string]struct {
			At [2]uint64 `json:"data_offsets"`
		}
		if err := json.Unmarshal(file[8:start], &header); err != nil {
			t.Fatal(err)
		}
		for name, entry := range header {
			tensors[name] = file[start+entry.At[0] : start+entry.At[1]]
		}
	}
	return tensors
}

func checkUnit(t *testing.T, u *execute.Unit, buffer []byte, tensors map[string][]byte) {
	t.Helper()
	for _, p := range u.Parts {
		if !bytes.Equal(buffer[p.Start(false):][:p.Bytes], rowsOf(&p, tensors)) {
			t.Errorf("unit %v has other bytes for %s", u, p.Tensor)
		}
	}
}

func rowsOf(p *execute.Part, tensors map[string][]byte) []byte {
	return tensors[p.Tensor][p.Row*p.Bytes/p.Rows:][:p.Bytes]
}

// storeFor returns a store that must have every slot back when the test ends.
func storeFor(t *testing.T, p *Plan) *Store {
	t.Helper()
	s := must(NewStore(t.Context(), processor, p))
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// inStage runs f as the only stage of a pipeline.
func inStage(t *testing.T, f func(stage *pipeline.Stage)) {
	t.Helper()
	p := pipeline.New()
	p.Go("test", func(stage *pipeline.Stage) error { f(stage); return nil })
	if err := p.Run(t.Context()); err != nil {
		t.Error(err)
	}
}

// stream takes the given units through concurrent stages, as a job does.
func stream(ctx context.Context, s *Store, units []int, use func(unit int, buffer []byte) error) error {
	p := pipeline.New()
	requested := pipeline.Source(p, "request", 2, func(stage *pipeline.Stage, emit func(Ticket) error) error {
		for _, unit := range units {
			ticket, err := s.Request(stage, unit)
			if err == nil {
				err = emit(ticket)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	loaded := pipeline.Map(p, "load", requested, 3, 2, func(ctx context.Context, t Ticket) (Ticket, error) { t.Load(ctx); return t, nil })
	ready := pipeline.Map(p, "decompress", loaded, 2, 2, func(_ context.Context, t Ticket) (Ticket, error) { t.Decompress(); return t, nil })
	next := 0
	pipeline.Sink(p, "use", ready, func(_ context.Context, t Ticket) error {
		lease, err := t.Demand()
		if err != nil {
			return err
		}
		defer t.Release()
		next++
		return use(units[next-1], lease.Host())
	})
	return p.Run(ctx)
}

// withCached returns p with its first unit cached, if it is of a pack.
func withCached(job Demands, p *Plan) *Plan {
	if p.Pass().Units[0].Packed() {
		p.Units[0].Placement = Cached
	}
	return must(Adopt(&(*p), job))
}

func TestUnitsHoldTheCheckpointsBytes(t *testing.T) {
	eachCheckpoint(t, func(t *testing.T, model, path string) {
		tensors := tensorsOf(t, model)
		for _, lookahead := range []int{1, 3, 40} {
			p := withCached(partlyPinned(t, path, WithLookahead(lookahead)))
			s := storeFor(t, p)
			var passes []int
			for range 5 {
				for i := range p.Units {
					if _, pinned := s.Pinned(i); !pinned {
						passes = append(passes, i)
					}
				}
			}
			used := 0
			err := stream(t.Context(), s, passes, func(unit int, buffer []byte) error {
				checkUnit(t, &p.Pass().Units[unit], buffer, tensors)
				used++
				return nil
			})
			if err != nil || used != 5*(len(p.Units)-len(placed(p, Pinned))) {
				t.Fatalf("%d units were used: %v", used, err)
			}
			for _, unit := range placed(p, Pinned) {
				buffer, _ := s.Pinned(unit)
				want := must(processor.Alloc(buffer.Size))
				for _, part := range p.Pass().Units[unit].Parts {
					copy(want.Host()[part.Start(false):], rowsOf(&part, tensors))
				}
				p.Pass().Repack(&p.Pass().Units[unit], want)
				for _, part := range p.Pass().Units[unit].Parts {
					if at := part.Start(true); !bytes.Equal(buffer.Host()[at:][:part.Bytes], want.Host()[at:][:part.Bytes]) {
						t.Errorf("pinned unit %d has other bytes for %s", unit, part.Tensor)
					}
				}
				if err := want.Free(); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}

func TestAPassReadsWhatThePlanSays(t *testing.T) {
	p := withCached(partlyPinned(t, packOf(t, "gqa")))
	s := storeFor(t, p)
	read, unpacked := moved(s)
	size := 0
	err := stream(t.Context(), s, append(placed(p, Cached), placed(p, Streamed)...), func(unit int, _ []byte) error {
		size += p.Units[unit].Bytes
		return nil
	})
	if r, u := moved(s); err != nil || r.Bytes-read.Bytes != p.ReadBytes || u.Bytes-unpacked.Bytes != int64(size) {
		t.Errorf("read %d and unpacked %d, want %d and %d: %v", r.Bytes-read.Bytes, u.Bytes-unpacked.Bytes, p.ReadBytes, size, err)
	}
}

func TestDuplicateRequestsMerge(t *testing.T) {
	_, p := partlyPinned(t, packOf(t, "gqa"))
	s, tensors := storeFor(t, p), tensorsOf(t, "gqa")
	inStage(t, func(stage *pipeline.Stage) {
		fetch := func(unit int) Ticket {
			ticket := must(s.Request(stage, unit))
			ticket.Load(t.Context())
			ticket.Decompress()
			return ticket
		}
		first := fetch(0)
		read, unpacked := moved(s)
		second := fetch(0)
		if r, u := moved(s); r != read || u != unpacked {
			t.Error("the second request read or unpacked the unit again")
		}
		// The slot must outlive the first ticket.
		first.Release()
		fetch(1).Release()
		checkUnit(t, &p.Pass().Units[0], must(second.Demand()).Host(), tensors)
		second.Release()
	})
}

func TestRequestWaitsForASlot(t *testing.T) {
	_, p := partlyPinned(t, folderOf("gqa"), WithLookahead(2))
	synctest.Test(t, func(t *testing.T) {
		s, tickets, run := storeFor(t, p), make(chan Ticket, 4), pipeline.New()
		run.Go("request", func(stage *pipeline.Stage) error {
			for _, unit := range placed(p, Streamed)[:4] {
				ticket, err := s.Request(stage, unit)
				if err != nil {
					return err
				}
				tickets <- ticket
			}
			return nil
		})
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- run.Run(ctx) }()

		for _, when := range []string{"at first", "after one is released"} {
			if synctest.Wait(); len(tickets) != 2 {
				t.Errorf("%s, %d tickets are out with a lookahead of 2", when, len(tickets))
			}
			if when == "at first" {
				(<-tickets).Release()
			}
		}
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			t.Errorf("a cancel gave %v", err)
		}
		for len(tickets) > 0 {
			(<-tickets).Release()
		}
	})
}

func TestStoppingAtAnyUnitLeavesNoSlotBehind(t *testing.T) {
	_, p := partlyPinned(t, packOf(t, "gqa"))
	s, units, tensors := storeFor(t, p), placed(p, Streamed), tensorsOf(t, "gqa")
	units = append(units, units...)
	for stop := range len(units) - p.Lookahead {
		ctx, cancel := context.WithCancel(t.Context())
		used := 0
		err := stream(ctx, s, units, func(unit int, buffer []byte) error {
			checkUnit(t, &p.Pass().Units[unit], buffer, tensors) // not what an earlier run left
			if used++; used > stop {
				cancel()
			}
			return nil
		})
		cancel()
		if !errors.Is(err, context.Canceled) || s.credits.Held() != 0 {
			t.Fatalf("a cancel after %d units left %d slots, and gave %v", stop, s.credits.Held(), err)
		}
	}
}

func TestCloseReportsAHeldSlot(t *testing.T) {
	_, p := partlyPinned(t, folderOf("gqa"))
	s := storeFor(t, p)
	inStage(t, func(stage *pipeline.Stage) {
		ticket := must(s.Request(stage, 0))
		if err := s.Close(); err == nil {
			t.Error("the store closed while a ticket was held")
		}
		ticket.Release()
	})
}

// damagedPack returns a pack with a flipped byte in the middle, which is in a layer's matrix.
func damagedPack(t *testing.T) string {
	t.Helper()
	path := packOf(t, "gqa")
	data := must(os.ReadFile(path))
	data[len(data)/2] ^= 1
	if err := os.WriteFile(path, data, 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAFlippedByteIsBlamedOnItsUnit(t *testing.T) {
	job, p := partlyPinned(t, damagedPack(t))
	for i := range p.Units {
		p.Units[i].Placement = Streamed
	}
	p = must(Adopt(&(*p), job))
	tensors, sound := tensorsOf(t, "gqa"), 0
	err := stream(t.Context(), storeFor(t, p), placed(p, Streamed), func(unit int, buffer []byte) error {
		checkUnit(t, &p.Pass().Units[unit], buffer, tensors)
		sound++
		return nil
	})
	if _, ok := errors.AsType[*execute.IOError](err); !ok || sound == 0 || !strings.Contains(err.Error(), p.Units[sound].Name) {
		t.Fatalf("after %d sound units: %v", sound, err)
	}

	p.Units[sound].Placement = Pinned
	s, err := NewStore(t.Context(), processor, must(Adopt(&(*p), job)))
	if s != nil || err == nil || !strings.Contains(err.Error(), p.Units[sound].Name) {
		t.Errorf("pinning the unit gave the store %p and %v", s, err)
	}
}

func TestGather(t *testing.T) {
	eachCheckpoint(t, func(t *testing.T, model, path string) {
		job, p := partlyPinned(t, path)
		table, vocabulary := tensorsOf(t, model)[job.Lane.Table().Name], job.Lane.Vocabulary()
		width := len(table) / vocabulary
		tokens := make([]int32, 2*vocabulary)
		for i, n := range rand.New(rand.NewPCG(1, 2)).Perm(len(tokens)) {
			tokens[i] = int32(n / 2)
		}
		// The middle slice of a tied head stays on disk.
		for i := range p.Units {
			p.Units[i].Placement = Pinned
		}
		p.Units[len(p.Units)-2].Placement = Streamed
		// Only a job with as many tokens as the table has rows reads it all beforehand.
		long, short := must(Choose(job)), job
		short.Rows.Count = 1
		for _, p := range []*Plan{must(Adopt(&(*p), job)), long, must(Choose(short)), must(Choose(jobFor(t, path, WithHostBudget(0))))} {
			s := storeFor(t, p)
			before, _ := moved(s)
			rows := make([]byte, len(tokens)*width)
			if err := s.Gather(t.Context(), tokens, rows); err != nil {
				t.Fatal(err)
			}
			for i, token := range tokens {
				if !bytes.Equal(rows[i*width:][:width], table[int(token)*width:][:width]) {
					t.Fatalf("%s mode: token %d has another row", p.Mode, token)
				}
			}
			if after, _ := moved(s); (after.Bytes == before.Bytes) != (p == long || model == "gqa" && p.Mode == Resident) {
				t.Errorf("%s mode read %d bytes", p.Mode, after.Bytes-before.Bytes)
			}
		}
	})
}

func TestALargeGatherIsSharedOut(t *testing.T) {
	job := jobFor(t, folderOf("llama3"))
	p, table, width := must(Choose(job)), tensorsOf(t, "llama3")[job.Lane.Table().Name], rowBytes(job.Lane.Table())
	tokens, random := make([]int32, gatherers*shareBytes/width+3), rand.New(rand.NewPCG(1, 2))
	var want []byte
	for i := range tokens {
		tokens[i] = random.Int32N(int32(job.Lane.Vocabulary()))
		want = append(want, table[int(tokens[i])*width:][:width]...)
	}
	got := make([]byte, len(want))
	if err := storeFor(t, p).Gather(t.Context(), tokens, got); err != nil || p.TableRows != job.Lane.Vocabulary() || !bytes.Equal(got, want) {
		t.Errorf("other rows, of %d that are kept: %v", p.TableRows, err)
	}
}

func TestGatherReadsARepeatedTokenOnceAndOutlivesAFailure(t *testing.T) {
	job := jobFor(t, folderOf("llama3"), WithHostBudget(0))
	s, rows := storeFor(t, must(Choose(job))), make([]byte, 1<<16)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.Gather(cancelled, []int32{1, 2, 3}, rows); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancel gave %v", err)
	}
	if err := s.Gather(t.Context(), []int32{9999}, rows); err == nil || !strings.Contains(err.Error(), "token 9999") {
		t.Errorf("a token outside the table gave %v", err)
	}
	read := func(tokens ...int32) int64 {
		before, _ := moved(s)
		if err := s.Gather(t.Context(), tokens, rows); err != nil {
			t.Fatal(err)
		}
		after, _ := moved(s)
		return after.Bytes - before.Bytes
	}
	if once, thrice := read(7), read(7, 7, 7); once == 0 || thrice != once {
		t.Errorf("a token takes %d bytes, and %d when it comes three times", once, thrice)
	}
}

// moved returns what has been read from the checkpoint, and what has been unpacked.
func moved(s *Store) (read, unpacked Transfer) {
	all := s.Transfers()
	return Transfer{Bytes: all[Preload].Bytes + all[DiskToHost].Bytes}, all[Unpack]
}
