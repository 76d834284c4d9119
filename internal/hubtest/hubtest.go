// Package hubtest gets real models for tests.
package hubtest

import (
	"errors"
	"os"
	"testing"

	"github.com/sluice/sluice/loader"
)

// Fetch brings a model into the user's cache. It skips the test if the hub cannot be
// reached, unless the environment variable CI is set. Any other error fails the test,
// since it may be a fault of the loader's.
func Fetch(t testing.TB, name string, o loader.Options) {
	t.Helper()
	checkpoint, err := loader.Open(t.Context(), name, o)
	if err == nil {
		err = checkpoint.Close()
	}
	switch {
	case errors.Is(err, loader.ErrUnreachable) && os.Getenv("CI") == "":
		t.Skipf("the model cannot be downloaded: %v", err)
	case err != nil:
		t.Fatal(err)
	}
}
