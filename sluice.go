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
// This package is the usual thing in a few lines. It is built on the packages pipeline, loader, prefetch,
// execute, capture, stages and sinks, which a program can also put together in another way.
// Most of its types are aliases: follow one to read its fields.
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

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/usage"
)

// A Model is a checkpoint and the engine that runs it. It is safe for concurrent
// calls, which share its passes and its budget. One that stalls or is cancelled
// does not hold up the others.
//
// The first call plans the memory and loads the weights, which stay until Close.
// A call that the plan does not suit has another made, for all that are running.
// It is refused if they do not fit the budget together.
type Model struct{ engine *engine.Model }

// Options says how a model runs. The zero value suits most uses.
type Options = engine.Options

// A Precision is the arithmetic that a model runs in.
type Precision = execute.Precision

// The precisions.
const (
	Auto     = execute.Auto     // It is 16 bits where the checkpoint has them and that is faster.
	Float32  = execute.Float32  // Everything is float32.
	BFloat16 = execute.BFloat16 // It is lossy: other weights and attention use bf16 too, where that is faster.
	Int8     = execute.Int8     // It is lossy: both sides of each product are rounded to 8 bits.
)

// A Budget is one bound on memory for several models. Give it to each as Options.Budget.
type Budget = engine.Budget

// NewBudget returns a budget of so many bytes. Zero is what the machine or container has to spare.
func NewBudget(bytes int64) *Budget { return engine.NewBudget(bytes) }

// Stats is what a model has done for all its callers since it was opened.
type Stats = engine.Stats

// A UsageError reports a call that was refused before any work: a setting, a
// model, an input or an output that cannot be used as it was given.
type UsageError = usage.Error

// ErrClosed is wrapped by the error of a call that [Model.Close] stopped or came before.
var ErrClosed = engine.ErrClosed

// Open opens a folder, a GGUF file, a pack, or a hub model given as name or name@revision.
// Weights are not downloaded or read until a call needs them.
func Open(ctx context.Context, name string, o Options) (*Model, error) {
	m, err := engine.Open(ctx, name, o)
	if err != nil {
		return nil, err
	}
	return &Model{m}, nil
}

// Close frees the model's memory and ends its goroutines. Calls that are running end
// with [ErrClosed], and it does not wait for them. It may be called at any time, and again,
// but not by the Download, HubWait, Hashing, UnusedGPU, Logger or Reclaim of a model in its budget,
// which it may wait for.
func (m *Model) Close() error { return m.engine.Close() }

// PackOptions adjusts [Model.Pack].
type PackOptions = engine.PackOptions

// Pack writes the model, with its config and tokenizer, as one losslessly
// compressed file that [Open] takes. Its weights are in the order of a pass.
func (m *Model) Pack(ctx context.Context, path string, o PackOptions) error {
	return m.engine.Pack(ctx, path, o)
}
