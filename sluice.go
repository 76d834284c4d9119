// Package sluice runs a language model over many rows: those of a table, of a
// sequence or of a pipeline. The model may be many times larger than the memory that
// it is given.
//
//	model, err := sluice.Open(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", sluice.Options{Memory: 256 << 20})
//	if err != nil {
//		return err
//	}
//	defer model.Close()
//	for r, err := range sluice.Stream(ctx, model, sluice.Generation{MaxTokens: 32}, prompts, sluice.Text) {
//		if err != nil {
//			return err
//		}
//		fmt.Println(r.Input, r.Output.Text, r.Err)
//	}
//
// [Stream] takes a sequence, [Stage] is part of a [pipeline.Pipeline], and [Model.Run]
// takes a table's files to an output that survives a crash. All give a row the
// same bits, and any number of them may share a [Model].
//
// The package installs no signal handler, changes no setting of the runtime, and
// writes nothing to the standard streams or the default logger.
//
// Messages name a setting by its flag in the sluice command: Options.MaxContext
// is --max-context.
//
// [pipeline.Pipeline]: https://pkg.go.dev/github.com/sluice/sluice/pipeline#Pipeline
package sluice

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/parsecost"
	"github.com/sluice/sluice/internal/tokenizer"
	"github.com/sluice/sluice/loader"
)

// A Model is a checkpoint and the engine that runs it. It is safe for concurrent
// calls, which share its passes and its budget. One that stalls or is cancelled
// does not hold up the others.
//
// The first call plans the memory and loads the weights, which stay until Close.
// A call that the plan does not suit has another made, for all that are running.
// It is refused if they do not fit the budget together, or need different heads
// of the model, as an [Embedding] and a [Generation] do.
type Model struct {
	settings
	name      string
	small     *loader.Checkpoint   // its config and tokenizer files, without the weights
	tokenizer *tokenizer.Tokenizer // nil if it has none
	opening   time.Duration
	close     func() error

	tokenizerBytes int64
	parsed         parsecost.Counter // It has the small files and the tokenizer.
}

// Open opens a folder, a GGUF file, a pack, or a hub model given as name or name@revision.
// Weights are not downloaded or read until a call needs them.
func Open(ctx context.Context, name string, o Options) (*Model, error) {
	s, err := o.resolve()
	if err != nil {
		return nil, &UsageError{err}
	}
	s.engine = newEngine()
	return s.open(ctx, name)
}

func (s settings) open(ctx context.Context, name string) (*Model, error) {
	start := time.Now()
	small, err := loader.Open(ctx, name, loader.Options{
		Progress: s.options.Download, Waiting: s.options.HubWait, SkipWeights: true, Parsed: parsecost.Counter{Limit: s.parsingLimit()},
	})
	if err != nil {
		return nil, refusal(err)
	}
	m := &Model{settings: s, name: name, small: small, parsed: small.Parsed()}
	err = m.loadTokenizer()
	m.limitStep()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		// A family that has no step is the real cause, whatever its tokenizer is like.
		if _, absent := fs.Stat(small.Files(), "config.json"); absent == nil {
			if _, family := execute.Compile(small, s.device, execute.Options{Step: m.step}); is[*execute.NotYetError](family) {
				err = family
			}
		}
		return nil, errors.Join(m.blame(err), small.Close())
	}
	m.close = sync.OnceValue(func() error { return errors.Join(m.engine.close(), small.Close()) })
	m.opening = time.Since(start)
	s.options.Logger.DebugContext(ctx, "model opened", "model", name, "revision", small.Revision())
	return m, nil
}

// Close frees the model's memory and ends its goroutines. Calls that are running end
// with [ErrClosed], and it does not wait for them. It may be called at any time, and again,
// but not by the Download, HubWait, Hashing, Logger or Reclaim of its [Options], which it waits for.
func (m *Model) Close() error { return m.close() }

// compile opens the weights, downloading them if need be, and builds their lane.
// The caller closes the lane's checkpoint.
func (m *Model) compile(ctx context.Context, o execute.Options) (*execute.Lane, error) {
	o.Step, o.Precision, o.Context = m.step, m.options.Precision, m.options.MaxContext
	// With no weights nothing can bind, but what is refused before that saves a download.
	if m.small.Revision() != "" && m.small.Config() != nil {
		if _, err := execute.Compile(m.small, m.device, o); !is[*execute.UnboundError](err) {
			return nil, m.blame(err)
		}
	}
	weights, err := m.openWeights(ctx)
	if err != nil {
		return nil, err
	}
	lane, err := execute.Compile(weights, m.device, o)
	if err != nil {
		return nil, errors.Join(m.blame(err), weights.Close())
	}
	return lane, nil
}

// lacks returns the error for a head that the model does not have, or nil. It needs no weights.
func (m *Model) lacks(o execute.Options) error {
	o.Step = m.step
	o.Legacy = m.legacy
	if _, err := execute.Compile(m.small, m.device, o); is[*execute.HeadError](err) {
		return err
	}
	return nil
}

func (m *Model) openWeights(ctx context.Context) (*loader.Checkpoint, error) {
	name := m.name
	if repo, _ := m.hubName(); repo != "" {
		name = repo + "@" + m.small.Revision() // the branch may have moved since Open
	}
	weights, err := loader.Open(ctx, name, loader.Options{
		Progress: m.options.Download, Waiting: m.options.HubWait, Hashing: m.options.Hashing,
		ReadLimit: m.options.ReadLimit, Parsed: m.parsed,
	})
	if err != nil {
		return nil, refusal(err)
	}
	// Prompts come from the small files as Open found them, and the model's hash from these.
	if err := weights.Matches(m.small); err != nil {
		return nil, errors.Join(err, weights.Close())
	}
	return weights, nil
}

// hubName splits the name of a model that was opened from the hub. For any other, both are "".
func (m *Model) hubName() (name, branch string) {
	if _, err := os.Stat(m.name); err == nil || m.small.Revision() == "" {
		return "", ""
	}
	_, branch, _ = strings.Cut(m.name, "@")
	return m.small.Name(), branch
}

func (m *Model) blame(err error) error { return refusal(fmt.Errorf("model %s: %w", m.name, err)) }

// unsuited refuses a model whose files rule out a task.
func (m *Model) unsuited(err error) error { return usagef("model %s: %w", m.name, err) }
