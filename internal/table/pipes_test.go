package table

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"
)

func TestStandardInput(t *testing.T) {
	const want = `Text / "a"`
	dir := t.TempDir()
	stored, err := os.ReadFile(writeParquet(t, dir, "a.parquet", struct{ Text string }{"a"}))
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"a.csv":     "Text\na\n",
		"a.jsonl":   "\uFEFF\n {\"Text\":\"a\"}\n",
		"a.parquet": string(stored),
	} {
		for suffix, pack := range packers {
			spools := t.TempDir()
			packed := pack(content)
			r := mustOpen(t, Options{Stdin: strings.NewReader(packed), SpoolDir: spools}, "-", "-")
			clone := r.Clone()
			named := mustOpen(t, Options{SpoolDir: spools}, write(t, dir, name+suffix, packed))
			for _, r := range []*Reader{clone, r, named} {
				rows, err := drain(t, r)
				if got := show(r.Schema(), rows); got != want || err != nil {
					t.Errorf("%s%s: got %s, %v", name, suffix, got, err)
				}
				if err := clone.Close(); err != nil {
					t.Fatal(err)
				}
			}
			got, err1 := r.Digest(t.Context())
			same, err2 := named.Digest(t.Context())
			other, err3 := mustOpen(t, Options{Stdin: strings.NewReader("Text\nb\n")}, "-").Digest(t.Context())
			if err := errors.Join(err1, err2, err3); got != same || got == other || err != nil {
				t.Errorf(
					"%s%s: digests %s, of the same bytes %s, of others %s: %v",
					name,
					suffix,
					got,
					same,
					other,
					err,
				)
			}
			if err := errors.Join(r.Close(), named.Close()); err != nil {
				t.Fatal(err)
			}
			if left, err := os.ReadDir(spools); len(left) > 0 || err != nil {
				t.Errorf("left behind: %v, %v", left, err)
			}
		}
	}
}

func TestStandardInputPlaces(t *testing.T) {
	rows, err := drain(t, mustOpen(t, Options{Stdin: strings.NewReader("{a},b\n1\n"), Format: "csv"}, "-"))
	wantError(t, errors.Join(err, firstError(rows)), "standard input line 2: the row has 1")
	_, err = Open(t.Context(), []string{"-"}, Options{Stdin: strings.NewReader("[\n{\"text\": 1}\n")})
	wantError(t, err, "standard input: line 3: the file ends before its JSON array does")
}

func TestOpenReturnsWhenCancelled(t *testing.T) {
	silent, w := io.Pipe()
	defer func() { _ = w.Close() }()
	// 64 GiB of rows.
	huge := write(t, t.TempDir(), "a.csv.zst", strings.Repeat(packers[".zst"](strings.Repeat("a,b\n", 4<<20)), 4096))
	for _, input := range []string{"-", huge} {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, err := Open(ctx, []string{input}, Options{Stdin: silent})
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: got %v", input, err)
		}
	}
}
