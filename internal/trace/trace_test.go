package trace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/pipeline"
)

// A disk keeps what it is given, or fails with err.
type disk struct {
	text []byte
	err  error
}

func (d *disk) Write(p []byte) (int, error) {
	if d.err != nil {
		return 0, d.err
	}
	d.text = append(d.text, p...)
	return len(p), nil
}

func (d *disk) Close() error { return nil }

// timeline gives the spans, and the counters' final values at each moment, in seconds.
func timeline(t *testing.T, text []byte) map[string][]string {
	t.Helper()
	var events []struct {
		Ph, Name string
		Tid      int
		Ts, Dur  float64
		Args     map[string]any
	}
	if err := json.Unmarshal(text, &events); err != nil {
		t.Fatal(err)
	}
	names, tracks := map[int]string{}, map[string][]string{}
	for _, e := range events {
		switch {
		case e.Name == "thread_name":
			names[e.Tid] = fmt.Sprint(e.Args["name"])
		case e.Ph == "X":
			track := names[e.Tid]
			tracks[track] = append(tracks[track], fmt.Sprintf("%s %v-%v", e.Name, e.Ts/1e6, (e.Ts+e.Dur)/1e6))
		case e.Ph == "C":
			values, at := tracks[e.Name], fmt.Sprint(" at ", e.Ts/1e6)
			if last := len(values) - 1; last >= 0 && strings.HasSuffix(values[last], at) {
				values = values[:last]
			}
			tracks[e.Name] = append(values, fmt.Sprint(e.Args["busy"], at))
		}
	}
	return tracks
}

func TestTimelineOfAFailedRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d disk
		w := newWriter(&d)
		p := pipeline.New()
		broken := errors.New("broken")
		p.Watch(w.Stage)
		seconds := pipeline.Source(p, "source", 0, func(_ *pipeline.Stage, emit func(time.Duration) error) error {
			time.Sleep(time.Second)
			return errors.Join(emit(2), emit(4))
		})
		sleep := func(_ context.Context, n time.Duration) (time.Duration, error) {
			time.Sleep(n * time.Second)
			return n, nil
		}
		slept := pipeline.Map(p, `"map"`, seconds, 2, 0, sleep)
		pipeline.Sink(p, "sink", slept, func(context.Context, time.Duration) error {
			time.Sleep(5 * time.Second)
			return broken
		})
		if err := errors.Join(p.Run(t.Context()), w.Close()); !errors.Is(err, broken) {
			t.Fatal(err)
		}
		want := map[string][]string{
			"source":        {"busy 0-1"},
			`"map"`:         {"starved 0-1", "busy 1-5", "blocked 5-8"},
			`"map" workers`: {"0 at 0", "2 at 1", "1 at 3", "0 at 5", "0 at 8"},
			"sink":          {"starved 0-3", "busy 3-8"},
		}
		if got := timeline(t, d.text); !reflect.DeepEqual(got, want) {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	})
}

func TestEventsStreamWholeAndAllocateNothing(t *testing.T) {
	d := disk{text: make([]byte, 0, 4<<20)}
	w := newWriter(&d)
	a := pipeline.Activity{Name: "load", Busy: 2}
	allocations := testing.AllocsPerRun(1, func() {
		for range 3000 {
			a.Since = time.Now()
			w.Stage(a)
			w.Pass(a.Since, 100, 10)
			a.Busy, a.Starved = a.Starved, a.Busy
		}
	})
	if allocations > 0 || cap(w.buffer) != Footprint {
		t.Errorf("%v allocations, and a buffer of %d bytes", allocations, cap(w.buffer))
	}
	// This is what a kill would leave.
	if len(d.text) < 10*Footprint || !json.Valid(append(d.text, ']')) {
		t.Errorf("%d bytes were written, ending in %s", len(d.text), d.text[len(d.text)-50:])
	}
}

func TestCloseReportsAFailedWrite(t *testing.T) {
	full := errors.New("disk full")
	d := disk{err: full}
	w := newWriter(&d)
	d.err = nil
	w.Pass(time.Now(), 1, 1)
	if err := w.Close(); !errors.Is(err, full) || len(d.text) > 0 {
		t.Errorf("got %v, and %q after the gap", err, d.text)
	}
}

func TestCheck(t *testing.T) {
	t.Chdir(t.TempDir())
	files := map[string]string{"config.json": "{}", "earlier.json": header + "]", "blank.json": ""}
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	cases := map[string]string{
		"new.json": "", "earlier.json": "", "blank.json": "",
		"config.json": "is not a trace", "OUT.JSONL": "end it in .json",
		"absent/t.json": "cannot be written", ".": "cannot be written",
	}
	links := 0
	if os.Symlink("out.jsonl", "link.json") == nil {
		links, cases["link.json"] = 1, "is the output"
	}
	for path, want := range cases {
		if err := Check(path, "out.jsonl"); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
	if left, _ := filepath.Glob("*"); len(left) != len(files)+links {
		t.Errorf("the folder now holds %q", left)
	}
	for name, want := range files {
		if got, err := os.ReadFile(name); err != nil || string(got) != want {
			t.Errorf("%s now holds %q: %v", name, got, err)
		}
	}
}
