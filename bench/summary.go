package bench

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice"
)

// A Summary is what follows from an entry's runs.
type Summary struct {
	TokensPerSecond Spread `json:"tokens_per_second"`
	// Share is the median run's speed as a share of the lowest roofline, and
	// Limit names that: "memory", or a type's arithmetic. Both are zero
	// until Sluice has run, since it counts the work.
	Share float64 `json:"share_of_limit"`
	Limit string  `json:"limit"`
	// The ratios are Sluice's, round by round, to the fastest peer with as many
	// threads, and to the peer that was given the same budget. Since int8 is
	// lossy, it is compared only with peers that multiply in it too.
	ToBestPeer   *Spread `json:"to_best_peer,omitempty"`
	ToSameBudget *Spread `json:"to_same_budget,omitempty"`
}

// A Spread sums up repeated measurements.
type Spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func spreadOf(values []float64) Spread {
	slices.Sort(values)
	n := len(values)
	return Spread{(values[(n-1)/2] + values[n/2]) / 2, values[0], values[n-1]}
}

func (e *Entry) spread(of func(Run) float64) Spread {
	var values []float64
	for _, run := range e.Runs {
		values = append(values, of(run))
	}
	return spreadOf(values)
}

func (r *Results) summarise() {
	for _, c := range r.Cases {
		// Rows that were computed twice, for want of memory, are not more work done.
		var work *sluice.Report
		for _, e := range c.Entries {
			for _, run := range e.Runs {
				if p := run.Report; p != nil && (work == nil || r.lessWork(p, work)) {
					work = p
				}
			}
		}
		for _, e := range c.Entries {
			e.Summary = nil
			if len(e.Runs) == 0 {
				continue
			}
			s := &Summary{TokensPerSecond: e.spread(Run.rate)}
			if work != nil {
				var least float64
				least, s.Limit = r.roofline(e, work)
				s.Share = least / e.spread(func(run Run) float64 { return run.Seconds }).Median
			}
			if e.Program == sluiceName {
				s.ToBestPeer = c.ratio(e, func(*Entry) bool { return true })
				s.ToSameBudget = c.ratio(e, func(peer *Entry) bool { return e.Budget > 0 && peer.Budget == e.Budget })
			}
			e.Summary = s
		}
	}
}

// usefulFLOPs leaves out a run's wrong guesses, each of which went through all the matrices of a pass.
func (r *Results) usefulFLOPs(run *sluice.Report) float64 {
	return float64(run.MatrixFLOPs - 2*r.PassValues*(run.GuessedTokens-run.AcceptedTokens))
}

func (r *Results) lessWork(a, b *sluice.Report) bool {
	return cmp.Or(cmp.Compare(r.usefulFLOPs(a), r.usefulFLOPs(b)), cmp.Compare(a.Passes, b.Passes)) < 0
}

// roofline returns the least seconds in which the machine could do an entry's work, and what sets them.
func (r *Results) roofline(e *Entry, work *sluice.Report) (seconds float64, limit string) {
	limits := r.Limits[e.Threads]
	run := e.Runs[0]
	bound := func(name string, amount, perSecond float64) {
		if perSecond > 0 && amount/perSecond > seconds {
			seconds = amount / perSecond
			limit = name
		}
	}
	operands := run.Operands
	if limits.Arithmetic[operands] == 0 {
		operands = "f32" // A processor without instructions for a type widens it.
	}
	bound(operands, r.usefulFLOPs(work), limits.Arithmetic[operands])

	// A peer holds weights in the type that it multiplies, unless they are a GGUF's
	// own or it says otherwise. Sluice reads them as they are stored.
	bytes := float64(r.PassValues) * map[string]float64{"f32": 4, "bf16": 2}[run.Operands]
	if run.Report != nil || run.WeightsAsStored || bytes == 0 {
		bytes = float64(r.PassBytes)
	}
	bound("memory", float64(work.Passes)*bytes, limits.Memory)
	return seconds, limit
}

// ratio compares an entry with the fastest of the chosen peers, in the rounds that both ran.
func (c *Case) ratio(e *Entry, chosen func(peer *Entry) bool) *Spread {
	var best *Entry
	for _, peer := range c.Entries {
		if peer.Program != sluiceName && peer.Threads == e.Threads && len(peer.Runs) > 0 && chosen(peer) &&
			(e.Runs[0].Operands != "int8" || peer.Runs[0].Operands == "int8") &&
			(best == nil || peer.spread(Run.rate).Median > best.spread(Run.rate).Median) {
			best = peer
		}
	}
	if best == nil {
		return nil
	}
	var ratios []float64
	for i := range min(len(e.Runs), len(best.Runs)) {
		ratios = append(ratios, e.Runs[i].rate()/best.Runs[i].rate())
	}
	return new(spreadOf(ratios))
}

// peak is the most memory that any of an entry's runs had resident.
func (e *Entry) peak() int64 {
	return int64(e.spread(func(r Run) float64 { return float64(r.PeakRSSBytes) }).Max)
}
