package e2e

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/filehash"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/prefetch"
)

// withLargeEmbeddings copies the tiny model with four times the embedding rows, which is too
// many to be sampled whole. If tuned, it swaps two of them that lie between the samples.
func withLargeEmbeddings(t *testing.T, tuned bool) string {
	type entry struct {
		Type    string `json:"dtype"`
		Shape   []int  `json:"shape"`
		Offsets [2]int `json:"data_offsets"`
	}
	dir := copyTiny(t, t.TempDir())
	file := must(os.ReadFile(filepath.Join(dir, "model.safetensors")))
	start := 8 + binary.LittleEndian.Uint64(file)
	var header map[string]*entry
	check(t, json.Unmarshal(file[8:start], &header))
	delete(header, "__metadata__")
	var config map[string]any
	check(t, json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "config.json"))), &config))

	var data []byte
	for _, name := range slices.Sorted(maps.Keys(header)) {
		e := header[name]
		tensor := file[start:][e.Offsets[0]:e.Offsets[1]]
		if name == "model.embed_tokens.weight" {
			row := len(tensor) / e.Shape[0]
			quarter := len(tensor)
			tensor = bytes.Repeat(tensor, 4)
			e.Shape[0] *= 4
			config["vocab_size"] = e.Shape[0]
			if tuned {
				copy(tensor[quarter:], slices.Concat(tensor[row:2*row], tensor[:row]))
			}
		}
		e.Offsets = [2]int{len(data), len(data) + len(tensor)}
		data = append(data, tensor...)
	}
	text := must(json.Marshal(header))
	file = slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)
	check(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), file, 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), must(json.Marshal(config)), 0o600))
	return dir
}

// editInPlace replaces a file's bytes with as many others, and keeps its modification time.
func editInPlace(path string, data []byte) error {
	info := must(os.Stat(path))
	f := must(os.OpenFile(path, os.O_WRONLY, 0))
	_, err := f.Write(data)
	return errors.Join(err, f.Close(), os.Chtimes(path, info.ModTime(), info.ModTime()))
}

// withOtherWeights changes the second half of a weight file, in which there is no header.
func withOtherWeights(file []byte) []byte {
	other := slices.Clone(file)
	for i := len(other) / 2; i < len(other)*3/4; i += 64 {
		other[i] ^= 1
	}
	return other
}

func TestModelsThatDifferInTwoEmbeddingRowsAreNeverMixed(t *testing.T) {
	base := withLargeEmbeddings(t, false)
	tuned := withLargeEmbeddings(t, true)
	sample := func(dir string) string {
		c := must(loader.Open(t.Context(), dir, loader.Options{}))
		defer c.Close() //nolint:errcheck // only read
		return must(c.Digest(t.Context()))
	}
	if sample(base) != sample(tuned) {
		t.Fatal("a sample tells the models apart, so this would not show that every byte counts")
	}

	c := unfinished(t, base, sluice.Options{})
	c.model = tuned
	c.wantRefusal(t, "the model's files differ")
	c.model = withLargeEmbeddings(t, false)
	if r := c.mustRun(t); r.RowsResumed != 3 {
		t.Errorf("a copy of the model resumed %d rows", r.RowsResumed)
	}
	c.model = tuned
	c.wantRefusal(t, "the model's files differ")

	c = sharded(t)
	c.model = base
	first := c.shard(t, 0, 2, "a.parquet")
	c.model = tuned
	shards := []string{first, c.shard(t, 1, 2, "b.parquet")}
	_, err := sluice.Merge(t.Context(), shards, filepath.Join(t.TempDir(), "all.parquet"), sluice.MergeOptions{})
	wantUsage(t, err, "is not the same as")
}

