package prefetch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/pipeline"
)

const (
	// rowReaders is how many rows of the embedding table are read at once. Each is a
	// small direct read, so it is latency that has to be hidden.
	rowReaders = 8
	// minCopyBytes is the least that is worth waking a reader to copy.
	minCopyBytes = 256 << 10
	// tableReadBytes is the size of each read of a table that is preloaded.
	tableReadBytes = 1 << 20
)

// embeddings supplies rows of a lane's tables. Only the first table, the vocabulary, has rows in
// memory. Another may be larger than the rest of the model, and its rows are read for each wave.
type embeddings struct {
	store    *Store
	tables   []loader.Tensor
	table    loader.Tensor // It is the first of tables.
	rowBytes int
	tied     []tiedRows // These are the pinned slices of a tied head, in order.
	// Rows are kept in the order in which they are first read, which favours the common ones.
	keptRows []byte
	keptAt   map[int32]int32

	buffers  []byte          // Each reader has an equal part.
	requests chan rowRequest // It leads to the stage "embeddings".

	// These describe the wave that is being gathered.
	firstUse map[int32]int // It has the first place in the wave of each token that is read.
	pending  atomic.Int64  // It counts the requests not yet served, and one more while they are being made.
	served   chan struct{} // It gets a token when pending falls to 0.
}

type tiedRows struct {
	first, end int
	data       []byte
}

type rowRequest struct {
	dst   []byte
	table int
	row   int
	kept  []int32 // If set, these rows of a table that is whole in memory are wanted instead.
}

func rowBytes(table loader.Tensor) int { return int(table.Bytes) / table.Shape[0] }

// tableRowBytes is the memory of a kept row, with its entry in a map.
func tableRowBytes(table loader.Tensor) int64 { return int64(rowBytes(table)) + 48 }

func newEmbeddings(s *Store, buffers, kept []byte) *embeddings {
	table := s.plan.pass.Table()
	e := &embeddings{
		store:    s,
		tables:   s.plan.pass.Tables(),
		table:    table,
		rowBytes: rowBytes(table),
		keptRows: kept[:0],
		keptAt:   map[int32]int32{},
		buffers:  buffers,
		requests: make(chan rowRequest, 4*rowReaders),
		firstUse: map[int32]int{},
		served:   make(chan struct{}, 1),
	}
	for i, u := range s.units {
		buffer, pinned := s.pinned(i)
		for _, p := range u.Parts {
			if pinned && !s.plan.discrete() && p.Tensor == table.Name {
				data := buffer.Host()[p.Start(true):]
				e.tied = append(e.tied, tiedRows{first: p.Row, end: p.Row + p.Rows, data: data})
			}
		}
	}
	return e
}

func (e *embeddings) rows() int { return e.table.Shape[0] }

// row is the ith of some consecutive rows.
func (e *embeddings) row(rows []byte, i int) []byte { return rows[i*e.rowBytes:][:e.rowBytes] }

// preload reads the whole table in a few large reads.
func (e *embeddings) preload(ctx context.Context) (err error) {
	checkpoint, counter := e.store.checkpoint, &e.store.transfers.preloads
	var buffer []byte
	defer func() { err = errors.Join(err, machine.Free(buffer)) }()
	for at := int64(0); at < e.table.Bytes; at += tableReadBytes {
		length := min(tableReadBytes, e.table.Bytes-at)
		extent := checkpoint.Extent(e.table, at, length)
		extent.Once = true
		buffer, err = ensureSize(buffer, extent.Size+extent.Staging())
		if err != nil {
			return err
		}
		start := counter.begin()
		data, err := checkpoint.Fetch(ctx, extent, buffer)
		counter.end(extent.Stored, start)
		if err != nil {
			return &execute.IOError{Cause: fmt.Errorf("the embeddings: %w", err)}
		}
		e.keptRows = append(e.keptRows, data[:length]...)
	}
	for row := range int32(e.rows()) {
		e.keptAt[row] = row
	}
	return nil
}

// ensureSize replaces a buffer from [machine.Alloc] if it is too small.
func ensureSize(buffer []byte, size int) ([]byte, error) {
	if len(buffer) >= size {
		return buffer, nil
	}
	if err := machine.Free(buffer); err != nil {
		return nil, err
	}
	return machine.Alloc(size)
}

