package sluice

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/parsecost"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/prefetch"
)

// A UsageError reports a call that was refused before any work: a setting, a
// model, an input or an output that cannot be used as it was given.
type UsageError struct{ Err error }

func (e *UsageError) Error() string { return e.Err.Error() }
func (e *UsageError) Unwrap() error { return e.Err }

func usagef(format string, args ...any) error { return &UsageError{fmt.Errorf(format, args...)} }

// usage marks an error, if there is one, as a UsageError, unless a cancel or a full disk caused it.
func usage(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil || errors.Is(err, syscall.ENOSPC) {
		return err
	}
	return &UsageError{err}
}

// refusal marks as a UsageError what the caller can mend by calling differently.
// A broken checkpoint or disk is not that.
func refusal(err error) error {
	if errors.Is(err, loader.ErrNotFound) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, prefetch.ErrZeroQueueCapacity) ||
		errors.Is(err, parsecost.ErrOverBudget) ||
		is[*execute.NotYetError](err) || is[*execute.ParseError](err) || is[*execute.ContextError](err) || is[*execute.HeadError](err) ||
		is[*execute.ChunkError](err) || is[*execute.MemoryError](err) || is[*prefetch.OffloadError](err) {
		return &UsageError{err}
	}
	return err
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// A stoppedError is told to the user without the name of the stage that met it.
type stoppedError struct{ error }

func (e *stoppedError) Unwrap() error { return e.error }

func stopped(err error) error {
	if err != nil {
		return &stoppedError{err}
	}
	return nil
}

// unstaged returns the cause of a pipeline's error, if that is a stoppedError.
func unstaged(err error) error {
	if own, ok := errors.AsType[*stoppedError](err); ok {
		return own.error
	}
	return err
}
