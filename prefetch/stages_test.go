package prefetch

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device/sim"
	"github.com/sluice/sluice/pipeline"
)

const mixtral = "../testdata/families/mixtral"

// generate runs the pipeline to continue one token greedily, with a pass for each new token.
func (r *rig) generate(ctx context.Context, weights execute.Weights, passes int) (got []execute.Choice, err error) {
	waves := execute.NewWaves(r.pipeline)
	execute.Run(r.pipeline, r.runner, weights, waves)
	r.pipeline.Go("schedule", func(s *pipeline.Stage) error {
		token := int32(7)
		for position := range passes {
			wave := &execute.Wave{
				Tokens:  []int32{token},
				Spans:   []execute.Span{{Count: 1, Position: position, Length: position + 1, Pages: []int32{0}}},
				Samples: []execute.Sample{{}},
			}
			if err := waves.Pending.Send(s, wave); err != nil {
				return err
			}
			outcome, _, err := waves.Done.Recv(s)
			if err != nil {
				return err
			}
			got = append(got, outcome.Choices[0])
			token = outcome.Choices[0].Token
		}
		waves.Pending.Close()
		return nil
	})
	err = r.pipeline.Run(ctx)
	return got, err
}

// residentChoices is what three passes give with every weight in memory.
func residentChoices(t *testing.T, path string) []execute.Choice {
	r := rigFor(t, must(Choose(demandsFor(t, path))))
	return must(r.generate(t.Context(), r.feed(), 3))
}

// own adds a stage that gives f each ticket, with a way to pass tickets on.
func (r *rig) own(in tickets, f func(t Ticket, emit func(Ticket) error) error) tickets {
	return pipeline.Source(r.pipeline, "own", 0, func(s *pipeline.Stage, emit func(Ticket) error) error {
		for {
			ticket, ok, err := in.Recv(s)
			if !ok {
				return err
			}
			if err := f(ticket, emit); err != nil {
				return err
			}
		}
	})
}

func TestStartReadsNoUnitAndTheFirstPassWaitsForThePreloadStage(t *testing.T) {
	p := must(Choose(demandsFor(t, folderOf("gqa"))))
	synctest.Test(t, func(t *testing.T) {
		var r *rig
		r = newRig(t, processor, p, func() {
			time.Sleep(time.Hour) // This is no time at all in the bubble.
			if read := r.Transfers()[Preload].Bytes; read == 0 || r.isPreloaded() || r.runner.Counts().Passes > 0 {
				t.Errorf("loaded was called out of turn, with %d bytes read", read)
			}
		})
		if read := r.Transfers()[Preload].Bytes; read > 0 {
			t.Errorf("Start read %d bytes", read)
		}
		must(r.generate(t.Context(), r.feed(), 2))
		preload := r.stats("preload")
		passes := r.stats("execute")
		counts := r.Counts()
		if preload.Items != int64(len(p.Units)) || preload.Busy != time.Hour || !r.isPreloaded() {
			t.Errorf("for %d units: %+v", len(p.Units), preload)
		}
		if passes.Busy > 0 || passes.Starved != time.Hour || counts.Stalls > 0 || counts.Stalled > 0 {
			t.Errorf("the wait was counted as %+v and %+v", passes, counts)
		}
	})
}

func TestARunWithoutWavesEndsCleanly(t *testing.T) {
	_, streamed := partlyPinned(t, folderOf("gqa"))
	spilling := demandsFor(t, folderOf("gqa"))
	spilling.ScratchDir = t.TempDir()
	spilling.Budget = must(spilling.Minimum())
	for _, p := range []*Plan{streamed, must(Choose(spilling)), must(Choose(demandsFor(t, mixtral)))} {
		r := rigFor(t, p)
		if _, err := r.generate(t.Context(), r.feed(), 0); err != nil || !r.isPreloaded() {
			t.Errorf("%s mode: %v, preloaded %v", p.Mode, err, r.isPreloaded())
		}
	}
}

func TestACancelStopsPreloading(t *testing.T) {
	r := rigFor(t, must(Choose(demandsFor(t, mixtral))))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := r.generate(ctx, r.feed(), 1); !errors.Is(err, context.Canceled) || r.isPreloaded() {
		t.Errorf("got %v, preloaded %v", err, r.isPreloaded())
	}
}

func TestTheExpertsStageReadsEachMiss(t *testing.T) {
	r := rigFor(t, must(Choose(demandsFor(t, mixtral, WithHostBudget(0)))))
	got := must(r.generate(t.Context(), r.feed(), 3))
	stage := r.stats("experts")
	bank := r.Bank().Stats()
	if !slices.Equal(got, residentChoices(t, mixtral)) || bank.Misses == 0 || stage.Items != bank.Misses {
		t.Errorf("%v from %+v and %+v", got, stage, bank)
	}
}

