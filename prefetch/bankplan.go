package prefetch

import (
	"cmp"
	"fmt"
	"math"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/controls"
	"github.com/sluice/sluice/internal/size"
)

// usualScratch is enough experts for the readers to keep ahead of the device.
const usualScratch = 8

func readersOf(b *BankPlan) int { return min(bankReaders, b.Scratch) }

// A bankSizer plans the bank of one lane.
type bankSizer struct {
	policy   policy
	discrete bool
	experts  int
	slot     int64 // the bytes of the largest expert
	image    int64 // and of the largest as it crosses a bus
	reader   transit

	stored, images int64 // of all the experts
}

func newBankSizer(lane *execute.Lane, p policy) bankSizer {
	s := bankSizer{policy: p, discrete: lane.Traits().Discrete, experts: len(lane.Experts())}
	for _, u := range lane.Experts() {
		s.slot, s.image = max(s.slot, int64(u.Size)), max(s.image, int64(imageBytes(&u)))
		s.stored, s.images = s.stored+int64(u.Stored), s.images+int64(imageBytes(&u))
		if s.reader.stage(&u); s.discrete {
			s.reader.land(&u)
		}
		if s.discrete && u.Blocks == 0 {
			s.reader.buffer = max(s.reader.buffer, u.Size)
		}
	}
	return s
}

// plan returns a bank of at least one slot, and of no more than the policy allows
// besides. It is nil for a lane without experts.
func (s *bankSizer) plan(slots int64) *BankPlan {
	if s.experts == 0 {
		return nil
	}
	b := &BankPlan{Experts: s.experts, Slots: int(max(1, min(slots, controls.Or(s.policy.BankBudget, math.MaxInt64)/s.slot, int64(s.experts)))), Eviction: cmp.Or(Eviction(s.policy.Eviction), LFU)}
	b.Scratch = int(max(1, min(int64(b.Slots), controls.Or(s.policy.BankScratch, max(usualScratch*s.slot, controls.Or(s.policy.BankPrefill, 0)))/s.slot)))
	b.Chunk = int(max(1, min(int64(b.Scratch), controls.Or(s.policy.BankPrefill, 0)/s.slot)))
	return b
}

// cache keeps up to room bytes of experts in host memory, unless the device has them all.
func (s *bankSizer) cache(b *BankPlan, room int64) {
	if b != nil && b.Slots < s.experts {
		b.Cached = int(max(0, min(room/s.image, int64(s.experts))))
	}
}

func (s *bankSizer) bytes(b *BankPlan) split {
	if b == nil {
		return split{}
	}
	readers := int64(readersOf(b))
	return split{
		device: int64(b.Slots)*s.slot + readers*int64(s.reader.landing),
		host:   s.cached(b) + readers*int64(s.reader.buffer+s.reader.staging),
	}
}

func (s *bankSizer) cached(b *BankPlan) int64 {
	if b == nil {
		return 0
	}
	return int64(b.Cached) * s.image
}

// missing is the bytes that are read, and uploaded, for the experts that a bank has no room for.
func (s *bankSizer) missing(b *BankPlan) (read, uploaded int64) {
	if b == nil {
		return 0, 0
	}
	all := float64(s.experts)
	absent := float64(s.experts-b.Slots) / all
	return int64(float64(s.stored) * absent * float64(s.experts-b.Cached) / all), int64(float64(s.images) * absent)
}

// check says why a bank breaks the policy or does not suit the lane, if it does.
func (s *bankSizer) check(b *BankPlan, mode Mode) error {
	switch {
	case b == nil && s.experts == 0:
	case b == nil || b.Experts != s.experts || b.Chunk < 1 || b.Scratch < b.Chunk || b.Slots < b.Scratch || b.Slots > s.experts || b.Eviction != LFU && b.Eviction != LRU ||
		b.Cached < 0 || b.Cached > s.experts || b.Cached > 0 && !s.discrete:
		return &OffloadError{Fault: Mismatch, Detail: "its bank does not suit this model's experts"}
	case int64(b.Slots)*s.slot > controls.Or(s.policy.BankBudget, math.MaxInt64) || int64(b.Scratch)*s.slot > controls.Or(s.policy.BankScratch, math.MaxInt64):
		return &OffloadError{Fault: BudgetExceeded, Detail: fmt.Sprintf("an expert takes %s, and the bank has %d with %d held at once: raise --bank-memory or --bank-scratch",
			size.Flag(s.slot), b.Slots, b.Scratch)}
	case b.Slots < s.experts && (mode == Resident || mode == Host && b.Cached < s.experts):
		return &OffloadError{Fault: ContradictoryPlacement, Detail: "the mode keeps every weight, and the bank does not have room for every expert"}
	}
	return nil
}
