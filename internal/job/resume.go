package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/filehash"
	"github.com/sluice/sluice/internal/usage"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/sinks"
)

// A history is a job's record, and what an earlier run of it has left.
type history struct {
	record   record
	earlier  *record // It is that of the run that this one continues, or nil.
	resumed  sinks.Tally
	reopened []*engine.Model // These are at that run's commit.
}

// resume finds what an earlier run of the job has done, and takes over its model's
// commit, its kernels and its time. The report is nil unless nothing is left to do.
func (r *run) resume(ctx context.Context) (*Report, error) {
	if err := r.history.record.identifyInput(ctx, r.input.table); err != nil {
		return nil, err
	}
	var modelErr error // It is no fault of the call's.
	compare := func(earlier []byte) (changed string, _ error) {
		changed, modelErr = r.follow(ctx, earlier)
		if changed != "" && r.reusesOutput() && !r.Overwrite {
			return "", fmt.Errorf("output %s has the unfinished work of a job with other settings: %s. "+
				"Undo that to finish it, or pass --overwrite to give that work up", r.Output, changed)
		}
		return changed, modelErr
	}
	done, finished, err := r.output.Prepare(ctx, r.output.layout, r.replaces(), compare)
	r.history.resumed = done
	switch {
	case modelErr != nil:
		return nil, modelErr
	case err != nil:
		return nil, usage.Wrap(ctx, r.pointToReuse(ctx, err))
	case finished:
		report, err := r.report(done)
		report.AlreadyFinished = true
		if earlier := r.history.earlier; earlier != nil && earlier.Kernels == engine.GPUKernels {
			report.Device = earlier.Kernels // The GPU is not opened just to find that nothing is left.
			report.Kernels = earlier.Kernels
		}
		return report, err
	case r.history.earlier == nil && r.tentative():
		return nil, errNotContinued
	}
	return nil, r.checkErrors(done.Errors, done.FirstError)
}

// follow says how the job differs from an earlier one. If it does not, the run takes over from that.
func (r *run) follow(ctx context.Context, text []byte) (changed string, err error) {
	earlier, err := readRecord(text)
	if err != nil {
		return err.Error(), nil //nolint:nilerr // It is another job's.
	}
	m := r.model
	changes := r.settingChanges(earlier)
	if len(changes) == 0 {
		m, err = r.modelAtCommit(ctx, earlier)
		if err != nil {
			return "", err
		}
	}
	if differ(earlier.Revision, m.Text.Checkpoint.Revision()) {
		changes = append(changes, fmt.Sprintf("the model was %s@%s", earlier.Model, earlier.Revision))
	}
	if len(changes) > 0 {
		return strings.Join(changes, "; "), nil
	}
	rec := &r.history.record
	identity := modelIdentity{hash: rec.ModelHash, digest: rec.ModelDigest}
	if identity.hash == "" || m != r.model {
		identity, err = identify(ctx, m, r.runsModel())
		if err != nil {
			return "", err
		}
	}
	if identity.digest != earlier.ModelDigest || differ(identity.hash, earlier.ModelHash) {
		return fmt.Sprintf("the model's files differ from those of %s when the job began", earlier.Model), nil
	}
	if r.history.earlier != nil { // The journal's record came first, and is later than the output's.
		return "", nil
	}
	rec.ModelHash = identity.hash
	rec.ModelDigest = identity.digest
	return "", r.takeOver(m, earlier)
}

func (r *run) settingChanges(earlier *record) []string {
	changes := r.history.record.changes(earlier)
	was, is := earlier.Started, r.history.record.Started
	if !r.Started.IsZero() && !was.IsZero() && !was.Equal(is) {
		change := fmt.Sprintf("--started was %s and is now %s", was.Format(time.RFC3339), is.Format(time.RFC3339))
		changes = append(changes, change)
	}
	kernels := r.model.Options.Kernels
	if r.runsModel() && r.model.NamedKernels && kernels != earlier.Kernels && !r.AllowMixed {
		const change = "it ran with %s and now has %s, which needs --allow-mixed"
		changes = append(changes, fmt.Sprintf(change, spellKernels(earlier.Kernels), spellKernels(kernels)))
	}
	return changes
}

// modelAtCommit returns the run's model as the job began with it, if its branch has moved on since.
func (r *run) modelAtCommit(ctx context.Context, earlier *record) (*engine.Model, error) {
	name, branch := r.model.HubName()
	moved := earlier.Revision != "" && earlier.Revision != r.model.Text.Checkpoint.Revision()
	if !moved || name != earlier.Model || branch != earlier.Branch {
		return r.model, nil
	}
	m, err := r.model.Reopen(ctx, name+"@"+earlier.Revision)
	if err != nil {
		return nil, fmt.Errorf("the job in %s began with an earlier commit: %w", r.Output, err)
	}
	r.history.reopened = append(r.history.reopened, m)
	return m, nil
}

// takeOver makes the run the continuation of an earlier one, on the given model.
func (r *run) takeOver(m *engine.Model, earlier *record) (err error) {
	if m != r.model {
		r.spec, err = m.Prepare(r.task)
		if err != nil {
			return err
		}
	}
	r.model, err = m.Preferring(earlier.Kernels)
	if err != nil {
		return err
	}
	r.call.Use(r.model, r.spec)
	r.history.earlier = earlier
	r.history.record.Mixed = earlier.Mixed
	if !earlier.Started.IsZero() {
		r.history.record.Started = earlier.Started
	}
	return nil
}

