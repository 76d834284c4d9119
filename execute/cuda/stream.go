//go:build cuda && cgo

package cuda

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/execute/cuda/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

type stream struct {
	card    *card
	handle  cu.Stream
	failure atomic.Pointer[error]
	called  chan struct{} // This is closed once the latest callback has returned.

	// Kernels read the wave from a table at one address, so a graph serves every wave.
	table, encoded device.Buffer
	launches
	recorder
}

func (c *card) NewStream(b device.Bounds) (_ device.Stream, err error) {
	s := &stream{card: c, called: make(chan struct{})}
	close(s.called)
	// A blocking stream would take turns with whatever a library puts on the default one.
	err = c.do(func() (err error) {
		s.handle, err = cu.MakeStream(cu.NonBlocking)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open a stream: %w", err)
	}
	s.table, err = c.Alloc(c.WaveBytes(b))
	if err == nil {
		s.encoded, err = c.AllocHost(s.table.Size)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *stream) Abort(cause error) { s.failure.CompareAndSwap(nil, new(cause)) }

func (s *stream) failed() error {
	if first := s.failure.Load(); first != nil {
		return *first
	}
	return nil
}

// queue gives work to the driver, unless the stream has failed. A kernel's fault spoils
// the context, and so is reported by every later call, whatever that was about.
func (s *stream) queue(what string, f func() error) {
	s.flush(len(s.steps))
	s.call(what, f)
}

// call is queue for work that does not come after the steps that are held back.
func (s *stream) call(what string, f func() error) {
	if s.failed() != nil {
		return
	}
	if err := s.card.do(f); err != nil {
		s.Abort(fmt.Errorf("%s on the GPU: %w", what, err))
	}
}

func (s *stream) Upload(dst device.Buffer, src []byte) {
	s.transfer("upload", dst, src, cu.MemcpyHtoDAsync)
}

func (s *stream) Download(dst []byte, src device.Buffer) {
	s.transfer("download", src, dst, func(from cu.DevicePtr, to unsafe.Pointer, n int64, on cu.Stream) error {
		return cu.MemcpyDtoHAsync(to, from, n, on)
	})
}

// A copyFunc queues a copy between the card and the host, in one direction.
type copyFunc func(onCard cu.DevicePtr, host unsafe.Pointer, bytes int64, on cu.Stream) error

func (s *stream) transfer(what string, b device.Buffer, host []byte, move copyFunc) {
	if len(host) == 0 {
		return
	}
	s.queue(what, func() error {
		err := move(cu.DevicePtr(address(b.Slice(0, len(host)))), unsafe.Pointer(&host[0]), int64(len(host)), s.handle)
		if err == nil && !s.card.pins.hold(host) {
			// The driver does not promise to be done with pageable bytes, and these may be the collector's.
			err = s.handle.Synchronize()
			runtime.KeepAlive(host)
		}
		return err
	})
}

func (s *stream) SetWave(w *device.Wave) {
	encoded := s.encoded.Host()
	s.Upload(s.table, encoded[:kernel.Encode(encoded, w)])
}

func (s *stream) Call(c device.Callback) {
	e := s.card.NewEvent()
	before := s.called
	returned := make(chan struct{})
	s.Record(e)
	s.called = returned
	go func() {
		defer close(returned)
		<-before
		c.Complete(e.Sync())
	}()
}

// Close has nobody to tell of an error, which could only be a fault that events report too.
func (s *stream) Close() {
	s.flush(len(s.steps))
	_ = s.card.do(func() error {
		_ = s.handle.Synchronize() // Destroy would not wait
		if s.aside != cu.NoStream {
			_ = s.aside.Destroy()
		}
		return s.handle.Destroy()
	})
	<-s.called
	_ = s.table.Free()
	_ = s.encoded.Free()
}
