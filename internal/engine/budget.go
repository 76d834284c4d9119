package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/internal/store"
	"github.com/sluice/sluice/stages"
)

const (
	// runtimeBytes is the program's code, the Go runtime and the garbage that it lets build up.
	runtimeBytes = 31 * size.MiB
	// cudaBuildBytes is the C library and the further code of a build with the CUDA device, before it loads a driver.
	cudaBuildBytes = 2 * size.MiB
	// threadBytes is a thread's stacks and its share of the allocator's caches.
	threadBytes = size.MiB / 2
	// callBytes is a call's goroutines and channels, and the one ordinary row that it may always
	// have. There is room for those of freeCalls in what the queue holds back.
	callBytes = 128 << 10
	freeCalls = 4

	parsingUse = "config and headers"
)

// A Budget bounds the resident memory of one or more models and all their calls.
type Budget struct {
	limit int64 // Zero is what the machine has to spare.
	turn  turn  // It is the right to join, to borrow and to load.

	mu        sync.Mutex
	models    []*instance
	engines   []*engine
	borrowers []*Call // These have memory that is in no plan.
}

// An engine is what the calls on one lane share. But for its lane and queue, it is under the budget's lock.
type engine struct {
	model *Model
	lane  *execute.Lane
	queue *stages.Queue

	calls   []*Call
	load    *load  // It is the latest, which may have ended.
	abandon func() // It stops the latest loading.
	retired Stats  // It counts the earlier loads.
}

// NewBudget returns a budget of so many bytes. Zero is nine tenths of what
// the machine or container has to spare when none of its models is loaded.
func NewBudget(bytes int64) *Budget { return &Budget{limit: bytes, turn: newTurn()} }

// available is the size of the budget if nothing is loaded.
func (b *Budget) available() (int64, error) {
	if b.limit > 0 {
		return b.limit, nil
	}
	spare, err := machine.SpareMemory()
	if err != nil {
		return 0, fmt.Errorf("cannot tell how much memory is free, so pass --memory: %w", err)
	}
	// The kernel needs some for page tables and for the files that the job writes.
	return spare - spare/10, nil
}

// OnHeap counts half as much again, for the collector's slack.
func OnHeap(name string, bytes int64) execute.Use {
	return execute.Use{Name: name, Bytes: bytes + bytes/2}
}

// fixedUses lists the memory that no plan controls: that of some open models, and their calls' own.
func fixedUses(models []*instance, own []execute.Use) []execute.Use {
	tokenizers := execute.Use{Name: "tokenizer"}
	parsing := execute.Use{Name: parsingUse}
	linked, inUse := store.Footprint()
	stores := execute.Use{Name: "stores", Bytes: inUse}
	runtime := execute.Use{Name: "runtime", Bytes: runtimeBytes + linked}
	if device.CUDADriver != nil {
		runtime.Bytes += cudaBuildBytes
	}
	driver := execute.Use{Name: "driver"}
	for _, m := range models {
		driver.Bytes = max(driver.Bytes, m.choice.idleDriverBytes.Load())
		tokenizers.Bytes += m.tokenizerHeap.Load()
		parsing.Bytes += m.parsingHeap.Load()
		runtime.Bytes += int64(m.threads) * threadBytes
	}
	// Uses of one name are shown as one.
	var uses []execute.Use
	all := slices.Concat([]execute.Use{tokenizers, parsing}, own, []execute.Use{stores, driver, runtime})
	for _, use := range all {
		if i := slices.IndexFunc(uses, func(u execute.Use) bool { return u.Name == use.Name }); i >= 0 {
			uses[i].Bytes += use.Bytes
		} else if use.Bytes > 0 {
			uses = append(uses, use)
		}
	}
	return uses
}

// fixed is the fixed uses of everything in the budget, with a newcomer unless that is nil. The budget is locked.
func (b *Budget) fixed(newcomer *Call) []execute.Use {
	var calls []*Call
	var own []execute.Use
	running := map[*instance]bool{}
	for _, e := range b.engines {
		joined := e.callsWith(newcomer)
		if len(joined) == 0 {
			continue
		}
		calls = append(calls, joined...)
		if running[e.model.instance] { // A second lane of a model has workers of its own.
			own = append(own, execute.Use{Name: "runtime", Bytes: int64(e.model.threads) * threadBytes})
		}
		running[e.model.instance] = true
	}
	for _, c := range calls {
		own = append(own, c.demands.Fixed...)
	}
	for _, c := range b.borrowers {
		if !slices.Contains(calls, c) {
			own = append(own, c.borrowed...)
		}
	}
	own = append(own, execute.Use{Name: "calls", Bytes: int64(max(len(calls)-freeCalls, 0)) * callBytes})
	return fixedUses(b.models, own)
}

// spare is what the budget has beyond its loads and some fixed uses. It may be negative. The budget is locked.
func (b *Budget) spare(fixed []execute.Use) int64 {
	var total, loaded int64
	for _, e := range b.engines {
		if e.load.live() {
			total = e.load.plan.Budget
			loaded += e.load.footprint()
		}
	}
	return total - loaded - execute.Total(fixed)
}

// change calls f under the lock, and then gives the rows of each queue what the calls leave for them.
func (b *Budget) change(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	fixed := b.fixed(nil)
	spare := b.spare(fixed)
	busy := slices.DeleteFunc(slices.Clone(b.engines), func(e *engine) bool { return !e.busy() })
	for _, e := range busy {
		l := e.load
		// The shares of the others stay theirs, though they may not be loaded yet.
		ownSpare := l.plan.Budget - l.footprint() - l.share.others - execute.Total(fixed)
		e.queue.Resize(l.rowBytes(spare), max(min(spare/int64(len(busy)), ownSpare), 0), l.plan.Shape.Sequences)
	}
}

// busy reports whether the engine is loaded and has calls.
func (e *engine) busy() bool { return e.load.live() && len(e.calls) > 0 }

// callsWith returns the engine's calls, and the newcomer if that is for it.
func (e *engine) callsWith(newcomer *Call) []*Call {
	if newcomer != nil && newcomer.engine == e && !slices.Contains(e.calls, newcomer) {
		return append(slices.Clip(e.calls), newcomer)
	}
	return e.calls
}

// engineFor returns the engine of a call's lane.
func (b *Budget) engineFor(c *Call) *engine {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.engines, func(e *engine) bool { return e.lane == c.lane }); i >= 0 {
		return b.engines[i]
	}
	e := &engine{model: c.model, lane: c.lane, queue: stages.NewQueue(), abandon: func() {}}
	b.engines = append(b.engines, e)
	c.model.counters.engines = append(c.model.counters.engines, e)
	return e
}

// loads lists the latest load of each engine that is picked and has had one.
func (b *Budget) loads(pick func(*engine) bool) (loads []*load) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range b.engines {
		if e.load != nil && pick(e) {
			loads = append(loads, e.load)
		}
	}
	return loads
}

// unload frees what a model that has been closed holds of the budget.
func (b *Budget) unload(m *instance) (err error) {
	<-b.turn
	defer b.turn.end()
	for _, l := range b.loads(func(e *engine) bool { return e.model.instance == m }) {
		err = errors.Join(err, l.close())
	}
	b.forget(m)
	return err
}

func (b *Budget) forget(m *instance) {
	b.change(func() {
		b.models = without(b.models, m)
		b.engines = slices.DeleteFunc(b.engines, func(e *engine) bool { return e.model.instance == m })
	})
}

// without returns a copy of a list that lacks one item.
func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(other T) bool { return other == item })
}
