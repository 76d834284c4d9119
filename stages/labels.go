package stages

import "slices"

// Labels puts in [Row.Values] the log-probability that the prompt goes on with
// each of some lists of tokens.
//
// The lists are a tree, and a row visits each fork in turn, depth first. At the
// root, the prompt's logits give every first token. Any other fork costs one
// token, which takes the place in the KV cache of those that the row is done with.
type Labels struct {
	count int
	forks []fork // in the order of the visits
}

type fork struct {
	path   []int32 // the tokens after the prompt
	next   []int32 // those that follow in some label
	labels [][]int // for each of next, the labels that have it
}

// NewLabels takes lists that are not empty.
func NewLabels(labels [][]int32) *Labels {
	l, all := &Labels{count: len(labels)}, make([]int, len(labels))
	for i := range all {
		all[i] = i
	}
	l.grow(labels, all, nil)
	return l
}

func (l *Labels) grow(labels [][]int32, among []int, path []int32) {
	f := fork{path: path}
	for _, i := range among {
		if len(labels[i]) == len(path) {
			continue
		}
		at := slices.Index(f.next, labels[i][len(path)])
		if at < 0 {
			at, f.next, f.labels = len(f.next), append(f.next, labels[i][len(path)]), append(f.labels, nil)
		}
		f.labels[at] = append(f.labels[at], i)
	}
	if len(f.next) > 0 {
		l.forks = append(l.forks, f)
	}
	for _, below := range f.labels {
		l.grow(labels, below, labels[below[0]][:len(path)+1])
	}
}

// Needs returns how many draws a row takes, and the most probes in one.
func (l *Labels) Needs() (draws, probes int) {
	for _, f := range l.forks {
		probes = max(probes, len(f.next))
	}
	return len(l.forks), probes
}

func (*Labels) repeatable() bool { return true }
func (*Labels) decode(r *Row)    { Values{}.decode(r) }

func (l *Labels) begin(r *Row, q *sequence) error {
	q.Tokens, q.MaxNew, q.Sample.Probes = r.Prompt, r.Reserve, l.forks[0].next
	r.Values = make([]float32, l.count)
	return nil
}

func (l *Labels) take(r *Row, q *sequence, o outcome) (ended bool) {
	for i, labels := range l.forks[r.node].labels {
		for _, label := range labels {
			r.Values[label] += o.values[i]
		}
	}
	if r.node++; r.node == len(l.forks) {
		return true
	}
	f := &l.forks[r.node]
	q.Tokens, q.Sample.Probes = append(r.Prompt, f.path...), f.next
	return false
}
