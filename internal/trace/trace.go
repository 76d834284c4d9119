// Package trace writes a job's timeline as a JSON array of Chrome trace events.
// Viewers take such an array without its closing bracket, and only whole events
// are written, so even a killed job leaves a file that opens.
//
// A Writer is safe for concurrent use. A failed write never stops the job: the
// rest of the trace is dropped, and Close returns the error.
package trace

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/sluice/sluice/pipeline"
)

// Footprint is the memory that a Writer holds, however long the job.
const Footprint = 64 << 10

// longestEvent is more than any event takes, a stage's name apart.
const longestEvent = 512

// header is how every trace starts, and so how an earlier one is recognised.
const header = `[{"ph":"M","pid":1,"name":"process_name","args":{"name":"sluice"}}`

// Tracks are threads to a viewer, which lists them by number.
const (
	passTrack       = 1
	firstStageTrack = 2
)

// A Writer streams events to a file.
type Writer struct {
	mu     sync.Mutex
	file   io.WriteCloser
	err    error
	buffer []byte
	origin time.Time
	stages map[int]*stage
	passed bool // The track of passes has been named.
}

// A stage has one span open, which is written when it ends.
type stage struct {
	state   string // It is empty before the stage starts and after it ends.
	since   time.Time
	counter []byte // This is the counter's quoted name, or nil if there is only one worker.
	busy    int
}

// Create starts a trace whose time counts from now. Call [Check] first.
func Create(path string) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return nil, unwritable(err)
	}
	return newWriter(file), nil
}

func newWriter(file io.WriteCloser) *Writer {
	w := &Writer{file: file, buffer: make([]byte, 0, Footprint), origin: time.Now(), stages: map[int]*stage{}}
	w.text(header)
	w.flush()
	return w
}

// Stage is the function to give to [pipeline.Pipeline.Watch].
func (w *Writer) Stage(a pipeline.Activity) {
	w.mu.Lock()
	defer w.mu.Unlock()
	track := firstStageTrack + a.Stage
	s := w.stages[a.Stage]
	if s == nil {
		s = &stage{}
		w.stages[a.Stage] = s
		w.name(track, a.Name)
		if a.Busy+a.Starved+a.Blocked > 1 {
			s.counter = quoted(a.Name + " workers")
		}
	}
	if state := stateOf(a); state != s.state {
		// A viewer would put a span of no length inside the next, on a row of its own.
		if s.state != "" && w.micros(a.Since) > w.micros(s.since) {
			w.span(track, s.state, s.since, a.Since)
			w.text("}")
		}
		s.state, s.since = state, a.Since
	}
	if s.counter != nil && a.Busy != s.busy {
		s.busy = a.Busy
		w.begin("C", track)
		w.text(`,"name":`)
		w.buffer = append(w.buffer, s.counter...)
		w.number(`,"ts":`, w.micros(a.Since))
		w.number(`,"args":{"busy":`, int64(a.Busy))
		w.text("}}")
	}
}

// stateOf sums up a stage's workers. Blocked comes before starved because
// more input would not help while a result cannot leave.
func stateOf(a pipeline.Activity) string {
	switch {
	case a.Busy > 0:
		return "busy"
	case a.Blocked > 0:
		return "blocked"
	case a.Starved > 0:
		return "starved"
	}
	return ""
}

// Pass records a pass that has just ended.
func (w *Writer) Pass(start time.Time, tokens, samples int) {
	end := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.passed {
		w.passed = true
		w.name(passTrack, "passes")
	}
	w.span(passTrack, "pass", start, end)
	w.number(`,"args":{"tokens":`, int64(tokens))
	w.number(`,"drawn":`, int64(samples))
	w.text("}}")
}

// Flush writes the events so far, so that a slow job's trace keeps up with it.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flush()
}

// Close ends the array, and returns the first error in writing it.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text("]\n")
	w.flush()
	if err := cmp.Or(w.err, w.file.Close()); err != nil {
		return fmt.Errorf("--trace is incomplete: %w", err)
	}
	return nil
}

func (w *Writer) flush() {
	if w.err == nil && len(w.buffer) > 0 {
		_, w.err = w.file.Write(w.buffer)
	}
	w.buffer = w.buffer[:0]
}

// Events are put together by hand because encoding/json would allocate for each.

// begin starts an event, and leaves its object open.
func (w *Writer) begin(phase string, track int) {
	if len(w.buffer) > Footprint-longestEvent {
		w.flush()
	}
	w.text(",\n{\"ph\":\"")
	w.text(phase)
	w.number(`","pid":1,"tid":`, int64(track))
}

func (w *Writer) name(track int, name string) {
	w.begin("M", track)
	w.buffer = fmt.Appendf(w.buffer, `,"name":"thread_name","args":{"name":%s}}`, quoted(name))
}

// span begins a complete event.
func (w *Writer) span(track int, name string, from, to time.Time) {
	w.begin("X", track)
	w.text(`,"name":"`)
	w.text(name)
	w.number(`","ts":`, w.micros(from))
	w.number(`,"dur":`, w.micros(to)-w.micros(from))
}

func (w *Writer) text(s string) { w.buffer = append(w.buffer, s...) }

func (w *Writer) number(key string, n int64) {
	w.buffer = strconv.AppendInt(append(w.buffer, key...), n, 10)
}

// micros is whole, so that each span ends exactly where the next starts, and
// never overlaps it by a rounding.
func (w *Writer) micros(t time.Time) int64 { return t.Sub(w.origin).Microseconds() }

func quoted(s string) []byte {
	text, _ := json.Marshal(s) // A string always marshals.
	return text
}
