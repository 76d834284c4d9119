package sluice

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/loader"
)

// prepare finds what an earlier run of the job has done, and takes over its model's
// commit, its kernels and its time. The report is nil unless nothing is left to do.
func (j *openJob) prepare(ctx context.Context) (_ *Report, err error) {
	if j.record.InputHash, err = j.input.Reader.Hash(ctx); err != nil {
		return nil, err
	}
	if j.record.InputDigest, err = j.input.Reader.Digest(ctx); err != nil {
		return nil, err
	}
	if j.record.GroupsDigest, err = j.input.Reader.GroupsDigest(ctx); err != nil {
		return nil, err
	}
	var trouble error // with the model, and not with the call
	done, finished, err := j.output.Prepare(ctx, j.layout, j.Overwrite, func(earlier []byte) (changed string, _ error) {
		changed, trouble = j.follow(ctx, earlier)
		return changed, trouble
	})
	switch j.resumed = done; {
	case trouble != nil:
		return nil, trouble
	case err != nil:
		return nil, usage(ctx, err)
	case finished:
		report, err := j.report(done)
		report.AlreadyFinished = true
		return report, err
	}
	if j.earlier == nil && j.tentative() {
		return nil, errNotContinued
	}
	j.input.Done, j.input.Left = j.output.Done, j.input.Count-done.Rows
	return nil, j.checkErrors(done.Errors, done.FirstError)
}

// follow says how the job differs from an earlier one. It changes j only if it does not.
func (j *openJob) follow(ctx context.Context, text []byte) (changed string, err error) {
	earlier, err := readRecord(text)
	if err != nil {
		return err.Error(), nil //nolint:nilerr // it is another job's
	}
	m, changes := j.model, j.record.changes(earlier)
	if was, is := earlier.Started, j.record.Started; !j.Started.IsZero() && !was.IsZero() && !was.Equal(is) {
		changes = append(changes, fmt.Sprintf("--started was %s and is now %s", was.Format(time.RFC3339), is.Format(time.RFC3339)))
	}
	if j.recipe.task != nil && !m.autoKernels && m.options.Kernels != earlier.Kernels && !j.AllowMixed {
		changes = append(changes, fmt.Sprintf("it ran with %s and now has %s, which needs --allow-mixed", spellKernels(earlier.Kernels), spellKernels(m.options.Kernels)))
	}
	// The branch has moved on since the job began.
	if name, branch := m.hubName(); len(changes) == 0 && name == earlier.Model && branch == earlier.Branch && m.small.Revision() != earlier.Revision && earlier.Revision != "" {
		if m, err = m.open(ctx, name+"@"+earlier.Revision); err != nil {
			return "", fmt.Errorf("the job in %s began with an earlier commit: %w", j.Output, err)
		}
		j.reopened = append(j.reopened, m)
	}
	if was, is := earlier.Revision, m.small.Revision(); differ(was, is) {
		changes = append(changes, fmt.Sprintf("the model was %s@%s", earlier.Model, was))
	}
	if len(changes) > 0 {
		return strings.Join(changes, "; "), nil
	}
	identity := modelIdentity{hash: j.record.ModelHash, digest: j.record.ModelDigest}
	if identity.hash == "" || m != j.model {
		if identity, err = m.identify(ctx, j.recipe.task != nil); err != nil {
			return "", err
		}
	}
	if identity.digest != earlier.ModelDigest || differ(identity.hash, earlier.ModelHash) {
		return fmt.Sprintf("the model's files differ from those of %s when the job began", earlier.Model), nil
	}
	if j.earlier != nil { // the journal's record is later than the output's
		return "", nil
	}
	if m != j.model {
		if j.recipe, err = j.recipeFor(m); err != nil {
			return "", err
		}
	}
	if m.autoKernels && slices.Contains(cpu.KernelSets(), earlier.Kernels) {
		same := *m
		if same.device, err = cpu.New(earlier.Kernels, m.options.Threads); err != nil {
			return "", err
		}
		same.options.Kernels, m = earlier.Kernels, &same
	}
	j.model = m
	j.earlier = earlier
	j.record.ModelHash = identity.hash
	j.record.ModelDigest = identity.digest
	j.record.Mixed = earlier.Mixed
	if !earlier.Started.IsZero() {
		j.record.Started = earlier.Started
	}
	return "", nil
}

