package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/parsecost"
	"github.com/sluice/sluice/internal/store"
	"github.com/sluice/sluice/internal/usage"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/stages"
)

// A Model is an open checkpoint, as one call sees it. A job that continues an earlier one may
// see it at another commit, or with other kernels or defaults. All those views share one instance.
type Model struct {
	// Text has the small files, without the weights.
	Text *stages.Model
	// Options has its defaults filled in.
	Options Options
	// NamedKernels says that the caller chose the kernels by their name, or by that of their device.
	NamedKernels bool
	// Opening is how long it took to open.
	Opening time.Duration

	*instance
	autoKernels    bool // The caller left the kernels to Sluice.
	autoDevice     bool // It left the device too, in a build and at a precision that leave a choice.
	sharesBudget   bool // The caller gave Options.Budget.
	tokenizerBytes int64
	parsed         parsecost.Counter // It has the small files and the tokenizer.
}

// An instance is what lasts from a model's opening to its closing.
type instance struct {
	life  context.Context // It ends with ErrClosed.
	end   context.CancelCauseFunc
	close func() error

	compiling turn // It guards lanes and grown.
	lanes     map[laneKey]*execute.Lane
	grown     map[grownKey]*execute.Lane

	choice  deviceChoice
	adapter *loader.Adapter // It is nil without Options.Adapter.

	threads int
	// These are the memory that the model holds whether or not it is loaded.
	tokenizerHeap, parsingHeap atomic.Int64

	counters counters
}

// A laneKey is what decides a lane of one instance.
type laneKey struct {
	revision, kernels string
	options           execute.Options
}

// Open opens a model without its weights.
func Open(ctx context.Context, name string, o Options) (*Model, error) {
	m := &Model{sharesBudget: o.Budget != nil}
	o, err := o.withDefaults()
	var step *execute.Step
	if err == nil {
		step, err = readStep(o.Step)
	}
	if err == nil {
		given := o.On != nil
		m.autoKernels, err = o.openDevice()
		m.NamedKernels = !given && !m.autoKernels
		m.autoDevice = m.autoKernels && o.Device != "cpu" && o.Precision != execute.Int8 && device.CUDADriver != nil
	}
	if err != nil {
		return nil, &usage.Error{Err: err}
	}
	m.Options = o
	m.instance = &instance{
		compiling: newTurn(), lanes: map[laneKey]*execute.Lane{}, grown: map[grownKey]*execute.Lane{},
		threads: o.Threads, choice: deviceChoice{turn: newTurn()},
	}
	m.life, m.end = context.WithCancelCause(context.Background())
	if o.Adapter != "" {
		m.adapter, err = loader.OpenAdapter(ctx, o.Adapter, m.loaderOptions(parsecost.Counter{Limit: m.parsingLimit()}))
		if err != nil {
			return nil, usage.Classify(err)
		}
	}
	laneOptions := execute.Options{Step: step, Precision: o.Precision, Context: o.MaxContext}
	if err := m.openSmallFiles(ctx, name, laneOptions, func() error { return m.enterBudget(ctx) }); err != nil {
		o.Budget.forget(m.instance)
		_ = m.adapter.Close() // It was only read.
		return nil, err
	}
	m.close = sync.OnceValue(m.shutDown)
	return m, nil
}

// Reopen returns the same hub model at another commit. The caller closes its Text's checkpoint.
func (m *Model) Reopen(ctx context.Context, name string) (*Model, error) {
	other := *m
	if err := other.openSmallFiles(ctx, name, m.Text.Options, func() error { return nil }); err != nil {
		return nil, err
	}
	other.Text.InlineReasoning = m.Text.InlineReasoning
	return &other, nil
}

