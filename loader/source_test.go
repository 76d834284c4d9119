package loader_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/sluice/sluice/internal/filehash"
	"github.com/sluice/sluice/loader"
)

// inMemory copies a folder's files into an FS, below a prefix.
func inMemory(t testing.TB, dir, prefix string) fstest.MapFS {
	entries, err := os.ReadDir(dir)
	check(t, err)
	files := fstest.MapFS{}
	for _, e := range entries {
		if !e.IsDir() {
			data := readFile(t, filepath.Join(dir, e.Name()))
			files[prefix+e.Name()] = &fstest.MapFile{Data: data, ModTime: time.Unix(17e8, 0)}
		}
	}
	return files
}

func readTensor(t testing.TB, c *loader.Checkpoint, name string) ([]byte, error) {
	r, err := c.Reader(t.Context(), name)
	check(t, err)
	return io.ReadAll(r)
}

// contents is all that a checkpoint says of its model.
func contents(t testing.TB, c *loader.Checkpoint) []any {
	t.Helper()
	hash, err := c.Hash(t.Context())
	check(t, err)
	digest, err := c.Digest(t.Context())
	check(t, err)
	all := []any{hash, digest, c.Config(), c.StopTokens(), c.Revision()}
	for _, tensor := range c.Tensors() {
		data, err := fetch(t, c, tensor, 0, tensor.Bytes)
		check(t, err)
		all = append(all, tensor.Name, tensor.Type, tensor.Shape, data)
	}
	check(t, c.Unchanged(t.Context()))
	return all
}

func TestACheckpointInAnFSIsTheOneOnDisk(t *testing.T) {
	ggufs := filepath.Dir(ggufPath("llama"))
	unnamed := folder(t, "", map[string]string{"blob": string(readFile(t, ggufPath("qwen2")))})
	for _, c := range []struct{ dir, name string }{
		{"testdata/single", "."},
		{"testdata/sharded", "."},
		{"testdata", "version1.pack"},
		{ggufs, filepath.Base(ggufPath("quantised"))},
		{ggufs, filepath.Base(ggufPath(ggufShards[1]))},
		{unnamed, "blob"},
	} {
		for _, o := range []loader.Options{{}, {SkipWeights: true}} {
			want := contents(t, open(t, filepath.Join(c.dir, c.name), o))
			for name, fsys := range map[string]fs.FS{
				c.name:          inMemory(t, c.dir, ""),
				"a/b/" + c.name: inMemory(t, c.dir, "a/b/"),
				"./" + c.name:   os.DirFS(c.dir),
			} {
				o.FS = fsys
				got := open(t, name, o)
				if !reflect.DeepEqual(contents(t, got), want) {
					t.Errorf("%s of %s in a %T differs from the one on disk", name, c.dir, fsys)
				}
				if paths := got.Paths(); paths != nil {
					t.Errorf("%s in a %T has the paths %q", name, fsys, paths)
				}
			}
		}
	}
}

func TestANameOutsideTheFSIsNotFound(t *testing.T) {
	o := loader.Options{FS: inMemory(t, "testdata/single", "models/tiny/")}
	for name, want := range map[string]string{
		"models/small":    `"models" holds tiny`, // This is also the name of a hub model.
		"testdata/single": `"." holds models`,    // This is also a folder on disk.
		"models":          "no model.safetensors",
		"":                "not a name in an FS",
		"/models/tiny":    "not a name in an FS",
		"../tiny":         "not a name in an FS",
		"s3://models":     "not a name in an FS",
	} {
		_, err := loader.Open(t.Context(), name, o)
		wantError(t, err, want)
		if !errors.Is(err, loader.ErrNotFound) {
			t.Errorf("%q: %v is not ErrNotFound", name, err)
		}
	}
	if _, err := open(t, "models/tiny", o).Files().Open("../tiny/config.json"); !errors.Is(err, fs.ErrInvalid) {
		t.Errorf("a small file outside the folder gives %v", err)
	}
}

// A wrappedFS alters the files, but not the folders, of another FS.
type wrappedFS struct {
	fs.FS
	wrap func(fs.File) fs.File
}

func (w wrappedFS) Open(name string) (fs.File, error) {
	f, err := w.FS.Open(name)
	if _, isFolder := f.(fs.ReadDirFile); err != nil || isFolder {
		return f, err
	}
	return w.wrap(f), nil
}

func TestFilesThatCannotBeReadAtAnOffsetAreRefused(t *testing.T) {
	sequential := func(f fs.File) fs.File { return struct{ fs.File }{f} }
	for dir, names := range map[string][2]string{
		"testdata/single": {".", "model.safetensors"},
		"testdata":        {"version1.pack", "version1.pack"},
	} {
		_, err := loader.Open(t.Context(), names[0], loader.Options{FS: wrappedFS{inMemory(t, dir, ""), sequential}})
		wantError(t, err, names[1]+": the FS opens it", "not an io.ReaderAt")
	}
}

// A remoteFile refuses a range that passes its end, and gives half of any other while it is cut.
type remoteFile struct {
	fs.File
	cut     *atomic.Bool
	cutWith error
	open    *atomic.Int64
}

func (f remoteFile) ReadAt(p []byte, at int64) (int, error) {
	n, err := f.File.(io.ReaderAt).ReadAt(p, at)
	switch {
	case err != nil:
		return 0, errors.New("range not satisfiable")
	case f.cut.Load():
		return n / 2, f.cutWith
	}
	return n, nil
}

