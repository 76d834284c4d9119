package e2e

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// These belong to the program that the library is part of.
var hosts = regexp.MustCompile(
	`^(signal\..*|log\..*|fmt\.Print.*|os\.(Std(in|out|err)|Exit|Chdir|Setenv)|` +
		`debug\.(Set.*|FreeOSMemory)|runtime\.GC|` +
		`slog\.(Default|SetDefault|Debug|Info|Warn|Error|Log)(Context)?)$`,
)

func TestTheLibraryLeavesItsHostAlone(t *testing.T) {
	const files = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	listed := must(exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", files, ".").Output())
	paths := strings.FieldsFunc(string(listed), func(c rune) bool { return c == '\n' })
	if len(paths) < 100 {
		t.Fatalf("the library has only %d files", len(paths))
	}
	positions := token.NewFileSet()
	for _, path := range paths {
		for node := range ast.Preorder(must(parser.ParseFile(positions, path, nil, parser.SkipObjectResolution))) {
			if selector, ok := node.(*ast.SelectorExpr); ok {
				if owner, ok := selector.X.(*ast.Ident); ok && hosts.MatchString(owner.Name+"."+selector.Sel.Name) {
					t.Errorf("%v uses %s.%s", positions.Position(node.Pos()), owner.Name, selector.Sel.Name)
				}
			}
		}
	}
}