// openSmallFiles sets m.Text. It calls makeRoom once it knows what the tokenizer will take.
func (m *Model) openSmallFiles(ctx context.Context, name string, o execute.Options, makeRoom func() error) error {
	start := time.Now()
	options := m.loaderOptions(parsecost.Counter{Limit: m.parsingLimit()})
	options.SkipWeights = true
	options.Vet = func(header *loader.Checkpoint) error { return m.vet(header, m.limited(o.Step)) }
	if m.adapter != nil {
		options.Parsed = m.adapter.Parsed()
	}
	small, err := loader.Open(ctx, name, options)
	if err != nil {
		return usage.Classify(err)
	}
	// A tokenizer in a store is read with no context, until its checkpoint is closed.
	if small.IsRemote() {
		defer context.AfterFunc(ctx, func() { _ = small.Close() })()
	}
	m.parsed = small.Parsed()
	err = m.countTokenizer(small)
	o.Step = m.limited(o.Step)
	if err == nil {
		if err := makeRoom(); err != nil {
			return errors.Join(err, small.Close())
		}
		m.Text, err = stages.NewModel(small, m.Options.On, o)
	}
	if err != nil {
		// A family that has no step is the real cause, whatever its tokenizer is like.
		if _, absent := fs.Stat(small.Files(), "config.json"); absent == nil {
			_, family := execute.Compile(small, m.Options.On, execute.Options{Step: o.Step})
			if usage.Is[*execute.NotYetError](family) {
				err = family
			}
		}
		return errors.Join(usage.OfModel(name, err), small.Close())
	}
	m.Text.Name = name
	m.Opening = time.Since(start)
	m.Options.Logger.DebugContext(ctx, "model opened", "model", name, "revision", small.Revision())
	return nil
}

func (m *Model) loaderOptions(parsed parsecost.Counter) loader.Options {
	o := &m.Options
	return loader.Options{
		FS: o.FS, Progress: o.Download, Waiting: o.HubWait, Hashing: o.Hashing, ReadLimit: o.ReadLimit, Parsed: parsed,
		Adapter: m.adapter, ModelCache: o.ModelCache, HashMemory: m.hashMemory(),
	}
}

// vet refuses a model that no task could run. A context of 1 leaves out what depends on the task.
func (m *Model) vet(header *loader.Checkpoint, step *execute.Step) error {
	_, err := withAnyHead(execute.Options{Step: step, Context: 1}, func(o execute.Options) (*execute.Lane, error) {
		return execute.Compile(header, m.Options.On, o)
	})
	return err
}

// withAnyHead compiles a lane with the head that the options ask for or, if the model lacks that, with another.
func withAnyHead(o execute.Options, compile func(execute.Options) (*execute.Lane, error)) (*execute.Lane, error) {
	lane, err := compile(o)
	if other, ok := errors.AsType[*execute.HeadError](err); ok && len(other.Has) > 0 {
		o.Head = other.Has[len(other.Has)-1]
		o.Pooling = execute.Mean
		return compile(o)
	}
	return lane, err
}

// Close frees the model's memory and ends its goroutines. It may be called again.
func (m *Model) Close() error { return m.close() }

func (m *Model) shutDown() error {
	m.end(ErrClosed)
	err := m.Options.Budget.unload(m.instance)
	<-m.compiling
	defer m.compiling.end()
	for key, lane := range m.lanes {
		err = errors.Join(err, lane.Checkpoint().Close())
		delete(m.lanes, key)
	}
	clear(m.grown)
	return errors.Join(err, m.Text.Checkpoint.Close(), m.adapter.Close())
}

// AdapterHash identifies the model's adapter. It is "" if there is none.
func (m *Model) AdapterHash() string {
	if m.adapter == nil {
		return ""
	}
	return m.adapter.Hash
}

// Closed returns ErrClosed once the model has been closed, and nil before.
func (m *Model) Closed() error { return context.Cause(m.life) }

// Within returns a context that also ends when the model is closed. If that is
// why a call has failed, release makes its error say so.
func (m *Model) Within(ctx context.Context) (_ context.Context, release func(*error)) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(m.life, func() { cancel(ErrClosed) })
	if m.Closed() != nil {
		cancel(ErrClosed)
	}
	return ctx, func(err *error) {
		// A load can see the model's end before AfterFunc has passed that on.
		cause := cmp.Or(context.Cause(ctx), m.Closed())
		if *err != nil && errors.Is(cause, ErrClosed) && !errors.Is(*err, ErrClosed) {
			*err = fmt.Errorf("%w: %w", ErrClosed, *err)
		}
		stop()
		cancel(nil)
	}
}

// view returns a copy that may be changed, and whose Text may be too.
func (m *Model) view() *Model {
	view := *m
	view.Text = new(*m.Text)
	return &view
}

