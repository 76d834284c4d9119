package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/prefetch"
)

// A watched model keeps its latest statistics.
type watched struct {
	*sluice.Model
	stats atomic.Pointer[sluice.Stats]
}

func watch(t *testing.T, name string, o sluice.Options) *watched {
	w := new(watched)
	w.stats.Store(new(sluice.Stats))
	o.Stats = func(s sluice.Stats) { w.stats.Store(&s) }
	w.Model = open(t, name, o)
	return w
}

// A caller runs a task on some prompts, and returns the outputs.
type caller func(context.Context, *sluice.Model, iter.Seq[[]int32]) ([]any, error)

func callerOf[R any](task sluice.TaskOf[R]) caller {
	return func(ctx context.Context, m *sluice.Model, prompts iter.Seq[[]int32]) (outputs []any, _ error) {
		all, err := gather(sluice.Stream(ctx, m, task, prompts, tokens))
		for _, r := range all {
			outputs = append(outputs, r.Output)
			err = errors.Join(err, r.Err)
		}
		return outputs, err
	}
}

// endless gives prompts that all differ, and counts them.
func endless(taken *atomic.Int64) iter.Seq[[]int32] {
	return func(yield func([]int32) bool) {
		for n := int32(0); yield([]int32{n % 500, n / 500 % 500, 7}); n++ {
			taken.Add(1)
		}
	}
}

func TestEightCallersGetTheBitsThatEachWouldAlone(t *testing.T) {
	callers := []caller{
		callerOf(sluice.Generation{MaxTokens: 8}),
		callerOf(sluice.Generation{MaxTokens: 8}), // the same prompts too
		callerOf(sluice.Generation{MaxTokens: 6, Temperature: 1, Seed: 1}),
		callerOf(sluice.Generation{MaxTokens: 4, Temperature: 1, TopK: 5, TopP: 0.9}),
		callerOf(sluice.Generation{MaxTokens: 12, Temperature: 1, Schema: []byte(review)}),
		callerOf(sluice.Scoring{}),
		callerOf(sluice.Classification{Labels: []string{"the water runs", "the water rises", "x"}}),
		callerOf(sluice.Generation{MaxTokens: 10, Stop: []string{"e"}}),
	}
	all := slices.DeleteFunc(randomPrompts(40, 523), func(ids []int32) bool { return len(ids) < 2 })
	promptsOf := func(i int) [][]int32 { return all[3*max(i, 1):][:10] }
	want := make([][]any, len(callers))
	passesAlone := int64(0)
	for i, call := range callers {
		m := watch(t, tiny, sluice.Options{MaxContext: 128})
		want[i] = must(call(t.Context(), m.Model, slices.Values(promptsOf(i))))
		passesAlone += m.stats.Load().Passes
	}

	for name, o := range map[string]sluice.Options{
		"resident": {MaxContext: 128}, "streamed": {MaxContext: 128, Policy: policy(prefetch.WithHostBudget(0))},
	} {
		for cancelled := range map[int]bool{-1: true, 4: true} {
			t.Run(fmt.Sprint(name, cancelled), func(t *testing.T) {
				m := watch(t, tiny, o)
				var started, running sync.WaitGroup
				started.Add(len(callers))
				stopped := make(chan struct{})
				for i, call := range callers {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					// Every call has joined before any has half of its prompts, and the rest follow the cancel.
					prompts := func(yield func([]int32) bool) {
						for n, ids := range promptsOf(i) {
							if n == 3 {
								started.Done()
								started.Wait()
							} else if n == 7 && i == cancelled {
								cancel()
							} else if n == 7 && cancelled >= 0 {
								<-stopped
							}
							if !yield(ids) {
								return
							}
						}
					}
					running.Go(func() {
						got, err := call(ctx, m.Model, prompts)
						if i == cancelled {
							close(stopped)
							if !errors.Is(err, context.Canceled) || len(got) > 7 ||
								len(got) > 0 && !reflect.DeepEqual(got, want[i][:len(got)]) {
								t.Errorf("the cancelled caller got %v, %v", got, err)
							}
						} else if err != nil || !reflect.DeepEqual(got, want[i]) {
							t.Errorf("caller %d got %v, %v\nand alone %v", i, got, err, want[i])
						}
					})
				}
				running.Wait()
				if s := m.stats.Load(); s.Calls != 0 || cancelled < 0 && (s.Rows != 80 || s.Passes >= passesAlone) {
					t.Errorf("the statistics are %+v, and alone the callers take %d passes", s, passesAlone)
				}
			})
		}
	}
}

