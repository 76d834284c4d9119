package table

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/table/core"
)

func hashOf(t *testing.T, r *Reader) string {
	t.Helper()
	sum, err := r.Hash(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return sum
}

func TestDigestsAreThoseOfTheFirstRelease(t *testing.T) {
	// These are from the footers of its outputs.
	for input, want := range map[string][2]string{
		"pyarrow.parquet": {"93d01a6e4f95503e2c378004f66180b1", "3f471676d17a1e5465c40a8bd76fd744"},
		"spark.parquet":   {"dd3f532f91728d9219d8a1b4b58cfe6b", "0153512f63acc092ab8091feb18b536780"},
		"parts":           {"871c4d841b37dccfaa0811ebab7bd721", "01504d24403d3125ee20b1a8d058221ef0"},
		"parts.jsonl":     {"86a680b1fe028cb28a0b92eaa458db8a", ""},
	} {
		for _, o := range []Options{
			{},
			{Want: wantText, Keep: wantText},
			{Want: wantText, Keep: wantText, Legacy: true},
		} {
			if whole, groups := digests(t, mustOpen(t, o, "testdata/"+input)); [2]string{whole, groups} != want {
				t.Errorf("%s with %+v has the digests %s and %s, want %s", input, o, whole, groups, want)
			}
		}
	}
}

func TestHashIsOfEveryByteInOrderWhateverTheSpan(t *testing.T) {
	t.Setenv("SLUICE_CACHE", os.DevNull)
	dir := t.TempDir()
	a := write(t, dir, "a.jsonl", `{"text": "a"}`)
	b := write(t, dir, "b.jsonl", `{"text": "b"}`)
	// Unfinished jobs store hashes, so this one must stay as it is.
	const want = "df47070a82dd328a8cb2fc0e6021d27a"
	for _, r := range []*Reader{
		mustOpen(t, Options{}, a, b),
		mustOpen(t, spanOf(1, 2), a, write(t, t.TempDir(), "copy.jsonl", `{"text": "b"}`)),
		mustOpen(t, Options{Stdin: strings.NewReader(`{"text": "a"}`)}, "-", b),
	} {
		if got := hashOf(t, r); got != want {
			t.Errorf("%q has the hash %s, want %s", r.Paths(), got, want)
		}
	}
	if hashOf(t, mustOpen(t, Options{}, b, a)) == want {
		t.Error("the order of the files is not seen")
	}
	partitioned := mustOpen(t, Options{}, a, b)
	partitioned.files[1].PartitionKey = "lang=en"
	if hashOf(t, partitioned) == want {
		t.Error("a partition's value is not seen")
	}

	path := grouped(t, 6, shortened(digestSample/3, 0))
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	changed := write(t, dir, "changed.parquet", strings.Replace(string(data), "row 4.", "Row 4.", 1))
	if hashOf(t, mustOpen(t, spanOf(0, 1), path)) == hashOf(t, mustOpen(t, spanOf(0, 1), changed)) {
		t.Error("a change outside the span is not seen")
	}
}

func TestAHashedFileMayBeTouchedOnlyInWaysThatKeepItsBytes(t *testing.T) {
	for text, want := range map[string]error{"text\nold\n": nil, "text\nnew\n": core.ErrChanged} {
		dir := t.TempDir()
		path := write(t, dir, "a.csv", "text\nold\n")
		info, err := os.Stat(path)
		if err != nil {
			t.Fatal(err)
		}
		r := mustOpen(t, Options{Want: wantText}, path)
		hashOf(t, r)
		// As rsync replaces a file.
		replacement := write(t, dir, "b.csv", text)
		if err := errors.Join(
			os.Chtimes(replacement, info.ModTime(), info.ModTime()),
			os.Rename(replacement, path),
		); err != nil {
			t.Fatal(err)
		}
		if _, err := drain(t, r); !errors.Is(err, want) {
			t.Errorf("replaced by %q: got %v, want %v", text, err, want)
		}
	}
}
