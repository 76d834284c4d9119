//go:build !cuda || !cgo

package cuda_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/execute/cuda"
)

func TestOpenNamesTheMissingTag(t *testing.T) {
	if d, err := cuda.Open(); d != nil || err == nil || !strings.Contains(err.Error(), "-tags cuda") {
		t.Errorf("got %v, %v", d, err)
	}
}