// earlierKernels is those of the rows that the job resumes or reuses, where that decides its device, or else "".
func (r *run) earlierKernels(ctx context.Context) string {
	if r.history.earlier != nil {
		return r.history.earlier.Kernels
	}
	if r.Reuse == "" || r.AllowMixed || !r.model.ChoosesDevice() {
		return ""
	}
	// A fault in that output is reported when its rows are matched.
	stored, err := sinks.OpenStored(ctx, r.Reuse, r.Publisher)
	if err != nil {
		return ""
	}
	reused, err := readRecord(stored.Record)
	if err != nil {
		return ""
	}
	return reused.Kernels
}

// A modelIdentity is what a record holds of a model's files.
type modelIdentity struct{ hash, digest string }

func identityOf(ctx context.Context, checkpoint *loader.Checkpoint) (identity modelIdentity, err error) {
	identity.hash, err = checkpoint.Hash(ctx)
	if err != nil {
		return identity, err
	}
	var size int64
	for _, t := range checkpoint.Tensors() {
		size += t.Bytes
	}
	// The digest takes three reads of each tensor, and covers nothing that the hash does not.
	digest := func() (string, error) { return checkpoint.Digest(ctx) }
	identity.digest, err = filehash.Derived("digest of "+identity.hash, size, digest)
	return identity, err
}

// identify reads a model's files as they are now, with or without its weights.
func identify(ctx context.Context, m *engine.Model, weights bool) (modelIdentity, error) {
	if !weights {
		return identityOf(ctx, m.Text.Checkpoint)
	}
	checkpoint, err := m.OpenWeights(ctx)
	if err != nil {
		return modelIdentity{}, err
	}
	identity, err := identityOf(ctx, checkpoint)
	return identity, errors.Join(err, checkpoint.Close())
}

// Fingerprint names all of a model that can change a bit of a result.
func Fingerprint(ctx context.Context, m *engine.Model) (_ string, err error) {
	ctx, release := m.Within(ctx)
	defer release(&err)
	if err := m.Closed(); err != nil {
		return "", err
	}
	m, err = m.OnChosenDevice(ctx)
	if err != nil {
		return "", err
	}
	identity, err := identify(ctx, m, true)
	if err != nil {
		return "", err
	}
	if adapter := m.AdapterHash(); adapter != "" {
		identity.hash += ", adapter " + adapter
	}
	o := &m.Options
	return fmt.Sprintf("%s, %s, %s, numerics %d/%s, max-context %d, step %q", identity.hash, o.Precision, o.Kernels,
		numericsVersion, o.On.Traits().Numerics, o.MaxContext, stepHash(m)), nil
}

// checkNumerics keeps a resumed job from mixing rows that could differ in their bits.
func (r *run) checkNumerics() error {
	rec, earlier := &r.history.record, r.history.earlier
	rec.Numerics = numerics(r.call.Lane())
	if earlier == nil || earlier.Numerics == rec.Numerics {
		return nil
	}
	if !r.AllowMixed {
		return usage.Errorf("output %s was begun with %s and the numerics %s, "+
			"and this device and version of Sluice have %s: pass --allow-mixed to continue with results "+
			"that may differ in their last bits, or delete it and %s to start again",
			r.Output, spellKernels(earlier.Kernels), earlier.Numerics, rec.Numerics, r.output.JournalDir())
	}
	rec.noteMixed(earlier.Numerics)
	return nil
}

func (r *record) noteMixed(numerics string) {
	if !slices.Contains(r.Mixed, numerics) {
		r.Mixed = append(r.Mixed, numerics)
	}
}

// spellKernels gives the flag that asks for a record's kernels.
func spellKernels(kernels string) string {
	if kernels == engine.GPUKernels || kernels == "cpu" { // A device that the program opened has only its own name.
		return "--device " + kernels
	}
	return "--kernels " + kernels
}

// checkpoint has the bytes that the job's rows come from.
func (r *run) checkpoint() *loader.Checkpoint {
	if lane := r.call.Lane(); lane != nil {
		return lane.Checkpoint()
	}
	return r.model.Text.Checkpoint
}

// begin completes the record, and gives it to the output. Only now is other work replaced.
func (r *run) begin(ctx context.Context) error {
	if r.prints() {
		return nil
	}
	rec := r.history.record
	identity, err := identityOf(ctx, r.checkpoint())
	if err != nil {
		return err
	}
	if differ(identity.hash, rec.ModelHash) {
		return fmt.Errorf("model %s: its files changed after it was loaded: open it again", r.model.Text.Name)
	}
	rec.Model = r.model.Text.Checkpoint.Name()
	rec.Revision = r.model.Text.Checkpoint.Revision()
	rec.Kernels = r.model.Options.Kernels
	rec.ModelHash = identity.hash
	rec.ModelDigest = identity.digest
	rec.NewDefaults = !r.legacy() && r.differsUnderLegacy()
	if !r.input.timed {
		rec.Started = time.Time{}
	}
	text, err := json.Marshal(rec)
	if err != nil {
		return err
	}
	r.output.Count = r.counter()
	r.output.KeepParts = r.reusesOutput()
	return r.output.Begin(ctx, text)
}
