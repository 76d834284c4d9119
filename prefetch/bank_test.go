package prefetch

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/loader"
)

// A banked lane has so many mixtures, each of so many experts. A read of one takes expertRead.
const (
	bankLayers, layerExperts = 8, 32
	expertRead               = time.Millisecond
)

// bankedRig starts a store whose bank has some slots, and whose disk keeps the time of a synctest bubble.
func bankedRig(t *testing.T, slots, scratch int) *rig {
	const layer = "mixture(x, 32, 16)"
	dir := shapedFolder(t)
	bytes := int64(compileShaped(t, open(t, dir), bankLayers, layer, 64).Experts()[0].Stored)
	slow := must(loader.Open(t.Context(), dir, loader.Options{ReadLimit: bytes * int64(time.Second/expertRead)}))
	t.Cleanup(func() { check(t, slow.Close()) })
	demands := Demands{Lane: compileShaped(t, slow, bankLayers, layer, 64), Budget: 256 * size.MiB}
	plan := must(Choose(demands))
	plan.Bank.Slots, plan.Bank.Scratch = slots, scratch
	plan.TableRows = 0
	plan.Shape.Tokens, plan.Shape.Sequences = minWave, 1
	plan.place(0, Pinned)
	r := rigFor(t, plan)
	r.streamed = nil // Only experts are asked for.
	return r
}

// A router returns the experts that it chooses in a layer of a pass, by their numbers in the layer.
type router func(pass, layer int) []int

func everyExpert(int, int) []int { return firstExperts(layerExperts) }

func firstExperts(count int) (experts []int) {
	for e := range count {
		experts = append(experts, e)
	}
	return experts
}

// A mixer stands in for the device, and sleeps for as long as that would compute.
type mixer struct {
	*rig
	choose            router
	attention, expert time.Duration
	afterLayer        func(pass, layer int)
}

func (m mixer) run(ctx context.Context, passes int) error {
	return m.drive(ctx, m.feed(), func(feed execute.Feed) error {
		for i := range passes * bankLayers {
			pass, layer := i/bankLayers, i%bankLayers
			time.Sleep(m.attention)
			if err := m.mix(feed, layer, m.choose(pass, layer)); err != nil {
				return err
			}
			if m.afterLayer != nil {
				m.afterLayer(pass, layer)
			}
		}
		return nil
	})
}

func (m mixer) mix(feed execute.Feed, layer int, experts []int) error {
	if len(experts) == 0 { // The last layer of a pass without samples has no tokens.
		return nil
	}
	for i := range experts {
		experts[i] += layer * layerExperts
	}
	feed.Route(experts)
	for _, expert := range experts {
		lease, err := feed.Expert()
		if err != nil {
			return err
		}
		time.Sleep(m.expert)
		m.bank.mu.Lock()
		slot := *lease.Done.(*bankSlot)
		m.bank.mu.Unlock()
		lease.Done.Complete(nil)
		if slot.expert != expert || !slot.ready {
			return fmt.Errorf("the slot for expert %d has expert %d, ready: %v", expert, slot.expert, slot.ready)
		}
	}
	return nil
}

func TestWideWavesTakeTheLongerOfTheirReadsAndTheirArithmetic(t *testing.T) {
	const passes, slots, scratch = 10, 80, 16
	for _, attention := range []time.Duration{5 * expertRead, 10 * expertRead} {
		for _, expert := range []time.Duration{expertRead / 8, expertRead / 2, expertRead} {
			synctest.Test(t, func(t *testing.T) {
				m := mixer{rig: bankedRig(t, slots, scratch), choose: everyExpert, attention: attention, expert: expert}
				var start, end time.Time
				var before, after int64
				m.afterLayer = func(pass, _ int) {
					end, after = time.Now(), m.Transfers()[DiskToHost].Bytes
					if pass == 0 {
						start, before = end, after
					}
				}
				check(t, m.run(t.Context(), 1+passes))
				reads := float64(after-before) / float64(m.bank.experts[0].Stored) / passes
				arithmetic := bankLayers * (attention + layerExperts*expert)
				took, least := end.Sub(start)/passes, max(arithmetic, time.Duration(reads*float64(expertRead)))
				if took > least*11/10 {
					t.Errorf("with %v and %v of arithmetic, a pass took %v, not %v", attention, expert, took, least)
				}
				planned, _ := m.plan.sizer.missing(m.plan.Bank)
				if ratio := float64(after-before) / passes / float64(planned); ratio < 0.97 || ratio > 1.03 {
					t.Errorf("a pass read %.2f times what the plan says", ratio)
				}
				if stats := m.bank.Stats(); stats.Unused > 0 || stats.HeldPeak > scratch {
					t.Errorf("%+v", stats)
				}
			})
		}
	}
}

func TestWideWavesLeaveEveryLayerItsShareOfTheBank(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slots, scratch = 72, 8
		m := mixer{rig: bankedRig(t, slots, scratch), choose: everyExpert}
		var hits int64
		m.afterLayer = func(pass, layer int) {
			now := m.bank.Stats().Hits
			const even = (slots - scratch) / bankLayers
			if got := now - hits; pass > 0 && (got < even-1 || got > even+2) {
				t.Errorf("layer %d of pass %d had %d hits, not about %d", layer, pass, got, even)
			}
			hits = now
		}
		check(t, m.run(t.Context(), 4))
	})
}