// A modelIdentity is what a record holds of a model's files.
type modelIdentity struct{ hash, digest string }

func identityOf(ctx context.Context, checkpoint *loader.Checkpoint) (identity modelIdentity, err error) {
	if identity.hash, err = checkpoint.Hash(ctx); err != nil {
		return identity, err
	}
	identity.digest, err = checkpoint.Digest(ctx)
	return identity, err
}

// identify reads the model's files as they are now, with or without its weights.
func (m *Model) identify(ctx context.Context, weights bool) (modelIdentity, error) {
	if !weights {
		return identityOf(ctx, m.small)
	}
	checkpoint, err := m.openWeights(ctx)
	if err != nil {
		return modelIdentity{}, err
	}
	identity, err := identityOf(ctx, checkpoint)
	return identity, errors.Join(err, checkpoint.Close())
}

// checkNumerics keeps a resumed job from mixing rows that could differ in their bits.
func (j *openJob) checkNumerics() error {
	rec, earlier := &j.record, j.earlier
	if rec.Numerics = numerics(j.lane); earlier == nil || earlier.Numerics == rec.Numerics {
		return nil
	}
	if !j.AllowMixed {
		return usagef("output %s was begun with %s and the numerics %s, and this device and version of Sluice have %s: "+
			"pass --allow-mixed to continue with results that may differ in their last bits, or delete it and %s to start again",
			j.Output, spellKernels(earlier.Kernels), earlier.Numerics, rec.Numerics, j.output.Dir())
	}
	if !slices.Contains(rec.Mixed, earlier.Numerics) {
		rec.Mixed = append(rec.Mixed, earlier.Numerics)
	}
	return nil
}

// spellKernels gives the flag that asks for a record's kernels.
func spellKernels(kernels string) string {
	if kernels == "cuda" {
		return "--device cuda"
	}
	return "--kernels " + kernels
}

// checkpoint has the bytes that the job's rows come from.
func (j *openJob) checkpoint() *loader.Checkpoint {
	if j.lane != nil {
		return j.lane.Checkpoint()
	}
	return j.model.small
}

// begin completes the record, and gives it to the output. Only now is other work replaced.
func (j *openJob) begin(ctx context.Context) (err error) {
	rec, m := j.record, j.model
	rec.Model, rec.Revision, rec.Kernels = m.small.Name(), m.small.Revision(), m.options.Kernels
	identity, err := identityOf(ctx, j.checkpoint())
	if err != nil {
		return err
	}
	if differ(identity.hash, rec.ModelHash) {
		return fmt.Errorf("model %s: its files changed after it was loaded: open it again", m.name)
	}
	rec.ModelHash = identity.hash
	rec.ModelDigest = identity.digest
	rec.NewDefaults = !m.legacy && j.differsUnderLegacy()
	if !j.timed {
		rec.Started = time.Time{}
	}
	text, err := json.Marshal(rec)
	if err != nil {
		return err
	}
	j.output.Count = j.counter()
	return j.output.Begin(ctx, text)
}

// An UnfinishedError is the error of a job that stopped with some of its rows
// saved. The same job, run again, computes only the others.
type UnfinishedError struct {
	Rows, Total int64
	Err         error // why it stopped
}

func (e *UnfinishedError) Error() string {
	return fmt.Sprintf("%v (%d of %d rows are saved)", e.Err, e.Rows, e.Total)
}

func (e *UnfinishedError) Unwrap() error { return e.Err }
