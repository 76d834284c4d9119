package stages

import (
	"cmp"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/grammar"
	"github.com/sluice/sluice/internal/schedule"
	"github.com/sluice/sluice/pipeline"
)

// Before it starts a wave that is not full, an idle engine waits this many
// milliseconds for one more row, and for them all. A busy one never waits: the
// rows have had a whole pass in which to arrive.
const patience, allPatience = 5, 250

// maxGuided is the most rows that follow a grammar at once. Each holds a state, so
// that its mask lasts until its next draw.
const maxGuided = min(grammar.MaxHeld, device.MaxMasks)

// A group is the rows in flight that must have one result. The first is
// computed, and the others copy it.
type group struct {
	rows    []*Row
	key     groupKey
	counted int // its tokens that the progress includes
}

type groupKey struct {
	client *Client
	hash   uint64
}

// A batcher is the schedule stage.
type batcher struct {
	engine    *Engine
	scheduler *schedule.Scheduler[*group]
	byPrompt  map[groupKey]*group // of tasks for which equal prompts give equal results
	guided    int                 // groups in the scheduler
	stage     *pipeline.Stage

	execute.Waves
}

func newBatcher(p *pipeline.Pipeline, e *Engine) *batcher {
	shape := e.Plan.Shape
	limits := schedule.Limits{Tokens: shape.Tokens, Sequences: shape.Sequences, Chunk: shape.Chunk, Pages: e.Plan.Pages, Share: e.Share}
	if limits.Whole, limits.First = e.Plan.Pass().Whole(); limits.Whole {
		limits.Share = false
	}
	return &batcher{
		engine: e, scheduler: schedule.New[*group](limits), byPrompt: map[groupKey]*group{},
		Waves: execute.NewWaves(p),
	}
}

func (b *batcher) run(s *pipeline.Stage) (err error) {
	for b.stage = s; err == nil; {
		if b.engine.Queue.left.Swap(false) {
			b.scheduler.Drop(b.abandoned)
		}
		switch b.admit(); {
		case !b.scheduler.Idle():
			err = b.pass()
		case b.engine.draining.Load():
			b.Pending.Close()
			return nil
		default:
			err = s.Idle(func() error { return await(s.Context(), b.engine.Queue.wake) })
		}
	}
	return err
}

// abandoned forgets a group if its client has left.
func (b *batcher) abandoned(g *group) bool {
	gone := g.key.client.gone.Load()
	if gone {
		b.forget(g)
	}
	return gone
}

func (b *batcher) forget(g *group) {
	if b.byPrompt[g.key] == g {
		delete(b.byPrompt, g.key)
	}
	if isGuided(g.key.client.task) {
		b.guided--
	}
}

// admit takes the rows that might get into the next wave.
func (b *batcher) admit() {
	rested := b.scheduler.Idle()
	accept := func(t Task) bool { return b.guided < maxGuided || !isGuided(t) }
	for waited, total := 0, 0; !b.engine.draining.Load() && b.scheduler.Hungry(); {
		switch r, more := b.engine.Queue.take(accept); {
		case r != nil:
			waited = 0
			b.add(r)
		case !more || !rested || b.scheduler.Idle() || b.guided == maxGuided || waited == patience || total == allPatience:
			return
		default:
			waited, total = waited+1, total+1
			_ = b.stage.Idle(func() error {
				time.Sleep(time.Millisecond)
				return nil
			})
		}
	}
}

func (b *batcher) add(r *Row) {
	if r.Parts != nil {
		for _, part := range r.Parts {
			b.add(part)
		}
		return
	}
	g, task := &group{rows: []*Row{r}, key: groupKey{client: r.client}}, r.client.task
	q := &sequence{Value: g, Second: r.second}
	if r.Err == nil {
		if err := task.begin(r, q); err != nil {
			r.fail(err)
		}
	}
	if r.Err != nil {
		b.send(r)
		return
	}
	if b.engine.Share && task.repeatable() {
		g.key.hash = xxh3.Hash(device.Bytes(r.Prompt))
		if twin := b.byPrompt[g.key]; twin == nil {
			b.byPrompt[g.key] = g
		} else if first := twin.rows[0]; slices.Equal(first.Prompt, r.Prompt) && first.second == r.second && first.Raw == r.Raw {
			twin.rows = append(twin.rows, r)
			return
		}
	}
	if isGuided(task) {
		b.guided++
	}
	b.scheduler.Add(q)
}

// pass has one wave executed, and gives each row its choices.
func (b *batcher) pass() error {
	wave, drawing := b.scheduler.Next()
	counts := &b.engine.Counts
	counts.Shared.Store(b.scheduler.Shared)
	counts.Preemptions.Store(b.scheduler.Preempted)
	if err := b.Pending.Send(b.stage, wave); err != nil {
		return err
	}
	chosen, ok, err := b.Done.Recv(b.stage)
	if !ok {
		return err // choices is never closed, so this is a cancel
	}
	for i, q := range drawing {
		g, position := q.Value, wave.Samples[i].Position
		client := g.key.client
		if reached := max(position, wave.Samples[i].Others.Count); reached >= g.counted { // unless it is drawn again after a preemption
			client.Tokens.Add(int64(reached + 1 - g.counted))
			g.counted = reached + 1
		}
		if client.task.take(g.rows[0], q, outcome{chosen.Choices[i], position, chosen.Values(i)}) {
			b.scheduler.Finish(q)
			b.finish(g)
		}
	}
	return nil
}

// send hands back a row that has ended or, if that is a part, the row that it completes.
func (b *batcher) send(r *Row) {
	if whole := r.whole; whole != nil {
		if whole.Err, whole.unfinished = cmp.Or(whole.Err, r.Err), whole.unfinished-1; whole.unfinished > 0 {
			return
		}
		r = whole
	}
	r.client.give(r)
}

func (b *batcher) finish(g *group) {
	b.forget(g)
	first := g.rows[0]
	for _, r := range g.rows[1:] {
		r.Output, r.Logprobs, r.Stopped, r.spelled, r.Logprob = first.Output, first.Logprobs, first.Stopped, first.spelled, first.Logprob
		if r.Values = slices.Clone(first.Values); first.Err != nil {
			r.fail(first.cause)
		}
		b.engine.Counts.Duplicates.Add(1)
		r.client.Tokens.Add(int64(len(r.Prompt) + len(r.Output)))
	}
	for _, r := range g.rows {
		b.send(r)
	}
}
