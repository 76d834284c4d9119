package execute

import "github.com/sluice/sluice/internal/device"

// These let the tests validate one form at a time.

func (l *Lane) Decode() error             { return l.validate(device.Decode) }
func (l *Lane) Batch(sequences int) error { return l.validateBatch(sequences) }
