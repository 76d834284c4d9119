package chat

import (
	"errors"
	"fmt"
)

// A failure is the panic with which the parser and the evaluator give up. It never leaves this package.
type failure struct{ error }

// A fixedError has a message that is the same for every row, and so holds no data.
type fixedError struct{ error }

func fail(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	if len(args) == 0 {
		err = fixedError{err}
	}
	panic(failure{err})
}

// refuse fails on what Jinja2 can do and this package cannot.
func refuse(format string, args ...any) {
	fail("%s is not supported: %w", fmt.Sprintf(format, args...), errors.ErrUnsupported)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(failure{err})
	}
	return v
}

// catch turns a failure into an error. It must be deferred.
func catch(err *error) {
	switch p := recover().(type) {
	case nil:
	case failure:
		*err = p.error
	default:
		panic(p)
	}
}
