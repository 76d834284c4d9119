package sinks

import (
	"fmt"
	"io/fs"
	"os"

	"github.com/sluice/sluice/internal/sinks/internal/disk"
)

// An access is who may use an output. Its new files replace the old ones by a rename,
// and would otherwise be as open as the umask allows. The zero value changes nothing.
type access struct {
	owner fs.FileInfo // This is a file whose user and group the others get.
	perm  fs.FileMode
}

// accessOf returns what all of the files that exist allow.
func accessOf(paths ...string) access {
	a := access{perm: fs.ModePerm}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			a.owner = info
			a.perm &= info.Mode().Perm()
		}
	}
	return a
}

func outputAccess(output string) access {
	files, _ := fileFormat{folder: IsFolder(output)}.files(output) // Prepare reports such an error.
	return accessOf(files...)
}

func (a access) private() bool { return a.owner != nil && a.perm&0o004 == 0 }

// Restrict makes a file or folder of work no more open than the output that it is for, if that exists.
func Restrict(path, output string) error { return outputAccess(output).limit(path) }

// limit takes from a file or folder of work what the output does not allow to others.
func (a access) limit(path string) error {
	return a.change(path, func(mode fs.FileMode) fs.FileMode {
		allowed := a.perm | 0o700
		if mode.IsDir() {
			allowed |= a.perm & 0o044 >> 2 // Whoever may read may enter.
		}
		return mode &^ (fs.ModePerm &^ allowed)
	})
}

// give makes a new file of the output as open as the old ones, and no more.
func (a access) give(path string) error {
	return a.change(path, func(fs.FileMode) fs.FileMode { return a.perm })
}

func (a access) change(path string, to func(fs.FileMode) fs.FileMode) error {
	if a.owner == nil {
		return nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	mode := to(info.Mode())
	if !disk.Chown(path, info, a.owner) {
		// The group is another, whose members get only what everyone does.
		mode &^= 0o070 &^ (a.perm & 0o007 << 3)
	}
	if mode == info.Mode() {
		return nil
	}
	// Some file systems have fixed modes. That matters only if more people could read the rows.
	if err := os.Chmod(path, mode); err != nil && !info.IsDir() && info.Mode()&^mode&0o044 != 0 {
		return fmt.Errorf("a new file cannot be made as private as the old output (%w): delete that, or choose another output", err)
	}
	return nil
}
