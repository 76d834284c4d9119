package prefetch

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/pipeline"
)

// A Store holds a job's weights: those that stay, and the slots that the others
// pass through. It also holds the KV cache, if that spills. It serves one run of one pipeline.
type Store struct {
	plan       *Plan
	device     device.Device
	checkpoint *loader.Checkpoint
	runner     *execute.Runner
	units      []execute.Unit
	kept       []device.Buffer // It has a buffer for each unit that is pinned or cached.
	streamed   []int           // These are the units that pass through the slots: all but the pinned.

	deviceMemory region
	hostMemory   region // The device can copy from it.
	pageable     []byte // It is for the embedding table.
	spareBefore  int64  // A discrete device had this much free before the store was made.

	wideningScratch device.Buffer // It is empty unless some units are widened.
	deviceTable     device.Buffer // It is empty unless the device has a copy of the embedding table.

	// The wait for a slot's credit is the backpressure of the whole weight path.
	slotCredits, deviceCredits *pipeline.Credits

	mu          sync.Mutex
	slots       []*slot
	deviceSlots []*deviceSlot  // On the CPU there are none, since a host slot is a device slot.
	tickets     map[int64]step // It says how far each ticket before Upload has come, by number.

	uploader   *uploader // It is nil on the CPU.
	embeddings *embeddings
	bank       *Bank
	spill      *spilledCache

	// These record the adding of the stages.
	pipeline *pipeline.Pipeline
	chained  step
	chainErr error
	closed   bool

	onLoaded  func()
	preloaded chan struct{}
	ending    atomic.Bool // No more passes will come.
	dropped   atomic.Bool // A ticket was released before Upload.

	counts    counts
	transfers transferCounters
}

// A region is an allocation that is handed out in parts.
type region struct {
	device.Buffer
	used int
}

func (r *region) take(size int) device.Buffer {
	r.used += size
	return r.Slice(r.used-size, size)
}

