package sluice

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/prefetch"
	"github.com/sluice/sluice/stages"
)

// Progress is how far a job has come.
type Progress struct {
	Rows, Total int64 // done, by earlier runs too, and in the whole job
	RowErrors   int64
	// FirstRowError is the cause for the first row that failed. It has no text from a cell.
	FirstRowError string
	// Tokens counts this run's prompts and outputs, those of rows still in flight included.
	Tokens  int64
	Elapsed time.Duration
	// Left is an estimate from the tokens done, and 0 until there are some.
	Left time.Duration
}

const progressInterval = 200 * time.Millisecond

// A tally counts the rows that reach the sink.
type tally struct {
	rows, failed, prompt, output atomic.Int64
}

func (t *tally) add(r *stages.Row) {
	t.rows.Add(1)
	if r.Err == nil {
		t.prompt.Add(int64(len(r.Prompt)))
		t.output.Add(int64(len(r.Output)))
	} else {
		t.failed.Add(1)
	}
}

// progress goes by tokens, because rows that share their passes finish together.
func (t *tally) progress(rows prefetch.Rows, tokens int64, elapsed time.Duration) Progress {
	p := Progress{Rows: t.rows.Load(), Total: rows.Count, RowErrors: t.failed.Load(), Tokens: tokens, Elapsed: elapsed}
	// Until rows have shown otherwise, an output is expected to be as long as it may be.
	output := (float64(t.output.Load()) + rows.Output) / float64(p.Rows-p.RowErrors+1)
	expected := float64(t.prompt.Load()+t.output.Load()) + float64(p.Total-p.Rows)*(rows.Prompt+output)
	if tokens > 0 && p.Rows < p.Total {
		p.Left = time.Duration(float64(elapsed) * max(0, expected/float64(tokens)-1))
	}
	return p
}

// every calls f at intervals, and once more when the returned function is called.
func every(interval time.Duration, f func()) (stop func()) {
	ticker, stopped := time.NewTicker(interval), make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-ticker.C:
				f()
			case <-stopped:
				return
			}
		}
	})
	return func() {
		ticker.Stop()
		close(stopped)
		running.Wait()
		f()
	}
}
