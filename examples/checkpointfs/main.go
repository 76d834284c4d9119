// Checkpointfs runs a model that is inside a zip archive, without unpacking it. Any [fs.FS] whose
// files are [io.ReaderAt]s can hold a checkpoint: an embed.FS, a database, or an object store.
//
//	(cd path/to/model && zip -0 -r ../model.zip .)
//	go run ./examples/checkpointfs path/to/model.zip 'Name a river.'
package main

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"slices"

	"github.com/sluice/sluice"
)

// An archiveFS reads the members of a zip archive at any offset. They must be stored without compression.
type archiveFS struct {
	archive io.ReaderAt
	*zip.Reader
}

// A member adds ReadAt to a file of the archive.
type member struct {
	fs.File
	io.ReaderAt
}

func (a archiveFS) Open(name string) (fs.File, error) {
	i := slices.IndexFunc(a.File, func(f *zip.File) bool { return f.Name == name })
	if i < 0 {
		return a.Reader.Open(name) // It is a folder, or is absent.
	}
	entry := a.File[i]
	if entry.Method != zip.Store {
		return nil, &fs.PathError{Op: "open", Path: name, Err: errors.New("it is compressed: use zip -0")}
	}
	offset, err := entry.DataOffset()
	if err != nil {
		return nil, err
	}
	file, err := a.Reader.Open(name)
	return member{file, io.NewSectionReader(a.archive, offset, int64(entry.UncompressedSize64))}, err
}

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: checkpointfs MODEL.zip PROMPT...")
	}
	if err := run(context.Background(), os.Args[1], sluice.Options{}, os.Args[2:], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path string, options sluice.Options, prompts []string, out io.Writer) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	index, err := zip.NewReader(file, info.Size())
	if err != nil {
		return err
	}

	options.FS = archiveFS{file, index}
	model, err := sluice.Open(ctx, ".", options)
	if err != nil {
		return err
	}
	defer model.Close()
	task := sluice.Generation{MaxTokens: 12}
	for r, err := range sluice.Stream(ctx, model, task, slices.Values(prompts), sluice.Text) {
		if err := cmp.Or(err, r.Err); err != nil {
			return err
		}
		if _, err := fmt.Fprintf(out, "%q\n", r.Output.Text); err != nil {
			return err
		}
	}
	return nil
}
