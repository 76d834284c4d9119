//go:build cuda && cgo

package cuda_test

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/execute/cuda"
)

func TestAProgramStartsWithoutNVIDIAsLibraries(t *testing.T) {
	program := must(elf.Open(must(os.Executable())))
	defer func() { check(t, program.Close()) }()
	needed := must(program.ImportedLibraries())
	if slices.ContainsFunc(needed, func(name string) bool { return strings.HasPrefix(name, "libcu") }) {
		t.Errorf("it needs %v", needed)
	}
	loaded := func() bool { return strings.Contains(string(must(os.ReadFile("/proc/self/maps"))), "/libcuda.so") }
	got := inChild(t, func() {
		fmt.Println("before:", loaded())
		must(cuda.Open())
		fmt.Println("after:", loaded())
	})
	wantText(t, got, "before: false", "after: true")
}

// A bareMachine has the stand-in's driver, and its cuBLASLt only where a test puts that.
type bareMachine struct {
	*testing.T
	root, standIn, program string
}

func newBareMachine(t *testing.T) *bareMachine {
	_, library, _ := strings.Cut(fmt.Sprint(openStandIn(t, "")), " from ")
	library = strings.TrimSuffix(library, ")")
	m := &bareMachine{T: t, root: t.TempDir(), standIn: library, program: must(os.Executable())}
	check(t, os.Symlink(m.standIn, m.path("driver/libcuda.so.1")))
	return m
}

// path makes the folder of a file, and returns the file's whole path.
func (m *bareMachine) path(name string) string {
	file := filepath.Join(m.root, name)
	check(m.T, os.MkdirAll(filepath.Dir(file), 0o777))
	return file
}

func (m *bareMachine) install(name string) string {
	check(m.T, os.Symlink(m.standIn, m.path(name)))
	return m.path(name)
}

// open opens the device in a new process, whose working directory is the root, and returns what that said.
func (m *bareMachine) open(variables ...string) string {
	command := exec.Command(m.program, "-test.run=^TestCuBLASLtIsFound$", "-child")
	command.Dir = m.root
	command.Env = append([]string{"LD_LIBRARY_PATH=" + m.path("driver")}, variables...)
	out, _ := command.CombinedOutput() // The text says more than the status.
	return string(out)
}

func TestCuBLASLtIsFound(t *testing.T) {
	if *child {
		fmt.Println(cuda.Open())
		return
	}
	m := newBareMachine(t)
	if _, err := os.Stat("/usr/local/cuda"); err == nil {
		t.Skip("the toolkit's cuBLASLt would be found")
	}
	wantText(t, m.open(), "cuBLASLt is missing", "pip install nvidia-cublas-cu12")

	m.install("nvidia/cu13/lib/libcublasLt.so.13")
	m.install("lib/libcublasLt.so.13")
	script := fmt.Sprintf("#!/bin/sh\necho; echo .; pwd; echo '%s'\n", m.path("python"))
	check(t, os.WriteFile(m.path("bin/python3"), []byte(script), 0o777))
	variables := []string{"PATH=" + m.path("bin"), "VIRTUAL_ENV=", "CONDA_PREFIX=.", "SLUICE_PYTHON_PATH=:."}
	// None of the working directory's copies is taken.
	wantText(t, m.open(variables...), "cuBLASLt is missing")
	m.install("libcublasLt.so.13")
	wantText(t, m.open("LD_LIBRARY_PATH=driver:"), "cuBLASLt is missing", "empty entry")
	m.install("libcuda.so.1")
	wantText(t, m.open("LD_LIBRARY_PATH=:driver"), "no NVIDIA driver", "empty entry")

	// Each place comes before those above it.
	want := func(library, variable string) {
		t.Helper()
		file := m.install(library)
		variables = append(variables, variable)
		wantText(t, m.open(variables...), "from "+file)
	}
	want("python/nvidia/cublas/lib/libcublasLt.so.12", "")
	want("python/nvidia/cu13/lib/libcublasLt.so.13", "")
	want("conda/lib/libcublasLt.so.12", "CONDA_PREFIX="+m.path("conda"))
	want("venv/lib/python3.12/site-packages/nvidia/cu13/lib/libcublasLt.so.13", "VIRTUAL_ENV="+m.path("venv"))

	check(t, os.WriteFile(m.path("site/sluice/__init__.py"), nil, 0o666))
	check(t, os.WriteFile(m.path("site/sluice/bin/sluice"), must(os.ReadFile(m.program)), 0o777))
	m.program = m.path("site/sluice/bin/sluice")
	want("site/nvidia/cublas/lib/libcublasLt.so.12", "")
	want("caller/nvidia/cu13/lib/libcublasLt.so.13", "SLUICE_PYTHON_PATH=/absent:"+m.path("caller"))
	want("named/libcublasLt.so.13", "LD_LIBRARY_PATH=driver:named")

	// A driver for CUDA 12 passes over the libraries of 13.
	wantText(t, m.open(append(variables, "STANDIN_FAULT=driver-12")...), "from "+m.path("site/nvidia/cublas"))
}
