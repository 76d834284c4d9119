package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/sluice/sluice"

// listed returns what go list says of a package, as paths within the module.
func listed(path, field string) []string {
	text := must(exec.Command("go", "list", "-f", "{{join ."+field+` " "}}`, "./"+path).Output())
	return strings.Fields(strings.NewReplacer(module+"/", "", module, ".").Replace(string(text)))
}

func TestImportsRunOneWay(t *testing.T) {
	layers := [][]string{
		{"internal/dtype", "pipeline"}, {"loader", "internal/device"}, {"capture"}, {"execute"}, {"prefetch"},
		{"stages"}, {"internal/engine"}, {"internal/job"}, {"."},
	}
	for i, layer := range layers {
		above := slices.Concat(layers[i:]...)
		for _, path := range layer {
			for _, dependency := range listed(path, "Deps") {
				if slices.Contains(above, dependency) {
					t.Errorf("%s depends on %s, which is not below it", path, dependency)
				}
			}
		}
	}
	sinks := listed("sinks", "Deps")
	for _, path := range slices.Concat(layers[1:]...) {
		if slices.Contains(sinks, path) || !slices.Contains(sinks, "pipeline") {
			t.Errorf("sinks needs only pipeline and tables, and depends on %v", sinks)
		}
	}
}

func TestTheRootStaysSmall(t *testing.T) {
	if files := listed(".", "GoFiles"); len(files) > 12 || !slices.Contains(files, "sluice.go") {
		t.Errorf("the root has %v", files)
	}
}