func TestWeightsThatChangeWhileTheyStreamFailTheJob(t *testing.T) {
	cp := func(path string, data []byte) error { return os.WriteFile(path, data, 0o600) }
	streamed := policy(prefetch.WithHostBudget(0))
	for name, c := range map[string]struct {
		source, file string
		policy       prefetch.Policy
		write        func(path string, data []byte) error
	}{
		"cp":        {tiny, "model.safetensors", streamed, cp},
		"time kept": {tiny, "model.safetensors", streamed, editInPlace},
		"experts":   {mixtral, "model.safetensors", policy(prefetch.WithBankBudget(3 * expertBytes)), editInPlace},
		"GGUF":      {"testdata/gguf", "llama.gguf", streamed, editInPlace},
		"pack":      {tiny, "model.pack", streamed, cp},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			check(t, os.CopyFS(dir, os.DirFS(c.source)))
			path := filepath.Join(dir, c.file)
			job := call{model: path, Job: jobOf(t, randomPrompts(12, 100)...)}
			job.Policy = c.policy
			job.Generation = sluice.Generation{MaxTokens: 30, IgnoreEOS: true, TokenIDs: true, Logprobs: true}
			switch filepath.Ext(path) {
			case ".safetensors":
				job.model = dir
			case ".pack":
				source := must(loader.Open(t.Context(), dir, loader.Options{}))
				check(t, errors.Join(loader.Pack(t.Context(), source, nil, path, nil), source.Close()))
			}
			original := must(os.ReadFile(path))
			job.mustRun(t)
			want := results(t, job.Job)
			check(t, os.Remove(job.Output))

			// The limit makes the job last for seconds, and the first report comes long before that.
			slow := job
			slow.ReadLimit = 4 * int64(len(original))
			var once sync.Once
			slow.Progress = func(sluice.Progress) {
				once.Do(func() { _ = c.write(path, withOtherWeights(original)) })
			}
			if _, err := slow.run(t); !errors.Is(err, filehash.ErrChanged) || !strings.Contains(err.Error(), c.file) {
				t.Fatalf("got %v", err)
			}

			check(t, cp(path, original))
			job.Overwrite = false
			job.mustRun(t)
			if !reflect.DeepEqual(results(t, job.Job), want) {
				t.Error("the job kept a row that was made from other weights")
			}
		})
	}
}

func TestAnEditToAFileThatIsNotReadAgainFailsTheJob(t *testing.T) {
	for name, edit := range map[string]func([]byte) []byte{
		"model.safetensors":     withOtherWeights,
		"tokenizer_config.json": bytes.ToUpper,
	} {
		for _, renamed := range []bool{false, true} {
			dir := copyTiny(t, t.TempDir())
			path := filepath.Join(dir, name)
			original := must(os.ReadFile(path))
			job := call{model: dir, Job: jobOf(t, "one", "")}
			job.Generation = sluice.Generation{MaxTokens: 1}
			// The empty row is logged as it is written, which is after the model is loaded.
			job.Logger = slog.New(slog.NewTextHandler(onWrite(func() {
				if renamed {
					_ = os.WriteFile(path+".new", edit(original), 0o600)
					_ = os.Rename(path+".new", path)
				} else {
					_ = editInPlace(path, edit(original))
				}
			}), &slog.HandlerOptions{Level: slog.LevelWarn}))
			_, err := job.run(t)
			if renamed {
				check(t, err)
				continue
			}
			if !errors.Is(err, filehash.ErrChanged) || !strings.Contains(err.Error(), name) {
				t.Fatalf("with %s edited: %v", name, err)
			}
			if _, err := os.Stat(job.Output); err == nil {
				t.Errorf("with %s edited, it wrote an output", name)
			}
			check(t, editInPlace(path, original))
			job.Logger = nil
			if r := job.mustRun(t); r.RowsResumed == 0 {
				t.Errorf("with %s put back, no row was resumed", name)
			}
		}
	}
}

// onWrite is a writer that only calls itself.
type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestAJobOutlastsChangesThatLeaveItsBytesAlone(t *testing.T) {
	dir := copyTiny(t, t.TempDir())
	weights := filepath.Join(dir, "model.safetensors")
	job := call{model: dir, Job: jobOf(t, randomPrompts(5, 100)...)}
	job.Policy = policy(prefetch.WithHostBudget(0))
	job.Generation = sluice.Generation{MaxTokens: 3, Logprobs: true}
	job.mustRun(t)
	want := results(t, job.Job)
	check(t, os.Remove(job.Output))

	// This is called after the files are hashed, and before any weight is loaded.
	job.Reclaim = sync.OnceFunc(func() {
		check(t, os.Chmod(job.Inputs[0], 0o400))
		check(t, os.Link(weights, filepath.Join(dir, "backup")))
		check(t, os.WriteFile(weights+".new", withOtherWeights(must(os.ReadFile(weights))), 0o600))
		check(t, os.Rename(weights+".new", weights))
	})
	job.mustRun(t)
	if !reflect.DeepEqual(results(t, job.Job), want) {
		t.Error("the rows are not those of the weights that the job began with")
	}
}

