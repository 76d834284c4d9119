package schedule

import "github.com/sluice/sluice/internal/device"

// This file fits more sequences in the same pages, under [Limits.Stagger].
//
// Sequences that start together are all at their longest together, so each needs room for its last
// token from the start. If they start at even intervals, the old give back the pages that the young grow
// into, and each needs room only for its mean length.

const (
	// paceMemory is about how many finished sequences the pace follows.
	paceMemory = 16
	// paceBurst is the most waves whose unused share of the pool is kept for later sequences.
	paceBurst = 4
)

// A pace spaces the starts of sequences, so that the pool is just full. It counts in page-waves:
// a wave adds one for each page of the pool, and a sequence takes one for each wave that it holds a page.
type pace struct {
	crowded bool    // Sequences have been waiting ever since one lacked room.
	balance float64 // The next sequence may start once this is not negative.
	// Of late, a sequence has run for so many waves, and generated so many tokens.
	waves, generated float64

	changes []int32 // This is scratch for peakPages.
}

// holdsBack reports whether it is too soon for another sequence to start.
func (p *pace) holdsBack() bool { return p.crowded && p.balance < 0 }

// tick ends a wave.
func (p *pace) tick(pages int, waiting bool) {
	p.crowded = p.crowded && waiting
	p.balance = min(p.balance+float64(pages), float64(paceBurst*pages))
}

// charge starts a sequence that has so many tokens of its prompt to compute.
func (p *pace) charge(prompt int) {
	if p.crowded {
		const lastPage = 0.5 // It is half full, on average.
		p.balance -= p.waves * ((float64(prompt)+p.generated/2)/device.PageTokens + lastPage)
	}
}

// learn takes the length of the nth sequence to finish.
func (p *pace) learn(n, waves, generated int) {
	weight := 1 / float64(min(n, paceMemory))
	p.waves += weight * (float64(waves) - p.waves)
	p.generated += weight * (float64(generated) - p.generated)
}

// peakPages is the most pages that the running sequences and a new one are expected to have at once,
// beyond those that they have now. A wrong guess costs only a preemption.
func (s *Scheduler[T]) peakPages(next *Sequence[T]) int {
	s.pace.changes = s.pace.changes[:0]
	for _, q := range s.running {
		s.project(q)
	}
	s.project(next)
	var pages, peak int32
	for _, change := range s.pace.changes {
		pages += change
		peak = max(peak, pages)
	}
	return int(peak)
}

// project adds the pages that q will take and give back to the changes of each coming wave.
func (s *Scheduler[T]) project(q *Sequence[T]) {
	expected := s.expectedOutput(q)
	last := max(len(q.Tokens), q.prompt+expected-1)
	end := last - len(q.Tokens) + 1
	if more := end + 1 - len(s.pace.changes); more > 0 {
		s.pace.changes = append(s.pace.changes, make([]int32, more)...)
	}
	for page := len(q.pages); page < pagesFor(last); page++ {
		s.pace.changes[max(0, page*device.PageTokens+1-len(q.Tokens))]++
	}
	// There is no telling when a sequence will end that has outlasted what was expected of it.
	if len(q.Tokens) < q.prompt+expected {
		s.pace.changes[end] -= int32(pagesFor(last) - q.borrowed)
	}
}