func TestAStalledConsumerHoldsItsSourceAndNobodyElse(t *testing.T) {
	m := watch(t, tiny, sluice.Options{MaxContext: 64, Memory: 40 << 20, Threads: 2})
	g := sluice.Generation{MaxTokens: 1}
	var taken atomic.Int64
	for _, err := range sluice.Stream(t.Context(), m.Model, g, endless(&taken), tokens) {
		check(t, err)
		for before := int64(-1); before != taken.Load(); time.Sleep(200 * time.Millisecond) {
			before = taken.Load()
			if before > 5000 {
				t.Fatalf("%d prompts were taken while the first result was not", before)
			}
		}
		job := jobOf(t, randomPrompts(30, 523)[:8]...)
		if _, report := generate(t, m.Model, job, g); report.Rows != 8 {
			t.Errorf("a job beside it gave %+v", report)
		}
		got := must(callerOf(g)(t.Context(), m.Model, slices.Values(slices.Repeat([][]int32{{1, 2}}, 3000))))
		if len(got) != 3000 {
			t.Errorf("a stream beside it gave %d results", len(got))
		}
		break
	}
}

func TestJobsReuseALoadUntilItDoesNotSuit(t *testing.T) {
	var log bytes.Buffer
	m := watch(t, tiny, sluice.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	prompts := randomPrompts(30, 523)
	g := sluice.Generation{MaxTokens: 3}
	_, first := generate(t, m.Model, jobOf(t, prompts[:5]...), g)
	ctx, cancel := context.WithCancel(t.Context())
	stopped := jobOf(t, prompts[:8]...)
	stopped.Progress = func(sluice.Progress) { cancel() }
	_, _ = m.Run(ctx, stopped, g) // it may finish first
	_, again := generate(t, m.Model, jobOf(t, []int32{1, 2, 3}), sluice.Generation{MaxTokens: 1})
	if s := m.stats.Load(); s.Loads != 1 || first.WeightBytesRead == 0 || again.WeightBytesRead != 0 ||
		again.Passes != 1 ||
		again.ComputedTokens != 3 {
		t.Errorf("after %+v, the last job reports %+v", s, again)
	}
	// More rows want a wider wave, and top-p more room. Then both are there to stay.
	for i, task := range []sluice.Task{
		g,
		sluice.Generation{MaxTokens: 3, Temperature: 1, TopP: 0.5},
		sluice.Classification{Labels: []string{"a", "b"}},
	} {
		must(m.Run(t.Context(), jobOf(t, prompts...), task))
		if m.stats.Load().Loads != i+2 {
			t.Errorf("after %+v: %+v", task, m.stats.Load())
		}
	}
	must(m.Run(t.Context(), jobOf(t, prompts...), sluice.Generation{MaxTokens: 3, Temperature: 1, TopP: 0.5}))
	check(t, m.Close())
	if strings.Count(log.String(), `msg="model loaded"`) != 4 || !strings.Contains(log.String(), `msg="job finished"`) {
		t.Errorf("the log is\n%s", &log)
	}
}

func TestACallThatCannotJoinIsRefusedAndTheOthersGoOn(t *testing.T) {
	g := sluice.Generation{MaxTokens: 2}
	prompts := slices.Values(randomPrompts(20, 523))
	_, err := callerOf(g)(t.Context(), open(t, tiny, sluice.Options{Memory: 1}), prompts)
	m := open(t, tiny, sluice.Options{Memory: needed(t, err)})
	results := 0
	var taken atomic.Int64
	for r, err := range sluice.Stream(t.Context(), m, g, endless(&taken), tokens) {
		check(t, errors.Join(err, r.Err))
		results++
		if results == 1 {
			_, err = callerOf(sluice.Embedding{})(t.Context(), m, prompts)
			wantUsage(t, err, "too small", "other models and heads")
			_, err = m.Run(t.Context(), jobOf(t, "a"), g)
			wantUsage(t, err, "too small", "writer")
			results -= int(taken.Load()) // so that the rest are computed after the refusals
		} else if results == 0 {
			break
		}
	}
	must(callerOf(sluice.Embedding{})(t.Context(), m, prompts))
}

func TestAFailedLoadFailsItsCallsAndNotTheModel(t *testing.T) {
	dir := copyTiny(t, t.TempDir())
	m := open(t, dir, sluice.Options{Policy: policy(prefetch.WithHostBudget(0))})
	weights := filepath.Join(dir, "model.safetensors")
	call := callerOf(sluice.Generation{MaxTokens: 3})
	prompts := slices.Values(randomPrompts(3, 523))
	want := must(call(t.Context(), m, prompts))
	whole := must(os.ReadFile(weights))
	info := must(os.Stat(weights))
	check(t, os.Truncate(weights, 1000))
	if _, err := call(t.Context(), m, prompts); err == nil || !strings.Contains(err.Error(), "model.safetensors") {
		t.Errorf("with the weights cut short: %v", err)
	}
	check(t, errors.Join(os.WriteFile(weights, whole, 0o666), os.Chtimes(weights, info.ModTime(), info.ModTime())))
	if got, err := call(t.Context(), m, prompts); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("with them back: %v, %v", got, err)
	}
}