func TestReadersAreBusyWhileAnyOfThemIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pipeline.New()
		requests := make(chan time.Duration)
		addReaders(p, "read", 3, requests, func(_ context.Context, _ int, length time.Duration) error {
			time.Sleep(length)
			return nil
		})
		go func() {
			requests <- 2 * time.Second
			requests <- 3 * time.Second
			time.Sleep(10 * time.Second)
			close(requests)
		}()
		check(t, p.Run(t.Context()))
		if s := p.Stats()[0]; s.Items != 2 || s.Busy != 3*time.Second || s.Starved != 7*time.Second {
			t.Errorf("%+v", s)
		}
	})
}

func TestAFailedReadOfAnExpertFailsTheRun(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(mixtral)))
	demands := demandsFor(t, dir)
	demands.Policy = must(NewPolicy(WithBankBudget(int64(3 * demands.Lane.Experts()[0].Size))))
	r := newRig(t, processor, must(Choose(demands)), func() {
		if err := os.Truncate(filepath.Join(dir, "model.safetensors"), 8192); err != nil {
			t.Error(err)
		}
	})
	_, err := r.generate(t.Context(), r.feed(), 3)
	wantError(t, err, "experts.2.w1.weight")
	wantError(t, err, "shrunk")
}

func TestAStageOfOnesOwnSeesEachUnitAndChangesNothing(t *testing.T) {
	tensors := tensorsOf(t, "gqa")
	want := residentChoices(t, folderOf("gqa"))
	for _, path := range []string{folderOf("gqa"), packOf(t, "gqa")} {
		p := withCached(partlyPinned(t, path, WithLookahead(3)))
		r := rigFor(t, p)
		look := func(in tickets, f func(Ticket, *execute.Unit)) tickets {
			return pipeline.Map(r.pipeline, "look", in, 2, 0, func(_ context.Context, ticket Ticket) (Ticket, error) {
				if ticket.Name() != p.Units[ticket.Unit()].Name || ticket.Err() != nil {
					t.Errorf("unit %d is %s: %v", ticket.Unit(), ticket.Name(), ticket.Err())
				}
				f(ticket, &p.Pass().Units[ticket.Unit()])
				return ticket, nil
			})
		}
		requests := look(r.request(), func(ticket Ticket, u *execute.Unit) {
			if ticket.Bytes() != nil {
				t.Errorf("%v has bytes before it is read", u)
			}
		})
		read := look(r.load(requests), func(ticket Ticket, u *execute.Unit) {
			stored := must(processor.AllocHost(u.Stored))
			err := readParts(t.Context(), r.checkpoint, u, stored.Host(), false)
			if err != nil || !bytes.Equal(ticket.Bytes(), stored.Host()) || stored.Free() != nil {
				t.Errorf("%v is not as it is stored: %v", u, err)
			}
		})
		unpacked := look(r.decompress(read), func(ticket Ticket, u *execute.Unit) {
			checkUnit(t, u, ticket.Bytes(), tensors)
		})
		got, err := r.generate(t.Context(), r.upload(unpacked), 3)
		if err != nil || !slices.Equal(got, want) || r.stats("look").Items < int64(3*len(r.streamed)) {
			t.Errorf("got %v, %v, want %v, after %+v", got, err, want, r.stats("look"))
		}
	}
}

func TestATicketCarriesItsReadsError(t *testing.T) {
	demands := demandsFor(t, damagedPack(t), WithHostBudget(0))
	r := rigFor(t, must(Choose(demands)))
	var seen error
	looked := r.own(r.decompress(r.load(r.request())), func(ticket Ticket, emit func(Ticket) error) error {
		if ticket.Err() != nil && ticket.Bytes() == nil && seen == nil {
			seen = ticket.Err()
		}
		return emit(ticket)
	})
	if _, err := r.generate(t.Context(), r.upload(looked), 1); seen == nil || !errors.Is(err, seen) {
		t.Errorf("the stage saw %v, and the run gave %v", seen, err)
	}
}

// misdeeds are the ways in which a stage can mistreat its third ticket.
func misdeeds() map[string]func(Ticket, func(Ticket) error) error {
	third := func(f func(Ticket, func(Ticket) error) error) func(Ticket, func(Ticket) error) error {
		return func(ticket Ticket, emit func(Ticket) error) error {
			if ticket.number == 2 {
				return f(ticket, emit)
			}
			return emit(ticket)
		}
	}
	release := func(ticket Ticket, _ func(Ticket) error) error {
		ticket.Release()
		return nil
	}
	var held Ticket
	return map[string]func(Ticket, func(Ticket) error) error{
		"drop one": third(release),
		"drop all": release,
		"repeat": third(func(ticket Ticket, emit func(Ticket) error) error {
			return errors.Join(emit(ticket), emit(ticket))
		}),
		"release and send": third(func(ticket Ticket, emit func(Ticket) error) error {
			ticket.Release()
			return emit(ticket)
		}),
		"swap": func(ticket Ticket, emit func(Ticket) error) error {
			switch ticket.number {
			case 2:
				held = ticket
				return nil
			case 3:
				return errors.Join(emit(ticket), emit(held))
			}
			return emit(ticket)
		},
	}
}

