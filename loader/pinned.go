package loader

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/sluice/sluice/internal/filehash"
	"github.com/sluice/sluice/internal/layout"
	"github.com/sluice/sluice/loader/internal/direct"
)

// A pinnedFolder serves each small file as it was when it was first asked for. They are
// read at different times, and some at every job, so otherwise a model's hash could be of
// one chat template and its prompts of another. A file that was missing stays missing, and
// one that has changed or gone gives [filehash.ErrChanged].
type pinnedFolder struct {
	files fs.FS
	dir   string   // Errors name it.
	seen  sync.Map // It maps a name to a pinnedFile.
}

// A pinnedFile is what was first found under a name. Its zero value is a missing file.
type pinnedFile struct {
	info fs.FileInfo
	sum  string
}

// unchanged returns an error if a file that was served has been edited in place. It passes
// over a name that now leads to none, or is known to lead to another file.
func (p *pinnedFolder) unchanged() error {
	for key, first := range p.seen.Range {
		name := key.(string)
		was := first.(pinnedFile).info
		if was == nil {
			continue
		}
		now, err := fs.Stat(p.files, name)
		hasIdentity := os.SameFile(was, was) // Only a file of the operating system has one.
		if err != nil || hasIdentity && !os.SameFile(now, was) {
			continue
		}
		f, err := p.Open(name)
		if err != nil {
			return err
		}
		_ = f.Close()
	}
	return nil
}

// Stat saves reading a file through when only its size or presence is wanted.
func (p *pinnedFolder) Stat(name string) (fs.FileInfo, error) {
	if first, ok := p.seen.Load(name); ok && first.(pinnedFile).info != nil {
		return first.(pinnedFile).info, nil
	}
	f, err := p.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only read
	return f.Stat()
}

// Open reads a file through once to check it, since a JSON decoder stops at the last
// brace and would never see an error that was kept for the end.
func (p *pinnedFolder) Open(name string) (fs.File, error) {
	var now pinnedFile
	var file *checkedFile
	// This applies the limits, and serves folders.
	plain, err := layout.Limited{Files: p.files}.Open(name)
	if err == nil {
		now.info, err = plain.Stat()
		if err == nil && now.info.IsDir() {
			return plain, nil
		}
		err = errors.Join(err, plain.Close())
	}
	if err == nil {
		file, now.sum, err = p.openChecked(name)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	first, _ := p.seen.LoadOrStore(name, now)
	switch first.(pinnedFile).sum {
	case "":
		err = fs.ErrNotExist
	case now.sum:
		return file, nil
	default:
		err = filehash.ErrChanged
	}
	if file != nil {
		_ = file.Close()
	}
	return nil, &fs.PathError{Op: "open", Path: name, Err: err}
}

// A checkedFile is a small file whose reads fail if it changes while it is open.
type checkedFile struct {
	io.Reader
	file    direct.Handle
	version *filehash.Version
}

func (p *pinnedFolder) openChecked(name string) (_ *checkedFile, sum string, err error) {
	f := new(checkedFile)
	f.file, err = direct.OpenHandle(p.files, name)
	if err != nil {
		return nil, "", err
	}
	f.version, err = filehash.Pin(f.file)
	if err == nil {
		err = f.version.Read(context.Background(), f.file, func() (err error) {
			sum, err = filehash.Bytes.Sum(context.Background(), f.file)
			return err
		})
	}
	if err != nil {
		return nil, "", errors.Join(&fs.PathError{Op: "read", Path: filepath.Join(p.dir, name), Err: err}, f.Close())
	}
	f.Reader = io.NewSectionReader(f, 0, f.version.Size())
	return f, sum, nil
}

func (f *checkedFile) ReadAt(p []byte, at int64) (int, error) {
	return f.version.ReadAt(context.Background(), f.file, p, at)
}

func (f *checkedFile) Stat() (fs.FileInfo, error) { return f.file.Stat() }

func (f *checkedFile) Close() error { return f.file.Close() }
