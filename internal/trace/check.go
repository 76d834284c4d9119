package trace

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// Check finds before a job that its trace cannot be written, and leaves the
// path as it was. A trace replaces only an earlier trace or an empty file, so it
// can destroy no table or model.
func Check(path, output string) (err error) {
	if ext := filepath.Ext(path); ext != "" && strings.EqualFold(ext, filepath.Ext(output)) {
		return fmt.Errorf("--trace %s is named like a table: end it in .json", path)
	}
	existing, missing := os.Stat(path)
	if missing == nil && !existing.Mode().IsRegular() && !existing.IsDir() {
		return nil // It is a pipe or a terminal.
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return unwritable(err)
	}
	defer func() {
		err = errors.Join(err, file.Close())
		if missing != nil {
			err = errors.Join(err, removeTarget(path))
		}
	}()
	if SameFile(path, output) {
		return fmt.Errorf("--trace %s is the output: name another file", path)
	}
	start, err := io.ReadAll(io.LimitReader(file, int64(len(header))))
	if err != nil {
		return unwritable(err)
	}
	if len(start) > 0 && string(start) != header {
		return fmt.Errorf("--trace %s exists and is not a trace: name another file", path)
	}
	return nil
}

// SameFile reports whether two paths lead to one file that exists.
func SameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// removeTarget removes the file that opening path made, and not a link to it.
func removeTarget(path string) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	return os.Remove(target)
}

func unwritable(err error) error { return fmt.Errorf("--trace cannot be written: %w", err) }
