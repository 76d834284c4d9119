// Package access keeps a file that replaces another as private as that was. New files
// take their place by a rename, and would otherwise be as open as the umask allows.
package access

import (
	"fmt"
	"io/fs"
	"os"
)

// Rights says who may use an output. The zero value changes nothing.
type Rights struct {
	owner fs.FileInfo // This is a file whose user and group the others get.
	perm  fs.FileMode
}

// Of returns what all of the files that exist allow.
func Of(paths ...string) Rights {
	r := Rights{perm: fs.ModePerm}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			r.owner = info
			r.perm &= info.Mode().Perm()
		}
	}
	return r
}

// Known reports whether any of the files existed.
func (r Rights) Known() bool { return r.owner != nil }

// Private reports whether some users may not read the files.
func (r Rights) Private() bool { return r.Known() && r.perm&0o004 == 0 }

// Limit takes from a file or folder of work what the output does not allow to others.
func (r Rights) Limit(path string) error {
	return r.change(path, func(mode fs.FileMode) fs.FileMode {
		allowed := r.perm | 0o700
		if mode.IsDir() {
			allowed |= r.perm & 0o044 >> 2 // Whoever may read may enter.
		}
		return mode &^ (fs.ModePerm &^ allowed)
	})
}

// Give makes a new file of the output as open as the old ones, and no more.
func (r Rights) Give(path string) error {
	return r.change(path, func(fs.FileMode) fs.FileMode { return r.perm })
}

func (r Rights) change(path string, to func(fs.FileMode) fs.FileMode) error {
	if r.owner == nil {
		return nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	mode := to(info.Mode())
	if !chown(path, info, r.owner) {
		// The group is another, whose members get only what everyone does.
		mode &^= 0o070 &^ (r.perm & 0o007 << 3)
	}
	if mode == info.Mode() {
		return nil
	}
	// Some file systems have fixed modes. That matters only if more people could read the rows.
	if err := os.Chmod(path, mode); err != nil && !info.IsDir() && info.Mode()&^mode&0o044 != 0 {
		return fmt.Errorf("a new file cannot be made as private as the old output (%w): "+
			"delete that, or choose another output", err)
	}
	return nil
}
