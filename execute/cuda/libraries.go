//go:build cuda && cgo

package cuda

// This file finds cuBLASLt.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

// systemFolders stands, among folders, for those that the system's loader knows.
const systemFolders = ""

// loadLt links the first cuBLASLt that a driver of the given version can run, and returns its file.
func loadLt(driver int) (file string, err error) {
	runtime.LockOSThread() // A complaint of the loader's belongs to its thread.
	defer runtime.UnlockOSThread()
	newest := min(driver/1000, newestCUDA)
	var complaints []error
	for folder := range libraryFolders() {
		for major := newest; major >= oldestCUDA; major-- {
			file := filepath.Join(folder, fmt.Sprint("libcublasLt.so.", major))
			_, err := os.Stat(file)
			if folder != systemFolders && errors.Is(err, fs.ErrNotExist) {
				continue
			}
			complaint := checkNotInWorkingDirectory(file)
			if complaint == nil {
				complaint = linkLt(file)
			}
			if complaint == nil {
				return loadedFile(file), nil
			}
			complaints = append(complaints, complaint)
		}
	}
	return "", fmt.Errorf("cuBLASLt is missing: run `pip install nvidia-cublas-cu12`, "+
		"or put the folder of CUDA's libraries in LD_LIBRARY_PATH\n%w", errors.Join(complaints...))
}

// checkNotInWorkingDirectory refuses a library's name that the system's loader might find in the working directory.
// It looks there for an empty entry of LD_LIBRARY_PATH, which is what adding to an unset variable leaves.
func checkNotInWorkingDirectory(name string) error {
	_, err := os.Stat(name)
	if err == nil && !filepath.IsAbs(name) && slices.Contains(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), "") {
		return fmt.Errorf("%s is not loaded from the working directory: take the empty entry out of LD_LIBRARY_PATH",
			name)
	}
	return nil
}

// libraryFolders yields the places where cuBLASLt may be, from the most deliberate choice to the least.
// Python is started only if all the others have been passed over.
func libraryFolders() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, list := range []func() []string{namedFolders, environmentFolders, machineFolders, pythonFolders} {
			for _, folder := range list() {
				if !yield(folder) {
					return
				}
			}
		}
	}
}

// namedFolders leaves out the empty entries of LD_LIBRARY_PATH, which would mean the working directory.
func namedFolders() (folders []string) {
	for _, entry := range filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")) {
		folder, err := filepath.Abs(entry)
		if entry != "" && err == nil {
			folders = append(folders, folder)
		}
	}
	return folders
}

// environmentFolders lists those of the Python that has started this program or installed it, and of the active one.
func environmentFolders() []string {
	folders := pipFolders(filepath.SplitList(os.Getenv("SLUICE_PYTHON_PATH")))
	folders = append(folders, pipFolders(wheelSite())...)
	for _, variable := range []string{"VIRTUAL_ENV", "CONDA_PREFIX"} {
		prefix := os.Getenv(variable)
		if !filepath.IsAbs(prefix) {
			continue
		}
		sites, _ := fs.Glob(os.DirFS(prefix), "lib/python3*/site-packages") // Only a bad pattern is an error.
		for i := range sites {
			sites[i] = filepath.Join(prefix, sites[i])
		}
		folders = append(folders, pipFolders(sites)...)
		folders = append(folders, filepath.Join(prefix, "lib"))
	}
	return folders
}

// wheelSite is the folder of packages into which pip has installed this program, if it has.
func wheelSite() []string {
	program, err := os.Executable()
	if err != nil {
		return nil
	}
	pythonPackage := filepath.Dir(filepath.Dir(program))
	_, err = os.Stat(filepath.Join(pythonPackage, "__init__.py"))
	if err != nil {
		return nil
	}
	return []string{filepath.Dir(pythonPackage)}
}

// machineFolders has the toolkit's, since its installer does not always tell the loader of that.
func machineFolders() []string { return []string{systemFolders, "/usr/local/cuda/lib64"} }

// pythonFolders asks the python3 on PATH where its packages are.
func pythonFolders() []string {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	python := exec.CommandContext(ctx, "python3", "-c", `import sys; print(*sys.path, sep="\n")`)
	python.Dir = "/" // An empty entry of PYTHONPATH adds the working directory to sys.path.
	python.WaitDelay = time.Second
	sites, err := python.Output()
	if err != nil {
		return nil
	}
	return pipFolders(strings.Split(string(sites), "\n"))
}

// pipFolders lists where NVIDIA's wheels for CUDA 13 and 12 put cuBLASLt, in folders of Python packages.
func pipFolders(sites []string) (folders []string) {
	for _, site := range sites {
		if filepath.IsAbs(site) {
			folders = append(folders, filepath.Join(site, "nvidia/cu13/lib"), filepath.Join(site, "nvidia/cublas/lib"))
		}
	}
	return folders
}
