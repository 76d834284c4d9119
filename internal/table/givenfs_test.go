package table

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/sluice/sluice/internal/filehash"
)

// inMemory copies the files below a folder.
func inMemory(t *testing.T, dir string) fstest.MapFS {
	t.Helper()
	files := fstest.MapFS{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = &fstest.MapFile{}
			files[name].Data, err = os.ReadFile(filepath.Join(dir, name))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// zipped gives the same files in an FS that cannot read them at an offset.
func zipped(t *testing.T, files fs.FS) fs.FS {
	t.Helper()
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	if err := errors.Join(w.AddFS(files), w.Close()); err != nil {
		t.Fatal(err)
	}
	r, err := zip.NewReader(bytes.NewReader(archive.Bytes()), int64(archive.Len()))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// describe gives all that a job can learn about an input.
func describe(t *testing.T, o Options, inputs ...string) string {
	t.Helper()
	r := mustOpen(t, o, inputs...)
	rows, readErr := drain(t, r)
	hash, hashErr := r.Hash(t.Context())
	digest, digestErr := r.Digest(t.Context())
	groups, groupsErr := r.GroupsDigest(t.Context())
	if err := errors.Join(readErr, hashErr, digestErr, groupsErr); err != nil || len(rows) == 0 {
		t.Fatalf("%s has %d rows: %v", inputs, len(rows), err)
	}
	return fmt.Sprintln(hash, digest, groups, r.Skipped(), rows[len(rows)-1].Place(), show(r.Schema(), rows))
}

func TestAnFSReadsAsTheDiskDoes(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(filepath.Join(dir, "split"), os.DirFS("testdata/partitioned")); err != nil {
		t.Fatal(err)
	}
	parquet, err := os.ReadFile("testdata/pyarrow.parquet")
	if err != nil {
		t.Fatal(err)
	}
	inputs := [][]string{
		{"split/pyarrow"}, {"split/polars/"}, {"./split/duckdb-csv"}, {"split/duckdb-json"}, {"split/pyarrow/lang=*/*"},
		{"csv/rows.csv", "csv", "*/rows.csv"},
	}
	write(t, dir, "csv/README.md", "This is skipped.")
	for format, content := range map[string]string{
		"parquet": string(parquet),
		"csv":     "id,text\n" + strings.Repeat("1,"+strings.Repeat("long ", 200)+"\n", 300),
		"jsonl":   `{"text": "a"}` + "\nbroken\n",
		"json":    `[{"text": "a"}, {"text": "b"}]`,
	} {
		var gzipped bytes.Buffer
		w := gzip.NewWriter(&gzipped)
		if _, err := w.Write([]byte(content)); errors.Join(err, w.Close()) != nil {
			t.Fatal(err)
		}
		name := format + "/rows." + format
		write(t, dir, name, content)
		write(t, dir, name+".gz", gzipped.String())
		write(t, dir, name+".zst", string(zstd.EncodeTo(nil, []byte(content))))
		inputs = append(inputs, []string{name}, []string{format}, []string{format + "/*.gz"})
	}
	memory := inMemory(t, dir)
	systems := map[string]fs.FS{"MapFS": memory, "DirFS": os.DirFS(dir), "zip": zipped(t, memory)}
	empty := t.TempDir()
	for _, input := range inputs {
		t.Chdir(dir)
		want := describe(t, Options{}, input...)
		t.Chdir(empty)
		for name, fsys := range systems {
			if got := describe(t, Options{FS: fsys}, input...); got != want {
				t.Errorf("%s in %s:\ngot  %.300s\nwant %.300s", input, name, got, want)
			}
		}
	}
}

func textFile(content string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(content)} }

func TestLinksInAnFS(t *testing.T) {
	link := func(target string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
	}
	files := fstest.MapFS{
		"data/a.csv":    textFile("text\na\n"),
		"data/b.csv":    link("a.csv"),
		"data/loop":     link(".."),
		"data/more":     link("../more"),
		"more/c.csv":    textFile("text\nc\n"),
		"neighbour.csv": textFile("text\nn\n"),
	}
	check := func(fsys fs.FS) {
		t.Helper()
		if got := describe(t, Options{FS: fsys}, "data"); !strings.HasSuffix(got, `text / "a" / "c"`+"\n") {
			t.Errorf("%T: %s", fsys, got)
		}
	}
	check(files)
	dir := t.TempDir()
	if err := errors.Join(os.CopyFS(dir, files), os.Symlink(dir, filepath.Join(dir, "data/absolute"))); err != nil {
		t.Skip("this system has no links:", err)
	}
	check(os.DirFS(dir))
}

func TestRefusalsInAnFS(t *testing.T) {
	files := fstest.MapFS{
		"a.csv":                   textFile("text\na\n"),
		"unnamed":                 textFile("text\na\n"),
		"delta/_delta_log/0.json": textFile("{}"),
		"delta/x=1/a.parquet":     textFile("PAR1"),
	}
	for input, message := range map[string]string{
		"/a.csv":               "not a name in the FS",
		"../a.csv":             "not a name in the FS",
		"":                     "not a name in the FS",
		"s3://me:secret@b/key": "the input s3://... is a URL: name a file",
		"testdata/hive":        "input testdata/hive: file does not exist",
		"*.jsonl":              "found no",
		"unnamed":              "unknown input format",
		"delta/x=1":            `scan_delta("delta")`,
	} {
		for _, fsys := range []fs.FS{files, zipped(t, files)} {
			_, err := Open(t.Context(), []string{input}, Options{FS: fsys})
			wantError(t, err, message)
		}
	}
}

func TestAChangeInAnFSFailsTheReader(t *testing.T) {
	old := "text\n" + strings.Repeat("old\n", 50_000)
	for name, change := range map[string]func(*fstest.MapFile){
		"longer":  func(f *fstest.MapFile) { f.Data = append(f.Data, "new\n"...) },
		"shorter": func(f *fstest.MapFile) { f.Data = f.Data[:len(f.Data)/2] },
		"newer":   func(f *fstest.MapFile) { f.ModTime = time.Unix(1, 0) },
	} {
		files := fstest.MapFS{"a.csv": textFile(old)}
		r := mustOpen(t, Options{FS: files}, "a.csv")
		_, err := r.Read()
		change(files["a.csv"])
		for err == nil {
			_, err = r.Read()
		}
		_, hashErr := r.Hash(t.Context())
		if !errors.Is(err, filehash.ErrChanged) || !errors.Is(hashErr, filehash.ErrChanged) {
			t.Errorf("%s: Read gives %v, and Hash %v", name, err, hashErr)
		}
	}
}

func TestAnFSHashIsNeverCached(t *testing.T) {
	cache := t.TempDir()
	t.Setenv(filehash.CacheVariable, cache)
	hash := func(cell string) string {
		dir := t.TempDir()
		write(t, dir, "a.csv", "text\n"+strings.Repeat(cell, 300<<10))
		sum := describe(t, Options{FS: inMemory(t, dir)}, "a.csv")
		describe(t, Options{FS: os.DirFS(dir)}, "a.csv")
		return strings.Fields(sum)[0]
	}
	if hash("a") == hash("b") {
		t.Error("two files with one name, size and time have one hash")
	}
	if entries, err := os.ReadDir(cache); err != nil || len(entries) > 0 {
		t.Errorf("the cache has %v (%v)", entries, err)
	}
}

// A cutFS is like a store whose connections end before a certain byte.
type cutFS struct {
	fs.FS
	limit int64
	err   error
}

type cutFile struct {
	fs.File
	cutFS
}

func (c cutFS) Open(name string) (fs.File, error) {
	f, err := c.FS.Open(name)
	return cutFile{f, c}, err
}

func (c cutFile) ReadAt(p []byte, at int64) (int, error) {
	n, err := io.NewSectionReader(c.File.(io.ReaderAt), 0, c.limit).ReadAt(p, at)
	if err != nil {
		err = c.err
	}
	return n, err
}

func TestAFailedReadIsNotTheEndOfTheRows(t *testing.T) {
	files := fstest.MapFS{"a.csv": textFile("text\n" + strings.Repeat("row\n", 100))}
	for cause, message := range map[error]string{
		io.EOF:              "a.csv: a read ended at byte 105 of 405",
		io.ErrUnexpectedEOF: "a.csv: a read ended at byte 105 of 405",
		fs.ErrPermission:    "a.csv: permission denied",
	} {
		_, err := Open(t.Context(), []string{"a.csv"}, Options{FS: cutFS{files, 105, cause}})
		wantError(t, err, message)
	}
}

func TestOnlyLocalFilesHavePaths(t *testing.T) {
	dir := t.TempDir()
	path := write(t, dir, "data/a.csv", "text\na\n")
	inputs := []string{"data"}
	t.Chdir(dir)
	memory := Options{FS: inMemory(t, dir)}
	if got := mustOpen(t, memory, inputs...).Paths(); got != nil {
		t.Errorf("files in memory have the paths %q", got)
	}
	for _, name := range []string{"data/a.csv", "data/new.csv"} {
		if WouldRead(t.Context(), inputs, memory, name) != "" {
			t.Errorf("the local file %s is taken for one in memory", name)
		}
	}

	t.Chdir(t.TempDir())
	local := Options{FS: os.DirFS(dir)}
	if got := mustOpen(t, local, inputs...).Paths(); !slices.Equal(got, []string{path}) {
		t.Errorf("got the paths %q, want %s", got, path)
	}
	for target, want := range map[string]string{
		path:                               "data",
		filepath.Join(dir, "data/new.csv"): "data",
		filepath.Join(dir, "new.csv"):      "",
		"data/a.csv":                       "",
	} {
		if got := WouldRead(t.Context(), inputs, local, target); got != want {
			t.Errorf("%s would be read by %q, want %q", target, got, want)
		}
	}
}