// newStore allocates the memory that a plan gives to weights.
func newStore(d device.Device, plan *Plan) (*Store, error) {
	s := &Store{
		plan:          plan,
		device:        pinErrorDevice{d},
		checkpoint:    plan.pass.Checkpoint(),
		units:         plan.pass.Units,
		kept:          make([]device.Buffer, len(plan.Units)),
		slotCredits:   pipeline.NewCredits(int64(plan.Lookahead)),
		deviceCredits: pipeline.NewCredits(int64(plan.depth())),
		tickets:       map[int64]step{},
		preloaded:     make(chan struct{}),
	}
	if err := s.allocate(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Store) allocate() (err error) {
	plan := s.plan
	memory := plan.unitMemory()
	slots, bank := plan.slotBytes(memory), plan.sizer.bytes(plan.Bank)
	if plan.discrete() {
		s.spareBefore, err = s.device.Spare()
		if err != nil {
			return err
		}
	}
	onDevice := memory.pinned + slots.device + bank.device + plan.deviceTableBytes()
	s.deviceMemory.Buffer, err = s.device.Alloc(int(onDevice))
	if err != nil {
		return err
	}
	s.hostMemory.Buffer, err = s.device.AllocHost(int(memory.cached + slots.host + bank.host))
	if err != nil {
		return err
	}
	rowBuffers := rowBufferBytes(plan.pass.Lane)
	s.pageable, err = machine.Alloc(rowBuffers + plan.TableRows*rowBytes(plan.pass.Table()))
	if err != nil {
		return err
	}
	if plan.discrete() {
		s.uploader, err = newUploader(s.device, plan.pass.Needs(plan.Shape).Unpack, &s.transfers)
		if err != nil {
			return err
		}
	}
	s.divide(memory)
	s.embeddings = newEmbeddings(s, s.pageable[:rowBuffers], s.pageable[rowBuffers:])
	if plan.Spill {
		s.spill, err = newSpilledCache(s.device, plan, &s.transfers)
	}
	return err
}

// divide hands the two regions out to the units that stay, the slots and the bank.
func (s *Store) divide(memory unitMemory) {
	for i, u := range s.plan.Units {
		switch u.Placement {
		case Pinned:
			s.kept[i] = s.deviceMemory.take(s.plan.pinnedSize(i))
			continue
		case Cached:
			s.kept[i] = s.hostMemory.take(s.plan.cachedBytes(&s.units[i]))
		}
		s.streamed = append(s.streamed, i)
	}
	if bytes := s.plan.deviceTableBytes(); bytes > 0 {
		s.deviceTable = s.deviceMemory.take(int(bytes)).Slice(0, int(s.plan.pass.Table().Bytes))
	}
	s.wideningScratch = s.deviceMemory.take(memory.widening)
	for range s.plan.Lookahead {
		buffers := s.newHostBuffers(bufferSizes{buffer: memory.buffer, staging: memory.staging})
		s.slots = append(s.slots, &slot{store: s, hostBuffers: buffers})
	}
	for range s.plan.DeviceDepth {
		buffer := s.deviceMemory.take(memory.deviceSlot)
		upload := s.uploader.newUpload(s.deviceMemory.take(memory.packedBuffer))
		s.deviceSlots = append(s.deviceSlots, &deviceSlot{store: s, buffer: buffer, upload: upload})
	}
	if s.plan.Bank != nil {
		s.bank = newBank(s)
	}
}

func (s *Store) newHostBuffers(sizes bufferSizes) hostBuffers {
	b := hostBuffers{buffer: s.hostMemory.take(sizes.buffer), staging: s.hostMemory.take(sizes.staging).Host()}
	if s.uploader != nil {
		b.upload = s.uploader.newUpload(s.deviceMemory.take(sizes.packedBuffer))
	}
	return b
}

// pinned returns a unit's buffer, and whether the unit stays on the device.
func (s *Store) pinned(unit int) (device.Buffer, bool) {
	return s.kept[unit], s.plan.Units[unit].Placement == Pinned
}

// Plan is the one that the store follows.
func (s *Store) Plan() *Plan { return s.plan }

// Preloaded returns a channel that is closed once the stage "preload" has read the weights
// that stay. If the run fails first it is never closed, so wait for the run's end too.
func (s *Store) Preloaded() <-chan struct{} { return s.preloaded }

// HeldSlots is how many host slots have a streamed unit now, from its request until the
// device has used it or, on a GPU, until its upload is done. It is never over [Plan.Lookahead].
func (s *Store) HeldSlots() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := 0
	for _, slot := range s.slots {
		if slot.holders > 0 {
			held++
		}
	}
	return held
}

// DeviceBytes is how much less a discrete device has free than before the store was made.
// That includes the runner and its recordings, and what other programs have taken since.
func (s *Store) DeviceBytes() int64 {
	spare, err := s.device.Spare()
	if err != nil {
		return 0
	}
	return max(0, s.spareBefore-spare)
}

// Bank returns the bank of experts, or nil if the model has none.
func (s *Store) Bank() *Bank { return s.bank }

// Close frees the memory. Call it once the pipeline's run has returned, or if that never starts.
func (s *Store) Close() (err error) {
	s.closed = true
	if s.uploader != nil {
		err = s.uploader.close()
		s.uploader = nil
	}
	if held := s.slotCredits.Held() + s.deviceCredits.Held(); held > 0 {
		// Something may still be writing to them, so leaking is the safer fault.
		return errors.Join(err, fmt.Errorf("prefetch: %d slots were never given back", held))
	}
	if s.spill != nil {
		err = errors.Join(err, s.spill.close())
		s.spill = nil
	}
	err = errors.Join(err, s.deviceMemory.Free(), s.hostMemory.Free(), machine.Free(s.pageable))
	s.deviceMemory, s.hostMemory = region{}, region{}
	s.pageable = nil
	return err
}
