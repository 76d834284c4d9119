//go:build cuda && cgo

package cuda_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/loader"
)

// describeJob runs a job in a process of its own, and returns its numerics, its algorithms and its output.
func describeJob(t *testing.T, variables ...string) string {
	t.Helper()
	if !*child {
		openStandIn(t, "")
	}
	return inChild(t, func() {
		output, r, err := scoring(t, dense()).try(t, onGPU)
		if err != nil {
			fmt.Println("failed:", err)
			return
		}
		checkpoint := must(loader.Open(t.Context(), dense(), loader.Options{}))
		lane := must(execute.Compile(checkpoint, must(device.OpenCUDA()), execute.Options{}))
		fmt.Printf("%s;\n%s\n%s", lane.Traits().Numerics, strings.Join(r.Algorithms, "\n"), output)
	}, variables...)
}

// The stand-in pins its tile 4. For a few rows it offers tile 6, which has other bits, and then tile 7.
func TestAlgorithmsAreChosenLoggedAndOverridden(t *testing.T) {
	const variable = "SLUICE_CUDA_PRODUCTS="
	for name, c := range map[string]struct {
		setting  string
		has      []string
		lacks    string
		sameBits bool
	}{
		"by_shape": {"", []string{"bf16x72: 7.7, with the bits of 7.4", "bf16x72: 7.4, "}, "7.6", true},
		"pinned":   {variable + "pinned", []string{"/cublasLt1/", "bf16x136: 7.4, "}, "7.7", true},
		"named":    {variable + "7.5", []string{"/cublasLt1:7.5/", "7.5, with the bits of 7.5"}, "7.4,", false},
		"unlisted": {variable + "7.9", []string{"failed:", "7.9, which cannot run", "[7.3 7.4 7.5]"}, "{", false},
		"mistyped": {variable + "fastest", []string{"failed:", "must be auto, pinned, own"}, "{", false},
		"own":      {variable + "own", []string{"/cublasLt1:own/", "bf16x72: own, for"}, "7.4", false},
		"fallback": {
			"STANDIN_FAULT=only-split-k", []string{"+own:bf16x72+own:bf16x136;", "bf16x72: own, for"}, "7.", false,
		},
		"refused": {"STANDIN_FAULT=tile-4-never-runs", []string{"with the bits of 7.5"}, "7.4,", false},
	} {
		t.Run(name, func(t *testing.T) {
			got := describeJob(t, slices.DeleteFunc([]string{c.setting}, func(s string) bool { return s == "" })...)
			wantText(t, got, c.has...)
			if head, _, _ := strings.Cut(got, "{\""); strings.Contains(head, c.lacks) {
				t.Errorf("%q is in:\n%s", c.lacks, got)
			}
			usual, _ := scoring(t, dense()).run(t, onGPU)
			if c.sameBits {
				wantText(t, got, usual)
			} else if !strings.Contains(got, "failed:") {
				wantClose(t, got[strings.Index(got, "{"):strings.LastIndex(got, "}")+1], usual, 0.05)
			}
		})
	}
}
