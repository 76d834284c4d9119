package journal

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// A memory is a file of at most a megabyte.
type memory struct{ data []byte }

var errFull = errors.New("full")

func (m *memory) ReadAt(p []byte, at int64) (int, error) {
	return bytes.NewReader(m.data).ReadAt(p, at)
}
func (m *memory) Sync() error  { return nil }
func (m *memory) Close() error { return nil }

func (m *memory) Truncate(size int64) error {
	if size > 1<<20 {
		return errFull
	}
	m.data = append(m.data, make([]byte, max(0, int(size)-len(m.data)))...)[:size]
	return nil
}

func (m *memory) WriteAt(p []byte, at int64) (int, error) {
	if err := m.Truncate(max(int64(len(m.data)), at+int64(len(p)))); err != nil {
		return 0, err
	}
	return copy(m.data[at:], p), nil
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, file *memory) *Journal {
	t.Helper()
	j, err := Open(t.Context(), file, new(memory))
	check(t, err)
	return j
}

// One row is larger than the buffers.
func dataOf(row int) []byte {
	if row == 77 {
		return bytes.Repeat([]byte("large"), bufferBytes)
	}
	return fmt.Appendf(nil, "%*s", row%5, "")
}

func write(t testing.TB, file *memory, job string, resume bool, rows ...int) *Journal {
	j := open(t, file)
	check(t, j.Begin([]byte(job), resume))
	for _, row := range rows {
		check(t, j.Add(int64(row), dataOf(row), row%3 == 0))
	}
	check(t, j.Sync())
	return j
}

// rowsOf lists the rows under n, and checks their data.
func rowsOf(t *testing.T, j *Journal, n int) (rows []int) {
	t.Helper()
	c := j.Cursor()
	for row := range n {
		found, failed, err := c.Has(int64(row))
		check(t, err)
		if !found {
			continue
		}
		if data, err := c.Read(int64(row)); err != nil || !bytes.Equal(data, dataOf(row)) || failed != (row%3 == 0) {
			t.Fatalf("row %d has %.20q, failed %v: %v", row, data, failed, err)
		}
		rows = append(rows, row)
	}
	return rows
}

func TestRowsAreFoundInAnyOrder(t *testing.T) {
	const n = 5 * batchEntries
	order, file := rand.New(rand.NewPCG(1, 2)).Perm(n)[100:], new(memory)
	write(t, file, "a", false, order[:2000]...)
	j := write(t, file, "b", true, order[2000:]...)
	slices.Sort(order)
	for _, j := range []*Journal{j, open(t, file)} {
		if job, finished := j.Job(); string(job) != "b" || finished || !slices.Equal(rowsOf(t, j, n), order) {
			t.Errorf("the job is %q, finished %v, and it has other rows", job, finished)
		}
	}
}

func TestDamageEndsTheJournal(t *testing.T) {
	whole := new(memory)
	write(t, whole, "job", false, 0, 1, 2, 3)
	before := 0
	for at := range whole.data {
		flipped := slices.Clone(whole.data)
		flipped[at] ^= 1
		cut := len(rowsOf(t, open(t, &memory{whole.data[:at]}), 9))
		if kept := len(rowsOf(t, open(t, &memory{flipped}), 9)); kept != cut || cut < before || cut == 4 {
			t.Fatalf("at byte %d, a cut keeps %d rows and a flipped bit %d", at, cut, kept)
		}
		file := &memory{flipped}
		write(t, file, "job", true, 8)
		if rows := rowsOf(t, open(t, file), 9); len(rows) != cut+1 {
			t.Fatalf("after damage at byte %d, the journal goes on to have %v", at, rows)
		}
		before = cut
	}
	if before != 3 {
		t.Errorf("the last byte cost all but %d rows", before)
	}
}

func TestAnotherJobsFramesDoNotPass(t *testing.T) {
	old, current := new(memory), new(memory)
	write(t, old, "old", false, 0, 1)
	write(t, current, "new", false, 0)
	copy(old.data, current.data)
	if rows := rowsOf(t, open(t, old), 9); len(rows) != 1 {
		t.Errorf("got rows %v", rows)
	}
}

// These bytes are the format's first version, which must always open.
const version1 = "SLUICE journal 1\n" +
	"\x02\x00\x00\x00J{}\x94xy\x03" +
	"\n\x00\x00\x00R\x02\x00\x00\x00\x00\x00\x00\x00  \xec\xa4\xc9K" +
	"\b\x00\x00\x00E\x00\x00\x00\x00\x00\x00\x00\x00\x1a_O$" +
	"\x00\x00\x00\x00F&T\x8c\x0f"

func TestVersions(t *testing.T) {
	file := new(memory)
	check(t, write(t, file, "{}", false, 2, 0).Finish(3))
	if string(file.data) != version1 {
		t.Errorf("the format has changed, so it needs a new version: %q", file.data)
	}
	j := open(t, &memory{[]byte(version1)})
	if job, finished := j.Job(); string(job) != "{}" || !finished || !slices.Equal(rowsOf(t, j, 9), []int{0, 2}) {
		t.Errorf("the job is %q, finished %v, and it has other rows", job, finished)
	}
	if _, err := Open(t.Context(), &memory{[]byte(strings.Replace(version1, "1", "2", 1))}, new(memory)); err == nil {
		t.Error("a later version was taken for an empty journal")
	}
}

// seal gives the frames in data their checksums, so that the fuzzer gets past them.
func seal(data []byte) {
	var sum uint32
	for len(data) >= headBytes {
		end := headBytes + int(le.Uint32(data))
		if end+sumBytes > len(data) {
			return
		}
		sum = crc32.Update(sum, castagnoli, data[:end])
		le.PutUint32(data[end:], sum)
		data = data[end+sumBytes:]
	}
}

func FuzzOpen(f *testing.F) {
	f.Add([]byte(version1[len(magic):]), true)
	f.Fuzz(func(t *testing.T, frames []byte, sealed bool) {
		file := &memory{append([]byte(magic), frames...)}
		if sealed {
			seal(file.data[len(magic):])
		}
		j, err := Open(t.Context(), file, new(memory))
		if err != nil || len(frames) > 1<<19 {
			return
		}
		check(t, errors.Join(j.Begin([]byte("job"), true), j.Add(5, []byte("five"), false), j.Sync()))
		c := open(t, file).Cursor()
		for row := range int64(9) {
			if data, err := c.Read(row); err != nil || row == 5 && string(data) != "five" {
				t.Errorf("row %d has %q: %v", row, data, err)
			}
		}
	})
}
