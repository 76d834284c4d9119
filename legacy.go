package sluice

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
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

// files has the model's small files. With the legacy defaults, one that the hub's cache never looked for is absent.
func (m *Model) files() fs.FS {
	if m.legacy {
		return m.small.CachedFiles()
	}
	return m.small.Files()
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

// differsUnderLegacy reports whether the legacy defaults could give the job other columns, or
// another result for a row that works with both. If not, its shards can be merged with those that
// have them. A shard does not see the others' rows, so this goes by what any row could hold.
func (j *openJob) differsUnderLegacy() bool {
	return j.inputDiffersUnderLegacy() || j.promptsDifferUnderLegacy() || j.lane != nil && j.resultsDifferUnderLegacy()
}

// inputDiffersUnderLegacy leaves out another set of files or number of rows, which a record shows by itself.
func (j *openJob) inputDiffersUnderLegacy() bool {
	spelled, _ := j.find(j.wanted()) // The columns were found when the job was opened.
	if sinks.IsJSONL(j.Output) {
		spelled = j.input.Reader.Schema().Columns()
	}
	return j.input.Reader.DiffersUnderLegacy() || slices.ContainsFunc(spelled, table.Column.DiffersUnderLegacy)
}

func (j *openJob) promptsDifferUnderLegacy() bool {
	form, tokenizer := j.recipe.form, j.model.tokenizer
	column, _ := j.input.Reader.Schema().Column(j.Column)
	cutsStart := j.Truncate && form.whole && tokenizer != nil && tokenizer.TruncationSide() == "left"
	return column.Messages() || strings.Contains(j.System, "{{") || form.input.Lower || cutsStart
}

func (j *openJob) resultsDifferUnderLegacy() bool {
	m, r := j.model, j.recipe
	if r.reserve == stages.Rest { // Any request of a batch may have messages or stop strings.
		return true
	}
	if g, generates := r.settings.(Generation); generates && (len(g.Stop) > 0 || m.generationDiffersUnderLegacy()) {
		return true
	}
	former, err := j.recipeFor(m.withLegacyDefaults())
	if err != nil || !reflect.DeepEqual(former.form, r.form) || former.lane != r.lane || former.scaling != r.scaling {
		return true
	}
	options := r.lane
	options.Step = m.step
	return execute.DiffersUnderLegacy(j.lane.Checkpoint(), j.lane.Context(), options)
}

// isPipe reports whether an input can be read only once.
func isPipe(input string) bool {
	info, err := os.Stat(input)
	return input == "-" || err == nil && !info.IsDir() && !info.Mode().IsRegular()
}
