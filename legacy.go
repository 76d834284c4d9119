package sluice

import (
	"context"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/lanes"
	"github.com/sluice/sluice/internal/sinks"
)

// errNotContinued ends an attempt with the legacy defaults, once the job has turned out
// not to be the one that began with them.
var errNotContinued = errors.New("the output has the unfinished work of another job, by an earlier Sluice")

// withDefaults calls attempt with the model as the job is to see it. The defaults decide
// how the input is read, and the input decides whether this is the job that the output
// began with. So a job that might be is tried with that job's defaults first.
func (m *Model) withDefaults(ctx context.Context, job *Job, output *sinks.Output, attempt func(*Model) error) error {
	if !job.Legacy && !mayContinueLegacy(ctx, job, output) {
		return attempt(m)
	}
	err := attempt(m.withLegacyDefaults())
	switch {
	case !errors.Is(err, errNotContinued):
		return err
	case slices.ContainsFunc(job.Inputs, isPipe):
		return usagef("output %s: %w: delete it and %s, and run the job again", job.Output, err, output.Dir())
	}
	return attempt(m)
}

func (m *Model) withLegacyDefaults() *Model {
	legacy := *m
	legacy.legacy = true
	return &legacy
}

func mayContinueLegacy(ctx context.Context, job *Job, output *sinks.Output) bool {
	if output == nil {
		return false
	}
	text, finished := output.Earlier(ctx)
	earlier, err := readRecord(text)
	return err == nil && earlier.Legacy && (!finished || !job.Overwrite)
}

// tentative reports whether the job has the legacy defaults only in case it continues
// the work that is in its output.
func (j *openJob) tentative() bool { return j.model.legacy && !j.Legacy }

// differsUnderLegacy reports whether the legacy defaults would give the job other columns,
// prompts or arithmetic. If not, its shards can be merged with those that have them.
func (j *openJob) differsUnderLegacy() bool {
	m, r := j.model, j.recipe
	if len(j.input.Reader.Partitions()) > 0 || strings.Contains(j.System, "{{") {
		return true
	}
	if j.lane == nil {
		return false
	}
	generates := r.reserve != 0 && r.labels == 0
	if generates && m.generationDiffersUnderLegacy() {
		return true
	}
	former, err := j.recipeFor(m.withLegacyDefaults())
	if err != nil || !reflect.DeepEqual(former.form, r.form) || former.lane != r.lane {
		return true
	}
	options := r.lane
	options.Step = m.step
	return lanes.DiffersUnderLegacy(j.lane.Checkpoint(), j.lane.Context(), options)
}

// isPipe reports whether an input can be read only once.
func isPipe(input string) bool {
	info, err := os.Stat(input)
	return input == "-" || err == nil && !info.IsDir() && !info.Mode().IsRegular()
}