// WithLegacyDefaults returns the model as a job with a record of version 1 began with it.
func (m *Model) WithLegacyDefaults() *Model {
	legacy := m.view()
	legacy.Text.Options.Legacy = true
	return legacy
}

// WithInlineReasoning returns the model as one that does not think.
func (m *Model) WithInlineReasoning() *Model {
	inline := m.view()
	inline.Text.InlineReasoning = true
	return inline
}

// Preferring returns the model with the given kernels, if the choice was left to Sluice and the processor has them.
func (m *Model) Preferring(kernels string) (*Model, error) {
	if !m.autoKernels || !slices.Contains(cpu.KernelSets(), kernels) {
		return m, nil
	}
	processor, err := cpu.New(kernels, m.Options.Threads)
	return m.on(processor, kernels), err
}

// on returns the model on another device.
func (m *Model) on(d execute.Device, kernels string) *Model {
	other := m.view()
	other.Options.Kernels = kernels
	other.Options.On = d
	other.Text.Device = d
	return other
}

// HubName splits the name of a model that was opened from the hub. For any other, both are "".
func (m *Model) HubName() (name, branch string) {
	small := m.Text.Checkpoint
	_, err := os.Stat(m.Text.Name)
	if err == nil || m.Options.FS != nil || store.IsURL(m.Text.Name) || small.Revision() == "" {
		return "", ""
	}
	_, branch, _ = strings.Cut(m.Text.Name, "@")
	return small.Name(), branch
}

// OpenWeights opens the whole checkpoint, downloading it if need be. The caller closes it.
func (m *Model) OpenWeights(ctx context.Context) (*loader.Checkpoint, error) {
	name := m.Text.Name
	if repo, _ := m.HubName(); repo != "" {
		name = repo + "@" + m.Text.Checkpoint.Revision() // The branch may have moved since Open.
	}
	weights, err := loader.Open(ctx, name, m.loaderOptions(m.parsed))
	if err != nil {
		return nil, usage.Classify(err)
	}
	// Prompts come from the small files as Open found them, and the model's hash from these.
	if err := weights.Matches(m.Text.Checkpoint); err != nil {
		return nil, errors.Join(err, weights.Close())
	}
	return weights, nil
}

// lane compiles a lane on its first use. It lasts until the model is closed.
func (m *Model) lane(ctx context.Context, o execute.Options) (*execute.Lane, error) {
	if err := m.takeTurn(ctx, m.compiling); err != nil {
		return nil, err
	}
	defer m.compiling.end()
	key := laneKey{m.Text.Checkpoint.Revision(), m.Options.Kernels, o}
	if lane := m.lanes[key]; lane != nil {
		return lane, nil
	}
	lane, err := m.compile(ctx, o)
	if err != nil {
		return nil, err
	}
	m.lanes[key] = lane
	m.countParsing(lane.Checkpoint().Parsed(), len(lane.Experts()))
	return lane, nil
}

// compile opens the weights and builds their lane. The caller closes the lane's checkpoint.
func (m *Model) compile(ctx context.Context, o execute.Options) (*execute.Lane, error) {
	// With no weights nothing can bind, but what is refused before that saves a download.
	if small := m.Text.Checkpoint; small.Revision() != "" && small.Config() != nil {
		if _, err := execute.Compile(small, m.Options.On, o); !usage.Is[*execute.UnboundError](err) {
			return nil, usage.OfModel(m.Text.Name, err)
		}
	}
	weights, err := m.OpenWeights(ctx)
	if err != nil {
		return nil, err
	}
	lane, err := execute.Compile(weights, m.Options.On, o)
	if err != nil {
		return nil, errors.Join(usage.OfModel(m.Text.Name, err), weights.Close())
	}
	return lane, nil
}

// A turn is a lock that can be waited for with a context. Its one token is the right to it.
type turn chan struct{}

func newTurn() turn {
	t := make(turn, 1)
	t.end()
	return t
}

func (t turn) end() { t <- struct{}{} }

// takeTurn fails if the model is closed, so nothing is compiled or loaded for it after that.
func (m *Model) takeTurn(ctx context.Context, t turn) error {
	select {
	case <-t:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if m.Closed() != nil {
		t.end()
		return ErrClosed
	}
	return nil
}
