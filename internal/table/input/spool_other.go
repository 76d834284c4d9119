//go:build !windows

package input

import (
	"errors"
	"os"
)

// CreateNameless returns a file in dir that vanishes when it is closed or the
// process dies.
func CreateNameless(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, "sluice-input-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
