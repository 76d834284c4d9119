package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// zstdRows is JSON Lines in one zstd frame (RFC 8878) with a window of 2^log bytes, which
// the rows fill. It is made by hand because an encoder would take seconds over it.
func zstdRows(log byte) (frame string, rows int64) {
	const raw, repeated, padding = 0, 1, 60_000
	data := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, (log - 10) << 3}
	block := func(kind, size int, content string) {
		header := size<<3 | kind<<1
		data = append(data, byte(header), byte(header>>8), byte(header>>16))
		data = append(data, content...)
	}
	for ; rows*padding < 1<<log; rows++ {
		row := fmt.Sprintf("\n{\"text\":\"row %d\"}", rows)
		block(raw, len(row), row)
		block(repeated, padding, " ")
	}
	return string(append(data, 1, 0, 0)), rows // The last block is empty.
}

func TestZstdWindowsStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("this fills windows of 128 MiB")
	}
	skipUnderRace(t)
	for _, c := range []struct {
		name, flags string
		log         byte
		files       int64
	}{
		{"as with --long=27", "-o out.parquet", 27, 1},
		{"read twice at once for a folder of parts", "-o out/ --commit-every 10ms", 24, 2},
		{"left before its end", "-o out.jsonl --limit 1110", 26, 1},
		{"many usual windows", "-o out.jsonl", 23, 4},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newShell(t)
			frame, rows := zstdRows(c.log)
			s.check(os.Mkdir(filepath.Join(s.dir, "in"), 0o777))
			for i := range c.files {
				s.write(fmt.Sprintf("in/%d.jsonl.zst", i), frame)
			}
			job := "tokenize -m $tiny -i in --column text --raw --report report.json " + c.flags + " --memory "

			_, refusal := s.run(2, job+"40MiB")
			advice := regexp.MustCompile(`pass --memory (\d+)MiB`).FindStringSubmatch(refusal)
			// A refusal that came after the survey would not have this part.
			if advice == nil || !strings.Contains(refusal, "input not yet read") {
				t.Fatalf("the refusal is %s", refusal)
			}
			budget, err := strconv.ParseInt(advice[1], 10, 64)
			s.check(err)

			s.run(0, job+advice[1]+"MiB")
			report := s.report()
			t.Logf("the peak is %d MiB, of %d", report.PeakRSSBytes>>20, budget)
			rows *= c.files
			if strings.Contains(c.flags, "--limit") {
				rows = 1110
			}
			if report.Rows != rows || report.PeakRSSBytes <= 1<<c.log || report.PeakRSSBytes > budget<<20 {
				t.Errorf("got %d rows of %d, with a peak of %d bytes", report.Rows, rows, report.PeakRSSBytes)
			}
		})
	}
}