func TestAStageThatMistreatsTicketsFailsTheRun(t *testing.T) {
	path := packOf(t, "gqa")
	for _, lookahead := range []int{1, 4} {
		for _, discrete := range []bool{false, true} {
			demands := demandsFor(t, path, WithHostBudget(0), WithDeviceDepth(lookahead))
			d := processor
			if discrete {
				d = sim.New(t, sim.Config{})
				demands.Lane = must(execute.Compile(demands.Lane.Checkpoint(), d, execute.Options{Context: 128}))
			}
			demands.Budget = must(demands.Minimum())
			p := must(Choose(demands))
			for name, misdeed := range misdeeds() {
				if name == "swap" && lookahead == 1 {
					continue // The next ticket would need the slot that the stage holds.
				}
				for place := range 3 {
					r := newRig(t, d, p, nil)
					own := func(in tickets) tickets { return r.own(in, misdeed) }
					chain := r.request()
					for _, add := range slices.Insert([]func(tickets) tickets{r.load, r.decompress}, place, own) {
						chain = add(chain)
					}
					got, err := r.generate(t.Context(), r.upload(chain), 1)
					wantError(t, err, ticketRule)
					if len(got) > 0 {
						t.Errorf("%s after %d stages gave %v", name, place, got)
					}
				}
			}
		}
	}
}

// The pipeline drops the stage's ticket before it has the error.
func TestTheErrorOfAStageOfOnesOwnIsTheRuns(t *testing.T) {
	_, p := partlyPinned(t, folderOf("gqa"), WithLookahead(1))
	errOwn := errors.New("the checksum is wrong")
	for range 20 {
		r := rigFor(t, p)
		refuse := func(_ context.Context, ticket Ticket) (Ticket, error) { return ticket, errOwn }
		checked := pipeline.Map(r.pipeline, "check", r.load(r.request()), 2, 0, refuse)
		if _, err := r.generate(t.Context(), r.upload(r.decompress(checked)), 1); !errors.Is(err, errOwn) {
			t.Fatalf("got %v", err)
		}
	}
}

func TestAChainThatIsPutTogetherWronglyFailsTheRun(t *testing.T) {
	_, p := partlyPinned(t, folderOf("gqa"))
	for want, chain := range map[string]func(r *rig) execute.Feed{
		"lacks prefetch.Load before prefetch.Decompress": func(r *rig) execute.Feed {
			return r.upload(r.decompress(r.request()))
		},
		"lacks prefetch.Decompress before prefetch.Upload": func(r *rig) execute.Feed {
			return r.upload(r.load(r.request()))
		},
		"lacks prefetch.Request": func(r *rig) execute.Feed {
			return r.upload(r.decompress(r.load(pipeline.NewChan[Ticket](r.pipeline, 0))))
		},
		"prefetch.Request was called twice": func(r *rig) execute.Feed {
			Request(pipeline.New(), r.Store)
			return r.feed()
		},
		"another pipeline": func(r *rig) execute.Feed {
			return r.upload(r.decompress(r.load(Request(pipeline.New(), r.Store))))
		},
		"has not been through prefetch.Load": func(r *rig) execute.Feed {
			requests := r.request()
			r.load(pipeline.NewChan[Ticket](r.pipeline, 0))
			return r.upload(r.decompress(requests))
		},
		"not from this store's": func(r *rig) execute.Feed {
			forged := r.own(r.load(r.request()), func(ticket Ticket, emit func(Ticket) error) error {
				defer ticket.Release()
				return emit(Ticket{})
			})
			return r.upload(r.decompress(forged))
		},
		"not from one call of prefetch.Start": func(r *rig) execute.Feed {
			r.runner = rigFor(t, p).runner
			return r.feed()
		},
	} {
		r := rigFor(t, p)
		_, err := r.generate(t.Context(), chain(r), 1)
		wantError(t, err, want)
	}
}

// onlyUnits hides all of a feed's methods but those of [execute.Weights].
type onlyUnits struct{ execute.Weights }

func TestARunnerRefusesWeightsAndWavesThatDoNotSuitIt(t *testing.T) {
	spilling := demandsFor(t, folderOf("gqa"))
	spilling.ScratchDir = t.TempDir()
	spilling.Budget = must(spilling.Minimum())
	for want, demands := range map[string]Demands{"execute.Bank": demandsFor(t, mixtral), "execute.Spill": spilling} {
		_, err := rigFor(t, must(Choose(demands))).generate(t.Context(), onlyUnits{}, 1)
		wantError(t, err, "are not an "+want)
	}
	r := rigFor(t, must(Choose(demandsFor(t, folderOf("gqa")))))
	for want, wave := range map[string]*execute.Wave{
		"has room for":   {Tokens: make([]int32, r.plan.Shape.Tokens+1)},
		"the token 9999": {Tokens: []int32{9999}},
	} {
		_, err := r.runner.Run(wave, onlyUnits{})
		wantError(t, err, want)
	}
}