func TestALoadedModelRecordsTheBytesThatItUses(t *testing.T) {
	dir := copyTiny(t, t.TempDir())
	weights := filepath.Join(dir, "model.safetensors")
	m := open(t, dir, sluice.Options{})
	g := sluice.Generation{MaxTokens: 3, Logprobs: true}
	first := jobOf(t, "one", "two")
	must(m.Run(t.Context(), first, g))

	check(t, os.WriteFile(weights+".new", withOtherWeights(must(os.ReadFile(weights))), 0o600))
	check(t, os.Rename(weights+".new", weights))
	second := call{model: tiny, Job: jobOf(t, "one", "two"), Generation: g}
	second.Overwrite = false
	must(m.Run(t.Context(), second.Job, g))
	if !reflect.DeepEqual(results(t, second.Job), results(t, first)) || !second.mustRun(t).AlreadyFinished {
		t.Error("the second job is not that of the weights that were loaded")
	}
	second.model = dir
	second.wantRefusal(t, "the model's files differ")
}

func TestSmallFilesThatChangeAfterOpenFailTheJob(t *testing.T) {
	for _, name := range []string{"config.json", "tokenizer.json", "tokenizer_config.json", "generation_config.json"} {
		dir := copyTiny(t, t.TempDir())
		m := open(t, dir, sluice.Options{})
		path := filepath.Join(dir, name)
		check(t, os.WriteFile(path, append(must(os.ReadFile(path)), '\n'), 0o600))
		_, err := m.Run(t.Context(), jobOf(t, "one"), sluice.Generation{MaxTokens: 1})
		if err == nil || !strings.Contains(err.Error(), "changed") {
			t.Errorf("with %s changed: %v", name, err)
		}
	}
}

func TestShardsOfParquetInputsWithEqualFootersDoNotMerge(t *testing.T) {
	type row struct {
		In      string `parquet:"in"`
		Padding string `parquet:"padding"`
	}
	// The rows that differ are past the start, which is sampled, and within each group's statistics.
	write := func(middle string) (path string, footer []byte) {
		var file bytes.Buffer
		w := parquet.NewGenericWriter[row](&file, parquet.MaxRowsPerRowGroup(3), parquet.SkipPageBounds("padding"))
		must(
			w.Write([]row{{"a", strings.Repeat(" ", 4<<20)}, {"b", ""}, {"z", ""}, {"a", ""}, {middle, ""}, {"z", ""}}),
		)
		check(t, w.Close())
		path = filepath.Join(t.TempDir(), "in.parquet")
		data := file.Bytes()
		check(t, os.WriteFile(path, data, 0o600))
		return path, data[len(data)-8-int(binary.LittleEndian.Uint32(data[len(data)-8:])):]
	}
	one, footer := write("m")
	other, otherFooter := write("n")
	if !bytes.Equal(footer, otherFooter) {
		t.Fatal("the footers differ")
	}
	c := sharded(t)
	c.Keep = []string{"in"}
	shardOf := func(input string, index int) string {
		c.Inputs = []string{input}
		return c.shard(t, index, 2, fmt.Sprint(index, ".parquet"))
	}
	merge := func(shards ...string) error {
		_, err := sluice.Merge(t.Context(), shards, filepath.Join(t.TempDir(), "all.parquet"), sluice.MergeOptions{})
		return err
	}
	first := shardOf(one, 0)
	check(t, merge(first, shardOf(one, 1)))
	wantUsage(t, merge(first, shardOf(other, 1)), "input")
}

func TestAnInputThatIsEditedInPlaceFailsTheJob(t *testing.T) {
	for _, moment := range []string{"before its rows are read", "while they are computed"} {
		job := call{model: tiny, Job: jobOf(t, "old one", "old two")}
		job.Generation = sluice.Generation{MaxTokens: 8, IgnoreEOS: true}
		edited := bytes.ReplaceAll(must(os.ReadFile(job.Inputs[0])), []byte("old"), []byte("new"))
		edit := sync.OnceFunc(func() { _ = editInPlace(job.Inputs[0], edited) })
		if moment == "before its rows are read" {
			job.Reclaim = edit
		} else {
			job.Policy = policy(prefetch.WithHostBudget(0))
			job.ReadLimit = 2 << 20 // The job lasts well past its first report.
			job.Progress = func(sluice.Progress) { edit() }
		}
		_, err := job.run(t)
		if !errors.Is(err, filehash.ErrChanged) || !strings.Contains(err.Error(), "in.jsonl") {
			t.Errorf("edited %s: %v", moment, err)
		}
		if _, err := os.Stat(job.Output); err == nil {
			t.Errorf("edited %s, it wrote an output", moment)
		}
	}
}
