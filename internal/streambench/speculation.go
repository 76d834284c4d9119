package streambench

import (
	"context"

	"github.com/sluice/sluice/bench"
)

// speculation runs workloads with guesses and without, in a small budget and on a slow disk.
func (b *Bench) speculation(ctx context.Context) error {
	for _, sampling := range []struct {
		name        string
		temperature float64
	}{{"greedy", 0}, {"sampled", 0.7}} {
		var off, auto float64
		for _, w := range b.Speculated {
			b.printf("%s, %s, %d rows, with speculation off and auto", w.Name, sampling.name, b.bound(w.Rows))
			runs, err := b.speculate(ctx, w, sampling.temperature)
			if runs == nil || err != nil {
				return err
			}
			off += runs[0].Seconds
			auto += runs[1].Seconds
		}
		b.printf("over all the jobs, %s, speculation is %.3f times as fast", sampling.name, off/auto)
	}
	return nil
}

// speculate returns a workload's runs without guesses and with them. If it cannot run, it says why and returns nil.
func (b *Bench) speculate(ctx context.Context, w bench.Workload, temperature float64) ([]run, error) {
	if w.Prompt != "" && !b.model.HasTokenizer() {
		b.printf("  not run: the model has no tokenizer")
		return nil, nil
	}
	w.OutputTokens = max(w.OutputTokens, 1)
	j, err := b.job(&w, "--read-limit", slowDisk, "--temperature", temperature, "--seed", 1)
	if err != nil {
		return nil, err
	}
	// Guesses take memory of their own, so the budget is checked with them.
	j, err = b.within(ctx, j.With("--speculate", "auto"), "128MiB")
	if j == nil || err != nil {
		return nil, err
	}
	runs, err := b.alternate(ctx, [2]contender{{"off", j.With("--speculate", "off")}, {"auto", j}}, nil)
	if err != nil {
		return nil, err
	}
	off := runs[0]
	auto := runs[1]
	b.printf("  %.3f times as fast, with the same bits; %d of %d guesses were accepted, in %d output tokens",
		off.Seconds/auto.Seconds, auto.AcceptedTokens, auto.GuessedTokens, auto.OutputTokens)
	return runs[:], nil
}
