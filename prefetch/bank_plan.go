package prefetch

import (
	"cmp"
	"math"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/size"
)

const (
	// usualScratch is enough experts for the readers to keep ahead of the device.
	usualScratch = 8
	// bufferedReaders is how many experts are read at once, if each passes through a buffer.
	bufferedReaders = 3
)

// A BankPlan sizes a bank, in experts.
type BankPlan struct {
	Experts  int      `json:"experts"` // The model has this many.
	Slots    int      `json:"slots"`
	Scratch  int      `json:"scratch"` // At most this many are held at once.
	Chunk    int      `json:"chunk"`   // This many are claimed together.
	Eviction Eviction `json:"eviction"`
	Cached   int      `json:"cached,omitempty"` // This many stay in host memory, for a discrete device.
}

// holdsAll reports whether there is a bank, with a slot for every expert.
func (b *BankPlan) holdsAll() bool { return b != nil && b.Slots == b.Experts }

// A bankSizer plans the bank of one lane.
type bankSizer struct {
	policy   Policy
	discrete bool
	experts  int
	mixtures int
	reader   bufferSizes // Each reader has these.

	slot, payload          int64 // These are the bytes of the largest expert, on the device and as it is uploaded.
	allStored, allPayloads int64 // These are the bytes of all the experts, as they are read and uploaded.
}

func newBankSizer(lane *execute.Lane, policy Policy) *bankSizer {
	s := &bankSizer{policy: policy, discrete: lane.Traits().Discrete, experts: len(lane.Experts())}
	s.mixtures = len(lane.Mixtures())
	for _, u := range lane.Experts() {
		s.slot = max(s.slot, int64(u.Size))
		s.payload = max(s.payload, int64(payloadBytes(&u)))
		s.allStored += int64(u.Stored)
		s.allPayloads += int64(payloadBytes(&u))
		s.reader.growStaging(&u)
		if s.discrete {
			s.reader.growPackedBuffer(&u)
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
	experts := func(bytes int64, most int) int { return int(max(1, min(bytes/s.slot, int64(most)))) }
	prefill := s.policy.bankPrefill.or(0)
	b := &BankPlan{Experts: s.experts, Eviction: cmp.Or(s.policy.eviction, LFU)}
	b.Slots = experts(s.policy.bankBudget.or(math.MaxInt64), int(min(slots, int64(s.experts))))
	// Half of a mixture's experts take about as long to read as the rest of their layer takes to
	// compute, in a wave that just hides its reads. So that many are worth reading ahead.
	scratch := max(s.ampleScratch(), s.experts/s.mixtures/2)
	if b.Slots == s.experts { // No slot is needed for another expert, so all may be lent.
		scratch = s.experts
	}
	b.Scratch = experts(s.policy.bankScratch.or(max(int64(scratch)*s.slot, prefill)), b.Slots)
	b.Chunk = experts(prefill, b.Scratch)
	return b
}

// ampleScratch is more than the usual, for a model with many experts. That evens out those with few tokens
// and those with many, and lets a GPU take more in a launch. It costs few hits, being so small a part of them.
func (s *bankSizer) ampleScratch() int {
	const part, most = 256, 64
	return min(max(usualScratch, s.experts/part), most)
}

// readers is how many experts are read at once. An expert is several small reads, so a disk needs
// more of them under way than of units. It gets them if the readers need no buffers of their own.
func (s *bankSizer) readers(b *BankPlan) int {
	if s.reader == (bufferSizes{}) {
		return min(usualScratch, b.Scratch)
	}
	return min(bufferedReaders, b.Scratch)
}

// cache keeps up to room bytes of experts in host memory, unless the device has them all.
func (s *bankSizer) cache(b *BankPlan, room int64) {
	if b != nil && b.Slots < s.experts {
		b.Cached = int(max(0, min(room/s.payload, int64(s.experts))))
	}
}

func (s *bankSizer) bytes(b *BankPlan) footprint {
	if b == nil {
		return footprint{}
	}
	readers := int64(s.readers(b))
	return footprint{
		device: int64(b.Slots)*s.slot + readers*int64(s.reader.packedBuffer),
		host:   s.cachedBytes(b) + readers*int64(s.reader.buffer+s.reader.staging),
	}
}

func (s *bankSizer) cachedBytes(b *BankPlan) int64 {
	if b == nil {
		return 0
	}
	return int64(b.Cached) * s.payload
}

// missing is the bytes that are read, and uploaded, by a pass that takes every expert.
func (s *bankSizer) missing(b *BankPlan) (read, uploaded int64) {
	if b == nil || b.Slots == s.experts {
		return 0, 0
	}
	// The absent share of the held experts is passing through, in slots that keep nothing.
	all := float64(s.experts)
	absent := float64(s.experts-b.Slots) / float64(s.experts-b.Scratch)
	read = int64(float64(s.allStored) * absent * float64(s.experts-b.Cached) / all)
	return read, int64(float64(s.allPayloads) * absent)
}

// check says why a bank breaks the policy or does not suit the lane, if it does.
func (s *bankSizer) check(b *BankPlan, mode Mode) error {
	switch {
	case b == nil && s.experts == 0:
		return nil
	case b == nil || !s.suits(b):
		return faultf(Mismatch, "its bank does not suit this model's experts")
	case int64(b.Slots)*s.slot > s.policy.bankBudget.or(math.MaxInt64),
		int64(b.Scratch)*s.slot > s.policy.bankScratch.or(math.MaxInt64):
		return faultf(BudgetExceeded,
			"an expert takes %s, and the bank has %d with %d held at once: raise --bank-memory or --bank-scratch",
			size.Flag(s.slot), b.Slots, b.Scratch)
	case b.Slots < s.experts && (mode == Resident || mode == Host && b.Cached < s.experts):
		return faultf(ContradictoryPlacement,
			"the mode keeps every weight, and the bank does not have room for every expert")
	}
	return nil
}

func (s *bankSizer) suits(b *BankPlan) bool {
	return b.Experts == s.experts &&
		1 <= b.Chunk && b.Chunk <= b.Scratch && b.Scratch <= b.Slots && b.Slots <= s.experts &&
		(b.Eviction == LFU || b.Eviction == LRU) &&
		0 <= b.Cached && b.Cached <= s.experts && (b.Cached == 0 || s.discrete)
}
