package prefetch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/loader"
)

// gatherers is how many rows of the embedding table are read at once. Each is a
// small direct read, so it is latency that has to be hidden.
const gatherers = 8

// shareBytes is the least that is worth waking a gatherer to copy.
const shareBytes = 256 << 10

// A gatherer fetches rows of the embedding table.
type gatherer struct {
	table    loader.Tensor
	rowBytes int
	pinned   []pinnedRows // slices of a tied head, by first row
	firstUse map[int32]int
	// Rows are kept in the order in which they are first read, which favours the common ones.
	keptRows []byte
	keptAt   map[int32]int32

	requests chan rowRequest
	pending  sync.WaitGroup
	ended    sync.WaitGroup
	errs     [gatherers]error
}

type pinnedRows struct {
	first, end int
	data       []byte
}

type rowRequest struct {
	ctx  context.Context
	row  int
	dst  []byte
	kept []int32 // if set, these rows of a table that is whole in memory are wanted instead
}

func rowBytes(table loader.Tensor) int { return int(table.Bytes) / table.Shape[0] }

// tableRowBytes is the memory of a kept row, with its entry in a map.
func tableRowBytes(table loader.Tensor) int64 { return int64(rowBytes(table)) + 48 }

func (s *Store) startGatherers(buffers, kept []byte) {
	s.table = s.plan.pass.Table()
	s.rowBytes, s.firstUse, s.keptRows, s.keptAt = rowBytes(s.table), map[int32]int{}, kept[:0], map[int32]int32{}
	for i, u := range s.units {
		for _, p := range u.Parts {
			if buffer, ok := s.Pinned(i); ok && !s.plan.discrete() && p.Tensor == s.table.Name {
				s.pinned = append(s.pinned, pinnedRows{p.Row, p.Row + p.Rows, buffer.Host()[p.Start(true):]})
			}
		}
	}
	s.requests = make(chan rowRequest, 4*gatherers)
	for id := range gatherers {
		buffer := buffers[id*len(buffers)/gatherers:][:len(buffers)/gatherers]
		s.ended.Go(func() {
			for r := range s.requests {
				for i, token := range r.kept {
					copy(r.dst[i*s.rowBytes:][:s.rowBytes], s.keptRows[int(s.keptAt[token])*s.rowBytes:])
				}
				if r.kept == nil && s.errs[id] == nil {
					s.errs[id] = s.readRow(r, buffer)
				}
				s.pending.Done()
			}
		})
	}
}

// preloadTable reads the whole table in a few large reads, if it is all to be kept.
// The planner asks for that only if the job has at least as many tokens as it has rows.
func (s *Store) preloadTable(ctx context.Context) (err error) {
	const readBytes = 1 << 20
	if s.plan.TableRows < s.table.Shape[0] {
		return nil
	}
	var buffer []byte
	defer func() { err = errors.Join(err, machine.Free(buffer)) }()
	for at := int64(0); at < s.table.Bytes; at += readBytes {
		length := min(readBytes, s.table.Bytes-at)
		e := s.from.Extent(s.table, at, length)
		if need := e.Size + e.Staging(); len(buffer) < need {
			err = machine.Free(buffer)
			if buffer = nil; err == nil {
				buffer, err = machine.Alloc(need)
			}
			if err != nil {
				return err
			}
		}
		start := s.preloads.begin()
		data, err := s.from.Fetch(ctx, e, buffer)
		if s.preloads.end(e.Stored, start); err != nil {
			return &execute.IOError{Cause: fmt.Errorf("the embeddings: %w", err)}
		}
		s.keptRows = append(s.keptRows, data[:length]...)
	}
	for row := range int32(s.table.Shape[0]) {
		s.keptAt[row] = row
	}
	return nil
}

func (s *Store) stopGatherers() {
	if s.requests != nil {
		close(s.requests)
		s.ended.Wait()
		s.requests = nil
	}
}

func (s *Store) readRow(r rowRequest, buffer []byte) error {
	e := s.from.Extent(s.table, int64(r.row)*int64(s.rowBytes), int64(s.rowBytes))
	defer s.reads.end(e.Stored, s.reads.begin())
	data, err := s.from.Fetch(r.ctx, e, buffer)
	if err != nil {
		return &execute.IOError{Cause: fmt.Errorf("the embedding of token %d: %w", r.row, err)}
	}
	copy(r.dst, data)
	return nil
}

// Gather copies the embedding of each token to dst, from memory if a tied head
// or the plan keeps it there, and otherwise from disk, once. One call may run at a time.
func (s *Store) Gather(ctx context.Context, tokens []int32, dst []byte) error {
	row := func(i int) []byte { return dst[i*s.rowBytes:][:s.rowBytes] }
	if len(s.keptAt) == s.table.Shape[0] && len(dst) >= gatherers*shareBytes {
		// The device is idle meanwhile, and a GPU's wave is too much for one core.
		for at, share := 0, len(tokens)/gatherers+1; at < len(tokens); at += share {
			s.pending.Add(1)
			s.requests <- rowRequest{dst: dst[at*s.rowBytes:], kept: tokens[at:min(at+share, len(tokens))]}
		}
		s.pending.Wait()
		return nil
	}
	clear(s.firstUse)
	clear(s.errs[:])
	for i, token := range tokens {
		id := int(token)
		at, _ := slices.BinarySearchFunc(s.pinned, id, func(p pinnedRows, id int) int { return p.end - 1 - id })
		if at < len(s.pinned) && s.pinned[at].first <= id {
			copy(row(i), s.pinned[at].data[(id-s.pinned[at].first)*s.rowBytes:])
		} else if at, kept := s.keptAt[token]; kept {
			copy(row(i), s.keptRows[int(at)*s.rowBytes:])
		} else if _, repeated := s.firstUse[token]; !repeated {
			s.firstUse[token] = i
			s.pending.Add(1)
			s.requests <- rowRequest{ctx: ctx, row: id, dst: row(i)}
		}
	}
	s.pending.Wait()
	for _, err := range s.errs {
		if err != nil {
			return err
		}
	}
	for i, token := range tokens {
		if first, ok := s.firstUse[token]; ok && first != i {
			copy(row(i), row(first))
		} else if ok && len(s.keptAt) < s.plan.TableRows {
			s.keptAt[token], s.keptRows = int32(len(s.keptAt)), append(s.keptRows, row(i)...)
		}
	}
	return nil
}
