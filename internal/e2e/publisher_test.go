package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sinks"
)

// A memoryBucket is a publisher that holds its files by name.
type memoryBucket map[string][]byte

type memoryFile struct{ *bytes.Reader }

func (memoryFile) Close() error { return nil }

func (b memoryBucket) Put(_ context.Context, name string, content *io.SectionReader, replace bool) (err error) {
	if b[name] != nil && !replace {
		return fs.ErrExist
	}
	b[name], err = io.ReadAll(content)
	return err
}

func (b memoryBucket) Open(_ context.Context, name string) (sinks.File, error) {
	if b[name] == nil {
		return nil, fs.ErrNotExist
	}
	return memoryFile{bytes.NewReader(b[name])}, nil
}

func (b memoryBucket) List(_ context.Context, folder string) (names []string, _ error) {
	for name := range b {
		names = append(names, strings.TrimPrefix(name, folder))
	}
	return names, nil
}

func (b memoryBucket) Remove(_ context.Context, name string) error {
	delete(b, name)
	return nil
}

func TestAJobWithAPublisherContinuesAndHasALocalJobsBytes(t *testing.T) {
	model := open(t, tiny, sluice.Options{})
	task := sluice.Generation{MaxTokens: 2}
	for output, file := range map[string]string{"out.jsonl": "out.jsonl", "out/": "out/part-00000.parquet"} {
		job := jobOf[any](t, "one", "two", nil, "four")
		job.Overwrite = false
		local := t.TempDir() + "/"
		job.Output = local + output
		must(model.Run(t.Context(), job, task))

		bucket := memoryBucket{}
		job.Output = "memory://bucket/" + output
		job.Publisher = bucket
		_, err := model.Run(t.Context(), job, task)
		if _, ok := errors.AsType[*sluice.UsageError](err); !ok || !strings.Contains(err.Error(), "WorkDir") {
			t.Errorf("%s: without a work folder, got %v", output, err)
		}

		job.WorkDir = filepath.Join(t.TempDir(), "work")
		job.MaxErrors = new(int64(0))
		_, err = model.Run(t.Context(), job, task)
		stopped, ok := errors.AsType[*sluice.UnfinishedError](err)
		if !ok {
			t.Fatalf("%s: got %v", output, err)
		}

		job.MaxErrors = nil
		if report := must(model.Run(t.Context(), job, task)); report.RowsResumed != stopped.Rows {
			t.Errorf("%s: %d rows were resumed, of %d that were saved", output, report.RowsResumed, stopped.Rows)
		}
		if !bytes.Equal(bucket["memory://bucket/"+file], must(os.ReadFile(local+file))) {
			t.Errorf("%s differs from a local job's", output)
		}
		if !must(model.Run(t.Context(), job, task)).AlreadyFinished {
			t.Errorf("%s was written again", output)
		}
	}
}
