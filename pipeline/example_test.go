package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice/sluice/pipeline"
)

// emitAll returns a Source function that emits the given values.
func emitAll[T any](values ...T) func(*pipeline.Stage, func(T) error) error {
	return func(_ *pipeline.Stage, emit func(T) error) error {
		for _, v := range values {
			if err := emit(v); err != nil {
				return err
			}
		}
		return nil
	}
}

func printItem[T any](_ context.Context, v T) error {
	_, err := fmt.Println(v)
	return err
}

func toUpper(_ context.Context, word string) (string, error) { return strings.ToUpper(word), nil }

// Four workers convert the words, and the results keep their order.
func Example() {
	p := pipeline.New()
	words := pipeline.Source(p, "read", 2, emitAll("lock", "weir", "sluice"))
	upper := pipeline.Map(p, "upper", words, 4, 2, toUpper)
	pipeline.Sink(p, "print", upper, printItem)

	if err := p.Run(context.Background()); err != nil {
		fmt.Println(err)
	}
	for _, s := range p.Stats() {
		fmt.Println(s.Name, s.Items)
	}
	// Output:
	// LOCK
	// WEIR
	// SLUICE
	// read 3
	// upper 3
	// print 3
}

// The first error stops every stage, and comes back under its stage's name.
func ExamplePipeline_Run() {
	p := pipeline.New()
	cells := pipeline.Source(p, "read", 0, emitAll("1", "two", "3"))
	pipeline.Sink(p, "parse", cells, func(_ context.Context, cell string) error {
		_, err := strconv.Atoi(cell)
		return err
	})

	err := p.Run(context.Background())
	fmt.Println(err)
	fmt.Println(errors.Is(err, strconv.ErrSyntax))
	// Output:
	// parse: strconv.Atoi: parsing "two": invalid syntax
	// true
}

// A free-form stage can send more or fewer items than it receives.
func ExamplePipeline_Go() {
	p := pipeline.New()
	lines := pipeline.Source(p, "read", 1, emitAll("head race", "", "tail"))
	words := pipeline.NewChan[string](p, 1)
	p.Go("split", func(s *pipeline.Stage) error {
		for {
			line, ok, err := lines.Recv(s)
			if err != nil {
				return err
			}
			if !ok {
				words.Close() // This is for success only, so it is not deferred.
				return nil
			}
			for word := range strings.FieldsSeq(line) {
				if err := words.Send(s, word); err != nil {
					return err
				}
			}
		}
	})
	pipeline.Sink(p, "print", words, printItem)

	if err := p.Run(context.Background()); err != nil {
		fmt.Println(err)
	}
	// Output:
	// head
	// race
	// tail
}

func ExampleReorder() {
	type row struct {
		number int64
		text   string
	}
	p := pipeline.New()
	finished := pipeline.Source(p, "finish", 1, emitAll(row{2, "c"}, row{0, "a"}, row{1, "b"}))
	ordered := pipeline.Reorder(p, "reorder", finished, 1, func(r row) int64 { return r.number })
	pipeline.Sink(p, "print", ordered, printItem)

	if err := p.Run(context.Background()); err != nil {
		fmt.Println(err)
	}
	// Output:
	// {0 a}
	// {1 b}
	// {2 c}
}

// A block is paid for with credits, and is a [pipeline.Releaser].
type block struct {
	data    []byte
	credits *pipeline.Credits
}

func (b block) Release() { b.credits.Release(int64(len(b.data))) }

// At most 1,000 bytes are in flight, however roomy the channel. When the sink
// fails, the pipeline releases the blocks that were under way.
func ExampleCredits() {
	credits := pipeline.NewCredits(1000)
	p := pipeline.New()
	blocks := pipeline.Source(p, "load", 100, func(s *pipeline.Stage, emit func(block) error) error {
		for size := int64(100); ; size += 100 {
			if err := credits.Acquire(s, size); err != nil {
				return err
			}
			if err := emit(block{make([]byte, size), credits}); err != nil {
				return err
			}
		}
	})
	pipeline.Sink(p, "store", blocks, func(_ context.Context, b block) error {
		if len(b.data) > 300 {
			return errors.New("disk full")
		}
		b.Release()
		return nil
	})

	fmt.Println(p.Run(context.Background()))
	fmt.Println(credits.Held(), "held")
	// Output:
	// store: disk full
	// 0 held
}

// Each number is halved until it is odd. The results keep the order of the inputs.
func ExampleLoop() {
	type turn = pipeline.Turn[int]
	p := pipeline.New()
	numbers := pipeline.Source(p, "read", 0, emitAll(96, 10, 28))
	halve := func(turns *pipeline.Chan[turn]) *pipeline.Chan[turn] {
		return pipeline.Map(p, "halve", turns, 2, 0, func(_ context.Context, t turn) (turn, error) {
			t.Value /= 2
			return t, nil
		})
	}
	whileEven := func(_ context.Context, t turn) (int, bool, error) { return t.Value, t.Value%2 == 0, nil }
	odd := pipeline.Loop(p, "loop", numbers, 8, halve, whileEven)
	pipeline.Sink(p, "print", odd, func(_ context.Context, t turn) error {
		_, err := fmt.Println(t.Value, "in round", t.Round)
		return err
	})

	if err := p.Run(context.Background()); err != nil {
		fmt.Println(err)
	}
	// Output:
	// 3 in round 4
	// 5 in round 0
	// 7 in round 1
}

// With go-streams, the types flow and sink are streams.Flow and streams.Sink, and
// any of the three parts can be that library's.
func ExampleChain() {
	type words = pipeline.Chan[string]
	chain := pipeline.NewChain(context.Background())
	read := pipeline.NewSource[flow](chain, func(p *pipeline.Pipeline) *words {
		return pipeline.Source(p, "read", 0, emitAll("lock", "weir"))
	})
	upper := pipeline.NewFlow[flow, sink](chain, func(p *pipeline.Pipeline, in *words) *words {
		return pipeline.Map(p, "upper", in, 1, 0, toUpper)
	})
	show := pipeline.NewSink(chain, func(p *pipeline.Pipeline, in *words) {
		pipeline.Sink(p, "print", in, printItem)
	})

	read.Via(upper).To(show)
	fmt.Println(chain.Wait())
	// Output:
	// LOCK
	// WEIR
	// <nil>
}

// In go-streams, a flow's To takes the inlet as a sink, and DoStream joins the outlet to any inlet.
func ExampleNewInlet() {
	p := pipeline.New()
	inlet, words := pipeline.NewInlet[string](p, "in")
	outlet := pipeline.NewOutlet(p, "out", pipeline.Map(p, "upper", words, 1, 0, toUpper))
	done := make(chan error)
	go func() { done <- p.Run(context.Background()) }()

	go func() {
		inlet.In() <- "lock"
		inlet.In() <- "weir"
		close(inlet.In())
	}()
	for item := range outlet.Out() {
		fmt.Println(item)
	}
	fmt.Println(<-done)
	// Output:
	// LOCK
	// WEIR
	// <nil>
}
