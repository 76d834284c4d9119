// Package device is the contract between a lane and whatever computes it: a
// narrow asynchronous interface, operations as plain data, and the dispatch
// [Context] that every launch goes through.
//
// A Device is safe for concurrent use. A Stream or Context belongs to one
// goroutine. Work on a stream may go on after a cancel or an abort: wait for it
// before freeing what it uses.
package device

import (
	"errors"
	"math/bits"
	"time"

	"github.com/sluice/sluice/internal/dtype"
)

// A Library chooses kernels. It needs no memory, so a lane can be compiled and
// planned against it before anything is allocated.
type Library interface {
	Traits() Traits
	// Supports says why op cannot run in the given form, or returns nil.
	Supports(op *Op, form Form) error
	// Recordable reports whether op's kernel may be in a [Recording].
	Recordable(op *Op) bool
	// Operand is the fastest type in which weights can be multiplied as they are stored.
	Operand(weights dtype.Type) Operand
	// Arrange puts a matrix in host memory, in place, into whatever form is fastest
	// to multiply in the given type. No product's result may change by it.
	// A discrete device is never asked.
	Arrange(m Matrix, o Operand)
	// Plan chooses how to run the operations that share a key.
	Plan(key Key) Plan
	// WaveBytes is what a stream takes to hold a wave: that much of the device's
	// memory, and as much of the host's.
	WaveBytes(Bounds) int
}

// A Chooser is a [Library] that chooses among the algorithms of another's, as it meets new shapes.
type Chooser interface {
	// Fallback names the arithmetic of the products of one depth, if none of those algorithms will do for them.
	Fallback(o Operand, depth int) (string, error)
	// Algorithms describes the choices so far, for people.
	Algorithms() []string
}

// Traits is what a lane must know of a device, besides its kernels.
type Traits struct {
	Name string // The flag --device has the same name for it.
	// Numerics names its arithmetic. Devices with equal names give equal bits.
	Numerics string
	// Discrete says that its memory is its own, and the host cannot address it.
	Discrete   bool
	Completion Completion // This strategy suits the device.
	// Fineness is the logarithm of the number of buckets in each doubling of rows.
	// It is above zero where a kernel computes the whole bucket, live or not.
	Fineness int
	// Overhead is the host memory that its driver and libraries take.
	Overhead int64
}

// Bucket rounds live rows up to a size that recordings share, within the most
// that there is room for.
func (t Traits) Bucket(live, most int) int {
	step := 1 << max(0, bits.Len(uint(max(live, 1)-1))-1-t.Fineness)
	return min((live+step-1)/step*step, most)
}

// ErrFull is wrapped by the error of an allocation for which there is no room.
var ErrFull = errors.New("out of memory")

// A Plan is a library's choice for one [Key].
type Plan struct {
	Workspace int // A launch needs this many bytes of scratch.
	Detail    any // This is the library's own.
}

// A Device has memory and runs operations.
type Device interface {
	Library
	// Alloc returns zeroed memory of the device's. Where the host can address it,
	// it is aligned for direct reads. A size of zero gives the zero Buffer.
	Alloc(size int) (Buffer, error)
	// AllocHost is Alloc for the host's memory. Streams copy to and from it without
	// waiting, whereas a copy of any other bytes may hold up its caller.
	AllocHost(size int) (Buffer, error)
	// Spare is how much of the device's memory is free.
	Spare() (int64, error)
	// NewStream returns a stream for waves within the bounds, which may be zero.
	NewStream(Bounds) (Stream, error)
	NewEvent() Event
	// Limits measures the device for about the given time.
	Limits(d time.Duration) (Limits, error)
}

// Limits is the most that a device does in a second.
type Limits struct {
	// Arithmetic counts multiplications and additions, by the type of their
	// operands: f32, and int8, bf16 and f16 where it has them.
	Arithmetic map[string]float64
	Memory     float64 // This counts bytes read.
}

// A Stream does its work in order, after the call that queued it has returned.
// What a call is given must stay unchanged until that work is done. After a
// failure the stream skips copies and launches, and reports the failure to
// every later event and callback.
type Stream interface {
	Upload(dst Buffer, src []byte)
	Download(dst []byte, src Buffer)
	// SetWave gives later launches and replays their wave. The work that used the
	// one before must be done.
	SetWave(*Wave)
	Launch(op *Op, plan Plan, workspace Buffer)
	Recorder
	// Record makes e complete when the work queued so far is done.
	Record(e Event)
	// Wait holds back later work until e, already recorded on any stream, completes.
	// If that stream had failed, so does this one.
	Wait(e Event)
	// Call runs c when the work queued so far is done.
	Call(c Callback)
	// Abort fails the stream, so that it drops what it has not begun. Unlike the
	// other methods, it may be called from any goroutine.
	Abort(cause error)
	// Close waits for the queued work and ends the stream.
	Close()
}

// A Toucher is a [Stream] whose memory becomes resident only as it is first written.
type Toucher interface {
	// Touch queues making the buffers resident, and changes no byte. The touch before it must be done.
	Touch([]Buffer)
}

// A Recorder records launches, so that they can be run again at less cost.
type Recorder interface {
	// BeginRecording makes the stream keep launches, and not run them. Until
	// EndRecording it may be given nothing else, and nothing may wait for it or
	// allocate. A launch's operation must stay unchanged until the recording is freed.
	BeginRecording()
	// EndRecording always leaves the stream as it was before. Its error is a *RecordingError.
	EndRecording() (Recording, error)
	// Replay queues the launches of one of this stream's recordings, for the current wave.
	Replay(Recording)
}

// A Recording is launches that are ready to run. It may be freed once its replays are done.
type Recording interface{ Free() error }

// A RecordingError reports that a recording was abandoned.
type RecordingError struct {
	Launch int // This launch was at fault, counted from 0. It is -1 if that is not known.
	Cause  error
}

func (e *RecordingError) Error() string { return "recording: " + e.Cause.Error() }
func (e *RecordingError) Unwrap() error { return e.Cause }

// An Event marks a point in a stream. It may be recorded again once complete.
type Event interface {
	Done() bool
	// Sync waits for the event, and returns the stream's failure if it had one.
	Sync() error
}

// A Callback learns that work is done. It must not block.
type Callback interface{ Complete(err error) }

// Memory is one allocation.
type Memory interface {
	// Host returns the bytes, or nil if only the device can address them.
	Host() []byte
	Free() error
}

// A Buffer is a range of an allocation.
type Buffer struct {
	Memory       Memory
	Offset, Size int
}

// Slice returns size bytes of b, from offset on.
func (b Buffer) Slice(offset, size int) Buffer {
	if offset < 0 || size < 0 || offset+size > b.Size {
		panic("device: slice outside its buffer")
	}
	return Buffer{b.Memory, b.Offset + offset, size}
}

// Host returns the bytes of a buffer that the host can address.
func (b Buffer) Host() []byte {
	if b.Size == 0 {
		return nil
	}
	end := b.Offset + b.Size
	return b.Memory.Host()[b.Offset:end:end]
}

// Free releases the whole allocation. The zero Buffer may be freed.
func (b Buffer) Free() error {
	if b.Memory == nil {
		return nil
	}
	return b.Memory.Free()
}
