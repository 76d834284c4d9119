package prefetch

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/pipeline"
)

const (
	// rowReaders is how many rows of the embedding table are read at once. Each is a
	// small direct read, so it is latency that has to be hidden.
	rowReaders = 8
	// remoteRowBytes is the size of each reader's buffers for a store, which needs more in flight than a disk.
	remoteRowBytes = 256 << 10
	// minCopyBytes is the least that is worth a goroutine to copy.
	minCopyBytes = 256 << 10
	// maxCopiers is about where the memory's bandwidth is used up.
	maxCopiers = 16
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
	whole    bool // The table was preloaded, so keptRows has every row at its own place.

	batch    int             // A reader takes this many rows at once.
	buffers  []byte          // Each row of each reader has an equal part.
	reads    []loader.Read   // So it has here.
	requests chan rowRequest // It leads to the stage "embeddings".

	// These describe the wave that is being gathered.
	firstUse map[int32]int // It has the first place in the wave of each token that is read.
	wanted   []wantedRow
	pending  atomic.Int64  // It counts the requests not yet served, and one more while they are being made.
	served   chan struct{} // It gets a token when pending falls to 0.
	copying  sync.WaitGroup
}

type tiedRows struct {
	first, end int
	data       []byte
}

type rowRequest struct {
	dst   []byte
	table int
	rows  []wantedRow
}

// A wantedRow is a row of a table, and the place in the wave that it is read for.
type wantedRow struct{ row, at int }

// rowBatch is how many rows a reader takes at once. In a store, those that lie near each other share a request.
func rowBatch(lane *execute.Lane) int {
	if !lane.Checkpoint().IsRemote() {
		return 1
	}
	return max(4, remoteRowBytes/lane.RowBuffer())
}

// rowBufferBytes is the memory of all the readers of rows.
func rowBufferBytes(lane *execute.Lane) int { return rowReaders * rowBatch(lane) * lane.RowBuffer() }

func rowBytes(table loader.Tensor) int { return int(table.Bytes) / table.Shape[0] }

// tableRowBytes is the memory of a kept row, with its entry in a map.
func tableRowBytes(table loader.Tensor) int64 { return int64(rowBytes(table)) + 48 }

func newEmbeddings(s *Store, buffers, kept []byte) *embeddings {
	table := s.plan.pass.Table()
	batch := rowBatch(s.plan.pass.Lane)
	e := &embeddings{
		store:    s,
		tables:   s.plan.pass.Tables(),
		table:    table,
		rowBytes: rowBytes(table),
		keptRows: kept[:0],
		keptAt:   map[int32]int32{},
		batch:    batch,
		buffers:  buffers,
		reads:    make([]loader.Read, rowReaders*batch),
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

// addStage adds the stage "embeddings", which reads the rows that are not in memory.
func (e *embeddings) addStage(p *pipeline.Pipeline) {
	addReaders(p, "embeddings", rowReaders, e.requests, e.serve)
}

func (e *embeddings) serve(ctx context.Context, worker int, r rowRequest) error {
	if err := e.readRows(ctx, worker, r); err != nil {
		return &execute.IOError{Cause: fmt.Errorf("the embedding of token %d: %w", r.rows[0].row, err)}
	}
	e.finishRequest()
	return nil
}

func (e *embeddings) readRows(ctx context.Context, worker int, r rowRequest) error {
	checkpoint, counter := e.store.checkpoint, &e.store.transfers.reads
	size, room := rowBytes(e.tables[r.table]), len(e.buffers)/len(e.reads)
	reads, buffers := e.reads[worker*e.batch:][:len(r.rows)], e.buffers[worker*e.batch*room:]
	stored := 0
	for i, wanted := range r.rows {
		extent := checkpoint.Extent(e.tables[r.table], int64(wanted.row)*int64(size), int64(size))
		reads[i] = loader.Read{Extent: extent, Buffer: buffers[i*room:][:room]}
		stored += extent.Stored
	}
	defer counter.end(stored, counter.begin())
	if err := checkpoint.ReadAll(ctx, reads); err != nil {
		return err
	}
	for i, read := range reads {
		data := read.Buffer[read.Extent.Staging():]
		if read.Extent.Packed {
			if err := checkpoint.Unpack(read.Extent, read.Buffer[:read.Extent.Stored], data); err != nil {
				return err
			}
		}
		copy(r.dst[r.rows[i].at*size:][:size], data[read.Extent.Lead:])
	}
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
	if e.whole && uint(id) < uint(e.rows()) {
		return e.row(e.keptRows, id)
	}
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
	e.requestMissing(ctx, table, tokens, dst)
	if table == 0 {
		e.shareOutCopies(tokens, dst)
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

// shareOutCopies copies the rows that are in memory. The device is idle meanwhile, and a
// GPU's wave is too much for one core.
func (e *embeddings) shareOutCopies(tokens []int32, dst []byte) {
	copiers := max(1, min(e.store.plan.threads, maxCopiers, len(tokens)*e.rowBytes/minCopyBytes))
	share := (len(tokens) + copiers - 1) / copiers
	for first := share; first < len(tokens); first += share {
		some, to := tokens[first:min(first+share, len(tokens))], dst[first*e.rowBytes:]
		e.copying.Go(func() { e.copyRows(some, to) })
	}
	e.copyRows(tokens[:share], dst)
	e.copying.Wait()
}

// copyRows leaves the places of the rows that are not in memory as they are.
func (e *embeddings) copyRows(tokens []int32, dst []byte) {
	for i, token := range tokens {
		copy(e.row(dst, i), e.inMemory(token))
	}
}

// requestMissing asks the readers for each row that is not in memory.
func (e *embeddings) requestMissing(ctx context.Context, table int, tokens []int32, dst []byte) {
	e.wanted = e.wanted[:0]
	for i, token := range tokens {
		if table == 0 && e.inMemory(token) != nil {
			continue
		}
		if _, repeated := e.firstUse[token]; !repeated {
			e.firstUse[token] = i
			e.wanted = append(e.wanted, wantedRow{row: int(token), at: i})
		}
	}
	slices.SortFunc(e.wanted, func(a, b wantedRow) int { return a.row - b.row })
	for rows := range slices.Chunk(e.wanted, e.batch) {
		e.request(ctx, rowRequest{dst: dst, table: table, rows: rows})
	}
}