func TestOnlyExpertsThatAreLikelyToBeChosenAreReadAhead(t *testing.T) {
	const passes, scratch = 5, layerExperts
	for chosen, wide := range map[int]bool{4: false, 20: false, 28: true} {
		synctest.Test(t, func(t *testing.T) {
			m := mixer{rig: bankedRig(t, scratch, scratch), attention: time.Second}
			m.choose = func(int, int) []int { return firstExperts(chosen) }
			check(t, m.run(t.Context(), passes))
			stats := m.bank.Stats()
			unused := 0
			if wide { // Only in the first pass is it unknown which experts a router never takes.
				unused = (bankLayers - 1) * (layerExperts - chosen)
			}
			if (stats.ReadAhead > 0) != wide || stats.Unused != int64(unused) {
				t.Errorf("with %d chosen: %+v", chosen, stats)
			}
		})
	}
}

func TestTheBankKeepsTheExpertsThatAreChosenMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Two experts of each layer are favourites, but only once others have filled the bank.
		const passes, settled = 40, 20
		random := rand.New(rand.NewPCG(1, 2))
		m := mixer{rig: bankedRig(t, 3*bankLayers, 4)}
		m.choose = func(pass, _ int) []int {
			if pass < 4 {
				return []int{0, 1, 2}
			}
			return []int{3 + random.IntN(27), 30, 31}
		}
		var before int64
		m.afterLayer = func(pass, _ int) {
			if pass < settled {
				before = m.bank.Stats().Hits
			}
		}
		check(t, m.run(t.Context(), passes))
		if hits := m.bank.Stats().Hits - before; hits < 2*bankLayers*(passes-settled) {
			t.Errorf("there were only %d hits", hits)
		}
	})
}

func TestWrongGuessesNeitherStopTheBankNorBreakItsLimits(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 12 {
		synctest.Test(t, func(t *testing.T) {
			scratch := 1 + random.IntN(40)
			m := mixer{rig: bankedRig(t, scratch+random.IntN(2)*random.IntN(100), scratch)}
			m.bank.plan.Chunk = 1 + random.IntN(2)*random.IntN(scratch)
			m.attention = time.Duration(random.IntN(20)) * expertRead
			var routed int64
			m.choose = func(int, int) []int {
				count := []int{0, 1, 9, 24, 28, 32}[random.IntN(6)]
				routed += int64(count)
				return slices.Sorted(slices.Values(random.Perm(layerExperts)[:count]))
			}
			check(t, m.run(t.Context(), 3))
			if stats := m.bank.Stats(); stats.HeldPeak > scratch || stats.Hits+stats.Misses != routed {
				t.Errorf("%+v for %d routed experts, from %+v", stats, routed, m.bank.plan)
			}
		})
	}
}

func TestAnExpertThatWasReadAheadIsNotReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The bank is all scratch. In the last pass, experts that were not guessed come before those that were.
		m := mixer{rig: bankedRig(t, 8, 8), attention: time.Second}
		m.choose = func(pass, _ int) []int { return firstExperts(layerExperts)[4-4*pass:] }
		check(t, m.run(t.Context(), 2))
		stats := m.bank.Stats()
		// One must make way in each layer, since nothing else would free a slot.
		if again := m.stats("experts").Items - stats.Misses - stats.Unused; again > bankLayers+8 {
			t.Errorf("%d experts were read twice, or for a pass that never came: %+v", again, stats)
		}
	})
}

func TestAFailedReadAheadFailsOnlyAPassThatNeedsIt(t *testing.T) {
	for _, needed := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := bankedRig(t, 8, 8)
			err := r.drive(t.Context(), r.feed(), func(feed execute.Feed) error {
				feed.Route(firstExperts(layerExperts))
				var last []execute.Lease
				for i := range layerExperts {
					last = append(last, must(feed.Expert()))
					if i < layerExperts-8 {
						last[0].Done.Complete(nil)
						last = nil
					}
				}
				// The last experts fill the scratch, so nothing has been read ahead yet.
				path := filepath.Join(r.checkpoint.Name(), "model.safetensors")
				check(t, os.Truncate(path, 0))
				for _, lease := range last {
					lease.Done.Complete(nil)
				}
				time.Sleep(time.Second)
				if !needed {
					return nil
				}
				return mixer{rig: r}.mix(feed, 1, []int{0})
			})
			if r.bank.Stats().ReadAhead == 0 || (err != nil) != needed {
				t.Errorf("needed: %v, and got %v after %+v", needed, err, r.bank.Stats())
			}
		})
	}
}

func TestAMixtureSpendsItsBudgetOnWhatSavesTheMostWaiting(t *testing.T) {
	lane := shapedLane(t, 16, "mixture(attend(x, 8, 64), 256, 512)", 2048)
	speeds := Speeds{Device: execute.Speed{PerPass: 1e-10, PerToken: 1e-11}, Disk: 4e9}
	const budget = 6 << 30 // This is a quarter of the weights.
	planFor := func(count int64) *Plan {
		rows := Rows{Count: count, Prompt: 1, Output: 128}
		plan := must(Choose(Demands{Lane: lane, Budget: budget, Rows: rows, Speeds: &speeds, Threads: 2}))
		state := count * plan.State().RowBytes(128)
		if kept := plan.unitMemory().pinned + plan.sizer.bytes(plan.Bank).device; kept+state < budget*9/10 {
			t.Errorf("%d rows put only %d bytes to use: %+v", count, kept+state, plan.Uses)
		}
		return plan
	}
	// Many rows take every expert, and the disk has time to spare only while the units are multiplied.
	if wide := planFor(256); len(placed(wide, Pinned)) > 0 || wide.Bank.Scratch != 128 {
		t.Errorf("many rows pin the units %v, and have the bank %+v", placed(wide, Pinned), wide.Bank)
	}
	// One row takes few experts, and every unit.
	if narrow := planFor(1); len(placed(narrow, Streamed)) > 0 {
		t.Errorf("one row streams the units %v", placed(narrow, Streamed))
	}
}
