package capture

import (
	"errors"

	"github.com/sluice/sluice/internal/device"
)

// retries is how often a group is recorded again after a failure, before the rest of it stays eager.
const retries = 3

// Reason says why a warm operation of a fixed shape is a seam, if it is one.
func (c *Cache) Reason(op *device.Op) Reason {
	if c.quarantined[kernelOf(op)] {
		return CaptureRecordingFailed
	}
	return OptOut(c.library, op)
}

// OptOut is the reason that a library gives for op before anything has run.
func OptOut(library device.Library, op *device.Op) Reason {
	if library.Recordable(op) {
		return ""
	}
	return KernelCaptureUnsupported
}

// kernelOf leaves out what differs between passes, so that a quarantine holds in every bucket and slot.
func kernelOf(op *device.Op) device.Key {
	key := op.Key()
	key.Bucket, key.Alignment = 0, 0
	return key
}

// record divides an entry's operations into steps.
func (c *Cache) record(e *entry) error {
	var ops []*device.Op
	for i := range e.ops {
		if e.ops[i].Rows > 0 {
			ops = append(ops, &e.ops[i])
		}
	}
	for failures := 0; len(ops) > 0; {
		why := c.Reason(ops[0])
		if why == "" && failures > retries {
			why = CaptureRecordingFailed
		}
		if why != "" {
			e.steps = append(e.steps, step{op: ops[0], why: why})
			ops = ops[1:]
			continue
		}
		n := 1
		for n < len(ops) && c.Reason(ops[n]) == "" {
			n++
		}
		recording, err := c.segment(ops[:n])
		if failed, ok := errors.AsType[*device.RecordingError](err); ok {
			c.counts.Failures++
			failures++
			if failed.Launch >= 0 {
				c.quarantined[kernelOf(ops[failed.Launch])] = true
			}
			continue
		}
		if err != nil {
			return err
		}
		c.counts.Captures++
		e.steps = append(e.steps, step{recording: recording})
		ops = ops[n:]
	}
	return nil
}

// segment records ops. The stream has left its recording mode when it returns.
func (c *Cache) segment(ops []*device.Op) (_ device.Recording, err error) {
	c.dispatch.BeginRecording()
	for i := 0; i < len(ops) && err == nil; i++ {
		err = c.dispatch.Dispatch(ops[i])
	}
	recording, failure := c.dispatch.EndRecording()
	switch {
	case err == nil:
		return recording, failure
	case failure == nil:
		err = errors.Join(err, recording.Free())
	}
	return nil, err
}
