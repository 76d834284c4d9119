package sinks

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/gofrs/flock"

	"github.com/sluice/sluice/internal/access"
	"github.com/sluice/sluice/sinks/internal/disk"
)

// A simulator changes real files, and keeps beside them what a loss of power
// would leave: all that was synced, and any part of the rest.
type simulator struct {
	root string
	top  *inode
	// before, if set, is called before each operation, which fails with its error.
	before func() error
	// syncs names every sync by its line and its file. The one named skip does nothing.
	syncs map[string]bool
	skip  string
}

// An inode is a file or, if it has names, a folder.
type inode struct {
	synced  content
	changes []func(*content, *rand.Rand) // These came after the last sync.
	names   map[string]*inode            // These are as they are now.
}

type content struct {
	data  []byte
	names map[string]*inode
}

func newFolder() *inode {
	return &inode{names: map[string]*inode{}, synced: content{names: map[string]*inode{}}}
}

func newSimulator(root string) *simulator {
	return &simulator{root: root, top: newFolder(), syncs: map[string]bool{}}
}

// after returns the content with the changes that keep picks, which are torn if tear is set.
func (n *inode) after(keep func() bool, tear *rand.Rand) content {
	c := content{slices.Clone(n.synced.data), maps.Clone(n.synced.names)}
	for _, change := range n.changes {
		if keep() {
			change(&c, tear)
		}
	}
	return c
}

// crash writes to path what is left of n. With no random, all that was not synced is lost.
func (n *inode) crash(path string, random *rand.Rand) error {
	c := n.after(func() bool { return random != nil && random.IntN(2) == 0 }, random)
	if n.names == nil {
		return os.WriteFile(path, c.data, 0o666)
	}
	err := os.Mkdir(path, 0o777)
	for _, name := range slices.Sorted(maps.Keys(c.names)) {
		if child := c.names[name]; child != nil && err == nil {
			err = child.crash(filepath.Join(path, name), random)
		}
	}
	return err
}

func (s *simulator) find(path string) *inode {
	path = filepath.Clean(path)
	if path == s.root {
		return s.top
	}
	return s.find(filepath.Dir(path)).names[filepath.Base(path)]
}

// link gives a path to n, or removes it if n is nil.
func (s *simulator) link(path string, n *inode) {
	folder, name := s.find(filepath.Dir(filepath.Clean(path))), filepath.Base(path)
	folder.names[name] = n
	folder.changes = append(folder.changes, func(c *content, _ *rand.Rand) { c.names[name] = n })
}

// do runs an operation on the real files and, if that works, notes it.
func (s *simulator) do(operate func() error, note func()) (err error) {
	if s.before != nil {
		err = s.before()
	}
	if err == nil {
		err = operate()
	}
	if err == nil {
		note()
	}
	return err
}

// scratchFolder matches a name that differs from run to run.
var scratchFolder = regexp.MustCompile(`[A-Z2-7]{12}\.partial`)

func (s *simulator) sync(n *inode, path string) error {
	caller, file, line, _ := runtime.Caller(2)
	if strings.Contains(runtime.FuncForPC(caller).Name(), "heldFile") {
		_, file, line, _ = runtime.Caller(3)
	}
	path = scratchFolder.ReplaceAllString(strings.TrimPrefix(filepath.Clean(path), s.root), "scratch")
	name := fmt.Sprintf("%s:%d of .%s", filepath.Base(file), line, path)
	return s.do(func() error { return nil }, func() {
		s.syncs[name] = true
		if name != s.skip {
			n.synced = n.after(func() bool { return true }, nil)
			n.changes = nil
		}
	})
}

func (s *simulator) SyncDir(path string) error { return s.sync(s.find(path), path) }

func (s *simulator) Mkdir(path string) error {
	return s.do(func() error { return os.Mkdir(path, 0o777) }, func() { s.link(path, newFolder()) })
}

func (s *simulator) Remove(path string) error {
	return s.do(func() error { return os.Remove(path) }, func() { s.link(path, nil) })
}

func (s *simulator) Rename(from, to string) error {
	return s.do(func() error { return os.Rename(from, to) }, func() {
		s.link(to, s.find(from))
		s.link(from, nil)
	})
}

func (s *simulator) TryLock(lock *flock.Flock) (locked bool, err error) {
	err = s.do(func() (err error) {
		locked, err = lock.TryLock()
		return err
	}, func() { s.link(lock.Path(), new(inode)) })
	return locked, err
}

// Limit may fail like any operation, but what a crash keeps of modes is not simulated.
func (s *simulator) Limit(path string, rights access.Rights) error {
	if !rights.Known() {
		return nil
	}
	return s.do(func() error { return rights.Limit(path) }, func() {})
}

func (s *simulator) Give(path string, rights access.Rights) error {
	return s.do(func() error { return rights.Give(path) }, func() {})
}

func (s *simulator) Open(path string) (disk.File, error) {
	f := &simulatedFile{simulator: s, path: path}
	return f, s.do(func() (err error) {
		f.File, err = disk.System{}.Open(path)
		return err
	}, func() {
		f.inode = s.find(path)
		if f.inode == nil {
			f.inode = new(inode)
			s.link(path, f.inode)
		}
	})
}

type simulatedFile struct {
	disk.File
	simulator *simulator
	inode     *inode
	path      string
}

func resized(data []byte, size int64) []byte {
	return append(data, make([]byte, max(0, size-int64(len(data))))...)[:size]
}

func (f *simulatedFile) Sync() error { return f.simulator.sync(f.inode, f.path) }

func (f *simulatedFile) Truncate(size int64) error {
	return f.simulator.do(func() error { return f.File.Truncate(size) }, func() {
		f.inode.changes = append(f.inode.changes, func(c *content, _ *rand.Rand) { c.data = resized(c.data, size) })
	})
}

func (f *simulatedFile) WriteAt(p []byte, offset int64) (n int, err error) {
	p = slices.Clone(p)
	err = f.simulator.do(func() error {
		n, err = f.File.WriteAt(p, offset)
		return err
	}, func() {
		f.inode.changes = append(f.inode.changes, func(c *content, tear *rand.Rand) {
			c.data = resized(c.data, max(int64(len(c.data)), offset+int64(len(p))))
			kept := len(p)
			if tear != nil && tear.IntN(2) == 0 {
				kept = tear.IntN(len(p) + 1)
			}
			copy(c.data[offset:], p[:kept])
		})
	})
	return n, err
}
