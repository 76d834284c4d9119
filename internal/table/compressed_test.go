package table

import (
	"bytes"
	"compress/gzip"
	"testing"

	"github.com/klauspost/compress/zstd"
)

var packers = map[string]func(string) string{
	"": func(s string) string { return s },
	".gz": func(s string) string {
		var buf bytes.Buffer
		w := gzip.NewWriter(&buf)
		_, _ = w.Write([]byte(s)) // A write to memory cannot fail.
		_ = w.Close()
		return buf.String()
	},
	".zst": func(s string) string { return string(zstd.EncodeTo(nil, []byte(s))) },
}

func TestCompressedFileCutShort(t *testing.T) {
	dir := t.TempDir()
	for _, suffix := range []string{".gz", ".zst"} {
		first := packers[suffix]("id,text\n1,a\n")
		whole := first + packers[suffix]("2,b\n")
		if got := show(mustRead(t, nil, write(t, dir, "a.csv"+suffix, whole))); got != `id|text / "1" "a" / "2" "b"` {
			t.Errorf("%s: got %s", suffix, got)
		}
		for size := range len(whole) {
			if size == len(first) {
				continue // This is a whole file.
			}
			_, _, err := readAll(t, nil, write(t, dir, "a.csv"+suffix, whole[:size]))
			wantError(t, err, "a.csv"+suffix, "cut short")
			if t.Failed() {
				t.Fatalf("at %d of %d+%d bytes", size, len(first), len(whole)-len(first))
			}
		}
	}
}

func TestZstdWindow(t *testing.T) {
	// A frame's header, with the window's exponent, and one raw block (RFC 8878).
	frame := func(log byte) string {
		return "\x28\xb5\x2f\xfd\x00" + string([]byte{(log - 10) << 3}) + "\x21\x00\x00a\nb\n"
	}
	dir := t.TempDir()
	r := mustOpen(t, Options{}, write(t, dir, "a.csv.zst", frame(27)))
	if r.Total() != 1 || r.Footprint() < 1<<27 {
		t.Errorf("got %d rows and a footprint of %d", r.Total(), r.Footprint())
	}
	for content, message := range map[string]string{
		frame(28):             "limit of 128 MiB",
		frame(20) + frame(24): "limit of 8 MiB",
	} {
		_, _, err := readAll(t, nil, write(t, dir, "b.csv.zst", content))
		wantError(t, err, "b.csv.zst", message)
	}
}
