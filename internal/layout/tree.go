package layout

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
)

// A Tree serves small files that are not files on disk.
type Tree []Leaf

// Leaf is one file of a Tree.
type Leaf struct {
	Path string
	Size int64
	Open func() (io.Reader, error) // The reader is closed with the file, if it is an io.Closer.
}

// Open opens a leaf, or a folder that the path of one implies.
func (t Tree) Open(name string) (fs.File, error) {
	var entries []fs.DirEntry
	for _, leaf := range t {
		if leaf.Path == name {
			contents, err := leaf.Open()
			if err != nil {
				return nil, &fs.PathError{Op: "open", Path: name, Err: err}
			}
			return &node{info: info{path.Base(name), leaf.Size, 0o444}, contents: contents}, nil
		}
		if rest, inside := strings.CutPrefix(leaf.Path, name+"/"); inside || name == "." {
			entry := info{rest, leaf.Size, 0o444}
			if folder, _, deeper := strings.Cut(rest, "/"); deeper {
				entry = folderInfo(folder)
			}
			entries = append(entries, fs.FileInfoToDirEntry(entry))
		}
	}
	if entries == nil && name != "." {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	entries = slices.CompactFunc(entries, func(a, b fs.DirEntry) bool { return a.Name() == b.Name() })
	return &node{info: folderInfo(path.Base(name)), unread: entries}, nil
}

// node is an open file or folder.
type node struct {
	info     info
	contents io.Reader
	unread   []fs.DirEntry
}

func (n *node) Stat() (fs.FileInfo, error) { return n.info, nil }

func (n *node) Close() error {
	if c, ok := n.contents.(io.Closer); ok {
		return c.Close()
	}
	return nil
}

func (n *node) Read(p []byte) (int, error) {
	if n.info.IsDir() {
		return 0, &fs.PathError{Op: "read", Path: n.info.name, Err: errors.New("is a folder")}
	}
	return n.contents.Read(p)
}

func (n *node) ReadDir(most int) (entries []fs.DirEntry, err error) {
	switch {
	case !n.info.IsDir():
		return nil, &fs.PathError{Op: "list", Path: n.info.name, Err: errors.New("not a folder")}
	case most > 0 && len(n.unread) == 0:
		return nil, io.EOF
	case most <= 0 || most > len(n.unread):
		most = len(n.unread)
	}
	entries = n.unread[:most:most]
	n.unread = n.unread[most:]
	return entries, nil
}

type info struct {
	name string
	size int64
	mode fs.FileMode
}

func folderInfo(name string) info { return info{name: name, mode: fs.ModeDir | 0o555} }

func (i info) Name() string       { return i.name }
func (i info) Size() int64        { return i.size }
func (i info) Mode() fs.FileMode  { return i.mode }
func (i info) IsDir() bool        { return i.mode.IsDir() }
func (i info) ModTime() time.Time { return time.Time{} }
func (i info) Sys() any           { return nil }
