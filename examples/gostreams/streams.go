package main

// A program that uses github.com/reugn/go-streams imports these three interfaces
// from it, and has no need of this file.
type (
	Source interface {
		Out() <-chan any
		Via(Flow) Flow
	}
	Flow interface {
		In() chan<- any
		Out() <-chan any
		Via(Flow) Flow
		To(Sink)
	}
	Sink interface {
		In() chan<- any
		AwaitCompletion()
	}
)

// A mapFlow stands for any flow that is not Sluice's. It knows nothing of
// pipelines, contexts or errors.
type mapFlow struct{ in, out chan any }

func newMapFlow(f func(string) string) Flow {
	m := mapFlow{in: make(chan any), out: make(chan any)}
	go func() {
		defer close(m.out)
		for item := range m.in {
			m.out <- f(item.(string))
		}
	}()
	return m
}

func (m mapFlow) In() chan<- any  { return m.in }
func (m mapFlow) Out() <-chan any { return m.out }

func (m mapFlow) Via(next Flow) Flow {
	go m.sendTo(next.In())
	return next
}

func (m mapFlow) To(sink Sink) {
	m.sendTo(sink.In())
	sink.AwaitCompletion()
}

func (m mapFlow) sendTo(in chan<- any) {
	defer close(in)
	for item := range m.out {
		in <- item
	}
}