// addStage adds the stage "embeddings", which reads the rows that are not in memory.
func (e *embeddings) addStage(p *pipeline.Pipeline) {
	addReaders(p, "embeddings", rowReaders, e.requests, e.serve)
}

func (e *embeddings) serve(ctx context.Context, worker int, r rowRequest) error {
	for i, token := range r.kept {
		copy(e.row(r.dst, i), e.inMemory(token))
	}
	if r.kept == nil {
		size := len(e.buffers) / rowReaders
		if err := e.readRow(ctx, r, e.buffers[worker*size:][:size]); err != nil {
			return err
		}
	}
	e.finishRequest()
	return nil
}

func (e *embeddings) readRow(ctx context.Context, r rowRequest, buffer []byte) error {
	checkpoint, counter := e.store.checkpoint, &e.store.transfers.reads
	size := int64(len(r.dst))
	extent := checkpoint.Extent(e.tables[r.table], int64(r.row)*size, size)
	defer counter.end(extent.Stored, counter.begin())
	data, err := checkpoint.Fetch(ctx, extent, buffer)
	if err != nil {
		return &execute.IOError{Cause: fmt.Errorf("the embedding of token %d: %w", r.row, err)}
	}
	copy(r.dst, data)
	return nil
}

func (e *embeddings) request(ctx context.Context, r rowRequest) {
	e.pending.Add(1)
	select {
	case e.requests <- r:
	case <-ctx.Done(): // The wait for the requests reports it.
	}
}

func (e *embeddings) finishRequest() {
	if e.pending.Add(-1) == 0 {
		e.served <- struct{}{}
	}
}

// inMemory returns a token's row if a tied head or the plan keeps it, and otherwise nil.
func (e *embeddings) inMemory(token int32) []byte {
	id := int(token)
	at, _ := slices.BinarySearchFunc(e.tied, id, func(t tiedRows, id int) int { return t.end - 1 - id })
	if at < len(e.tied) && e.tied[at].first <= id {
		return e.row(e.tied[at].data, id-e.tied[at].first)
	}
	if at, kept := e.keptAt[token]; kept {
		return e.row(e.keptRows, int(at))
	}
	return nil
}

// gather copies a table's row for each token to dst. One that is not in memory is read
// once. A failed read fails the stage, which cancels ctx. One call may run at a time.
func (e *embeddings) gather(ctx context.Context, table int, tokens []int32, dst []byte) error {
	clear(e.firstUse)
	e.pending.Store(1)
	size := rowBytes(e.tables[table])
	if table == 0 && len(e.keptAt) == e.rows() && len(dst) >= rowReaders*minCopyBytes {
		// The device is idle meanwhile, and a GPU's wave is too much for one core.
		share := len(tokens)/rowReaders + 1
		for at := 0; at < len(tokens); at += share {
			e.request(ctx, rowRequest{dst: dst[at*e.rowBytes:], kept: tokens[at:min(at+share, len(tokens))]})
		}
	} else {
		e.copyOrRequest(ctx, table, tokens, dst)
	}
	e.finishRequest()
	if err := await(ctx, e.served); err != nil || len(e.firstUse) == 0 {
		return err
	}
	for i, token := range tokens {
		first, read := e.firstUse[token]
		if read && first != i {
			copy(dst[i*size:][:size], dst[first*size:])
		} else if read && table == 0 && len(e.keptAt) < e.store.plan.TableRows {
			next := int32(len(e.keptAt))
			e.keptAt[token] = next
			e.keptRows = append(e.keptRows, e.row(dst, i)...)
		}
	}
	return nil
}

func (e *embeddings) copyOrRequest(ctx context.Context, table int, tokens []int32, dst []byte) {
	size := rowBytes(e.tables[table])
	for i, token := range tokens {
		if row := e.inMemory(token); table == 0 && row != nil {
			copy(e.row(dst, i), row)
		} else if _, repeated := e.firstUse[token]; !repeated {
			e.firstUse[token] = i
			e.request(ctx, rowRequest{dst: dst[i*size:][:size], table: table, row: int(token)})
		}
	}
}
