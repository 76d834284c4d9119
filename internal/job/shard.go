package job

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"
)

// A Shard is one of Count runs of consecutive rows, whose lengths differ by one at
// most. Index counts from 0. The zero value is the whole job, and not a shard.
// As text, a shard is Index/Count.
type Shard struct{ Index, Count int }

func (s Shard) String() string { return fmt.Sprintf("%d/%d", s.Index, s.Count) }

// MarshalText gives no text for the zero value.
func (s Shard) MarshalText() ([]byte, error) {
	if s == (Shard{}) {
		return nil, nil
	}
	return []byte(s.String()), nil
}

// UnmarshalText reads what MarshalText gives.
func (s *Shard) UnmarshalText(text []byte) error {
	*s = (Shard{})
	if len(text) == 0 {
		return nil
	}
	index, count, _ := strings.Cut(string(text), "/")
	var err1, err2 error
	s.Index, err1 = strconv.Atoi(index)
	s.Count, err2 = strconv.Atoi(count)
	if err1 != nil || err2 != nil || !s.valid() {
		return notAShard(string(text))
	}
	return nil
}

func (s Shard) valid() bool { return 0 <= s.Index && s.Index < s.Count }

func notAShard(text string) error {
	return fmt.Errorf("%q is not a shard: write I/N with I from 0 to N-1, as the last of four is 3/4", text)
}

// of returns the shard's rows, from first up to end, in a job that has so many.
func (s Shard) of(rows int64) (first, end int64) {
	if s.Count == 0 {
		return 0, rows
	}
	start := func(index int) int64 {
		high, low := bits.Mul64(uint64(rows), uint64(index))
		row, _ := bits.Div64(high, low, uint64(s.Count))
		return int64(row)
	}
	return start(s.Index), start(s.Index + 1)
}

// rows is how many rows all the job's shards have, of an input with so many.
func (j *Job) rows(total int64) int64 {
	if j.Limit == 0 {
		return total
	}
	return min(j.Limit, total)
}

// span is the rows that the job checks and hashes. Those past the limit go with
// the last shard, so that the digests of all shards add up to the whole input's.
func (j *Job) span(total int64) (first, end int64) {
	first, end = j.Shard.of(j.rows(total))
	if j.Shard.Index+1 >= j.Shard.Count {
		end = total
	}
	return first, end
}