func (f remoteFile) Close() error {
	f.open.Add(-1)
	return nil
}

func TestAReadThatIsCutShortFailsAndCanBeRepeated(t *testing.T) {
	want := contents(t, open(t, "testdata/sharded", loader.Options{}))
	causes := map[error]string{nil: "a read ended", io.EOF: "a read ended", io.ErrClosedPipe: "pipe"}
	for cutWith, words := range causes {
		var cut atomic.Bool
		var opened atomic.Int64
		remote := func(f fs.File) fs.File {
			opened.Add(1)
			return remoteFile{f, &cut, cutWith, &opened}
		}
		c := open(t, ".", loader.Options{FS: wrappedFS{inMemory(t, "testdata/sharded", ""), remote}})
		cut.Store(true)
		_, err := readTensor(t, c, "embed")
		wantError(t, err, `"embed"`, "-of-00003.safetensors", words)
		_, err = fs.ReadFile(c.Files(), "chat_template.jinja")
		wantError(t, err, "chat_template.jinja", words)
		_, err = c.Hash(t.Context())
		wantError(t, err, words)

		cut.Store(false)
		if !reflect.DeepEqual(contents(t, c), want) {
			t.Error("the checkpoint differs after a failed read")
		}
		check(t, c.Close())
		if _, err := readTensor(t, c, "embed"); !errors.Is(err, fs.ErrClosed) || opened.Load() != 0 {
			t.Errorf("after Close a read gives %v, and %d files are open", err, opened.Load())
		}
	}
}

func TestAChangeInAnFSIsNoticed(t *testing.T) {
	for what, change := range map[string]func(*fstest.MapFile){
		"touched": func(f *fstest.MapFile) { f.ModTime = f.ModTime.Add(1) },
		"longer":  func(f *fstest.MapFile) { f.Data = append(f.Data, 0) },
		"shorter": func(f *fstest.MapFile) { f.Data = f.Data[:8] },
	} {
		files := inMemory(t, "testdata/single", "")
		c := open(t, ".", loader.Options{FS: files})
		change(files["model.safetensors"])
		_, errRead := readTensor(t, c, "embed")
		_, errHash := c.Hash(t.Context())
		for _, err := range []error{errRead, errHash, c.Unchanged(t.Context())} {
			if !errors.Is(err, loader.ErrChanged) {
				t.Errorf("weights that are %s give %v", what, err)
			}
		}
	}
	// A small file is known by its bytes, whatever its size and time.
	files := inMemory(t, "testdata/single", "")
	c := open(t, ".", loader.Options{FS: files})
	files["config.json"].Data[0] = ' '
	_, errRead := fs.ReadFile(c.Files(), "config.json")
	if err := c.Unchanged(t.Context()); !errors.Is(err, loader.ErrChanged) || !errors.Is(errRead, loader.ErrChanged) {
		t.Errorf("an edited config gives %v and %v", err, errRead)
	}
}

func TestTheHashOfAFileInAnFSIsNotCached(t *testing.T) {
	cache := t.TempDir()
	t.Setenv(filehash.CacheVariable, cache)
	dir, _ := gaussian(t, 1100, 512)
	files := inMemory(t, dir, "")
	before := hash(t, ".", loader.Options{FS: files})
	weights := files["model.safetensors"].Data
	weights[len(weights)-1] ^= 1
	if hash(t, ".", loader.Options{FS: files}) == before {
		t.Error("other bytes under the same name, size and time have the same hash")
	}
	if entries, err := os.ReadDir(cache); err != nil || len(entries) > 0 {
		t.Errorf("the cache holds %v (error %v)", entries, err)
	}
}

func TestPackFromAnFS(t *testing.T) {
	dir := folder(t, "single", nil)
	c := open(t, ".", loader.Options{FS: os.DirFS(dir)})
	for _, own := range []string{"model.safetensors", "config.json"} {
		wantError(t, loader.Pack(t.Context(), c, nil, filepath.Join(dir, own), nil), "part of the model")
	}
	c = open(t, ".", loader.Options{FS: inMemory(t, dir, "")})
	path := filepath.Join(dir, "model.pack")
	check(t, loader.Pack(t.Context(), c, nil, path, nil))
	got, want := contents(t, open(t, path, loader.Options{})), contents(t, c)
	if !reflect.DeepEqual(got, want) {
		t.Error("the pack differs from its source")
	}
}

func TestReader(t *testing.T) {
	dir, want := gaussian(t, 2100, 513) // It takes three windows.
	for _, name := range []string{dir, packed(t, dir)} {
		c := open(t, name, loader.Options{})
		if got, err := readTensor(t, c, "w"); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: the tensor differs (error %v)", name, err)
		}
		r, err := c.Reader(t.Context(), "w")
		check(t, err)
		for _, span := range [][2]int{{len(want) - 1, 1}, {1<<20 - 3, 7}, {1, len(want) - 1}, {0, 0}} {
			got := make([]byte, span[1])
			if _, err := r.ReadAt(got, int64(span[0])); err != nil || !bytes.Equal(got, want[span[0]:][:span[1]]) {
				t.Errorf("%s: the range %v differs (error %v)", name, span, err)
			}
		}
		if n, err := r.ReadAt(make([]byte, 9), int64(len(want)-4)); n != 4 || !errors.Is(err, io.EOF) {
			t.Errorf("%s: a read past the end gives %d bytes and %v", name, n, err)
		}
		_, err = c.Reader(t.Context(), "absent")
		wantError(t, err, `has no tensor "absent"`)
	}
}
