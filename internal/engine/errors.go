package engine

import "errors"

// ErrClosed is wrapped by the error of a call that the model's Close stopped or came before.
var ErrClosed = errors.New("the model is closed")

// A stoppedError is told to the user without the name of the stage that met it.
type stoppedError struct{ error }

func (e *stoppedError) Unwrap() error { return e.error }

// Stopped marks an error, if there is one, for [Unstaged].
func Stopped(err error) error {
	if err != nil {
		return &stoppedError{err}
	}
	return nil
}

// Unstaged takes the stage's name off a pipeline's error, if [Stopped] has marked that.
func Unstaged(err error) error {
	if own, ok := errors.AsType[*stoppedError](err); ok {
		return own.error
	}
	return err
}