func TestCloseIsSafeAtAnyTime(t *testing.T) {
	g := sluice.Generation{MaxTokens: 200, Temperature: 1, IgnoreEOS: true}
	job := jobOf(t, slices.Repeat([][]int32{{1}}, 2000)...)
	for moment := range 12 {
		others := goleak.IgnoreCurrent()
		var m *sluice.Model
		o := sluice.Options{Policy: policy(prefetch.WithHostBudget(int64(moment%2) << 30))}
		if moment == 11 {
			o.Stats = func(sluice.Stats) { check(t, m.Close()) }
		}
		m = open(t, tiny, o)
		errs := make([]error, 3)
		var running sync.WaitGroup
		running.Go(func() { _, errs[0] = callerOf(g)(t.Context(), m, endless(new(atomic.Int64))) })
		running.Go(func() { _, errs[1] = m.Run(t.Context(), job, g) })
		running.Go(func() {
			for _, errs[2] = range sluice.Stream(t.Context(), m, sluice.Scoring{}, endless(new(atomic.Int64)), tokens) {
				if moment == 10 {
					check(t, m.Close())
				}
			}
		})
		if moment < 10 {
			time.Sleep(time.Duration(moment*moment) * time.Millisecond)
			check(t, m.Close())
		}
		running.Wait()
		errs = append(errs, m.Pack(t.Context(), filepath.Join(t.TempDir(), "pack"), sluice.PackOptions{}))
		for i, err := range errs {
			if !errors.Is(err, sluice.ErrClosed) {
				t.Errorf("at moment %d, call %d gave %v", moment, i, err)
			}
		}
		check(t, m.Close())
		goleak.VerifyNone(t, others)
	}
}

// A pack's small files are read from the file that Close closes.
func TestEveryCallOnAClosedPackSaysThatItIsClosed(t *testing.T) {
	m := open(t, packed(t, embedder(t, withTokenizer(t, "bert"))), sluice.Options{})
	check(t, m.Close())
	job := jobOf(t, "a")
	_, inStream := callerOf(sluice.Embedding{})(t.Context(), m, slices.Values([][]int32{{1}}))
	_, inJob := m.Run(t.Context(), job, sluice.Embedding{})
	_, inPlan := m.Plan(t.Context(), job, sluice.Embedding{})
	for i, err := range []error{inStream, inJob, inPlan} {
		if !errors.Is(err, sluice.ErrClosed) {
			t.Errorf("call %d gave %v", i, err)
		}
	}
}

func TestAJobWithAPlanHasTheModelToItself(t *testing.T) {
	m := watch(t, tiny, sluice.Options{MaxContext: 96})
	g := sluice.Generation{MaxTokens: 2}
	job := jobOf(t, randomPrompts(4, 523)...)
	job.Plan = must(m.Plan(t.Context(), job, g))
	for _, err := range sluice.Stream(t.Context(), m.Model, g, endless(new(atomic.Int64)), tokens) {
		check(t, err)
		_, err = m.Run(t.Context(), job, g)
		wantUsage(t, err, "a job with a stored plan runs alone")
		break
	}
	job.Progress = func(sluice.Progress) { // the job is still running at its last call
		_, err := callerOf(g)(t.Context(), m.Model, slices.Values([][]int32{{1}}))
		wantUsage(t, err, "a job with a stored plan runs alone")
	}
	must(m.Run(t.Context(), job, g))
	if m.stats.Load().Loads != 2 {
		t.Errorf("the job's plan was replaced: %+v", m.stats.Load())
	}
}
