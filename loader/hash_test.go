package loader_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/filehash"
	"github.com/sluice/sluice/internal/layout"
	"github.com/sluice/sluice/loader"
)

func hash(t testing.TB, name string, o loader.Options) string {
	t.Helper()
	sum, err := open(t, name, o).Hash(t.Context())
	check(t, err)
	return sum
}

func TestDigestsAreThoseOfTheFirstRelease(t *testing.T) {
	// These are from the footers of its outputs.
	for name, want := range map[string]string{
		"../testdata/models/gqa": "177b03f60205d77d57ac4cd63cfab26e",
		ggufPath("embedder"):     "47f86c4313190960202d9bfbb2469165",
		ggufPath("gemma3"):       "20a9b9f9663565baf430872861910c00",
		ggufPath("gpt2"):         "4176ea28a66550ba83e871cb8c9fd58f",
		ggufPath("llama"):        "632deaf02224309a5ea7fe91a6847cfa",
		ggufPath("qwen2"):        "6f570ac293ad8a955eb9ab738d9ee3ee",
		ggufPath("qwen3moe"):     "0889a5c02f9f0c25a5494d7cd1bc78b0",
		ggufPath("quantised"):    "000515fa46f8ba03d8987e2d6a435bd8",
	} {
		if got := digest(t, name, loader.Options{}); got != want {
			t.Errorf("%s has digest %s, want %s", name, got, want)
		}
	}
	if got := digest(
		t,
		"../testdata/models/gqa",
		loader.Options{SkipWeights: true},
	); got != "0049560e36764070eaa018a381bd3682" {
		t.Errorf("without weights the digest is %s", got)
	}
	newer := folder(t, "single", map[string]string{"2_Normalize/config.json": "{}", layout.Adapter: "{}"})
	if digest(t, newer, loader.Options{}) != digest(t, "testdata/single", loader.Options{}) {
		t.Error("a file that the release did not know changes the digest")
	}
}

func TestHashIgnoresHowAModelIsStored(t *testing.T) {
	// Unfinished jobs store hashes, so this one must stay as it is.
	const want = "595a9f7730826ea2c11a2245184e1cc6"
	for _, name := range []string{
		"testdata/single", "testdata/sharded", "testdata/version1.pack",
		packed(t, "testdata/single", "ones", "embed"),
		folder(t, "single", map[string]string{"README.md": "# A model"}),
	} {
		// At a byte a second, a read under the limit would outlast the test.
		if got := hash(t, name, loader.Options{ReadLimit: 1}); got != want {
			t.Errorf("%s has hash %s, want %s", name, got, want)
		}
	}
	whole := hash(t, ggufPath("qwen2"), loader.Options{})
	if hash(t, packed(t, ggufPath("qwen2")), loader.Options{}) != whole ||
		hash(t, ggufPath(ggufShards[1]), loader.Options{}) != hash(t, ggufPath("llama"), loader.Options{}) {
		t.Error("a GGUF file does not have the hash of its pack or its shards")
	}
}

func TestHashSeesAnyByte(t *testing.T) {
	seen := map[string]bool{}
	note := func(what any, sum string) {
		if seen[sum] {
			t.Errorf("a change to %v is not seen", what)
		}
		seen[sum] = true
	}
	source, data := gaussian(t, 1100, 512) // It takes two reads.
	note("nothing", hash(t, source, loader.Options{}))
	whole := string(readFile(t, source+"/model.safetensors"))
	for _, at := range []int{0, 40 << 10, 1<<20 - 1, 1 << 20, len(data) - 1} {
		weights := flipped(whole, len(whole)-len(data)+at)
		note(
			at,
			hash(
				t,
				folder(t, "", map[string]string{"config.json": "{}", "model.safetensors": weights}),
				loader.Options{},
			),
		)
	}
	for _, edit := range [][2]string{{`"w"`, `"v"`}, {"BF16\"", "F16\" "}, {"[1100, 512]", "[512, 1100]"}} {
		weights := strings.Replace(whole, edit[0], edit[1], 1)
		note(
			edit,
			hash(
				t,
				folder(t, "", map[string]string{"config.json": "{}", "model.safetensors": weights}),
				loader.Options{},
			),
		)
	}
	for _, name := range layout.Companions(false) {
		for _, text := range []string{"{}", "{ }"} {
			note(name, hash(t, folder(t, "", map[string]string{name: text}), loader.Options{SkipWeights: true}))
		}
	}
	gguf := string(readFile(t, ggufPath("llama")))
	// A key is followed by its value's type, in four bytes.
	setting := strings.Index(gguf, "rope.freq_base") + len("rope.freq_base") + 4
	for what, text := range map[string]string{
		"nothing in GGUF": gguf, "a GGUF weight": flipped(gguf, len(gguf)/2), "a GGUF setting": flipped(gguf, setting),
		"a GGUF token": strings.Replace(gguf, "\x00!\x01", "\x00\x7f\x01", 1),
	} {
		note(what, hash(t, folder(t, "", map[string]string{"a.gguf": text})+"/a.gguf", loader.Options{}))
	}
}

func TestWeightsAreReadForTheirHashOnceAndInLittleMemory(t *testing.T) {
	t.Setenv(filehash.CacheVariable, t.TempDir())
	source, _ := gaussian(t, 32, 150001)
	want := hash(t, source, loader.Options{})
	path := packed(t, source)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := open(t, path, loader.Options{}).Hash(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled, it gives %v", err)
	}
	// Only a hash that reads the weights allocates the buffers for that.
	for run, limits := range [][2]uint64{{1 << 20, 5 << 20}, {0, 512 << 10}} {
		c := open(t, path, loader.Options{})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got, err := c.Hash(t.Context())
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; got != want || used < limits[0] || used > limits[1] {
			t.Errorf("run %d gave %s (error %v) in %d bytes, want %s", run, got, err, used, want)
		}
	}
}

func TestWeightsThatChangeAfterOpenAreNeitherHashedNorRead(t *testing.T) {
	dir := folder(t, "single", nil)
	c := open(t, dir, loader.Options{})
	whole := string(readFile(t, c.Paths()[0]))
	check(t, os.WriteFile(c.Paths()[0], []byte(flipped(whole, len(whole)-1)), 0o600))
	check(t, os.Chtimes(c.Paths()[0], time.Time{}, time.Unix(1e9, 0)))
	_, errHash := c.Hash(t.Context())
	_, errRead := fetch(t, c, c.Tensors()[0], 0, 1)
	if !errors.Is(errHash, filehash.ErrChanged) || !errors.Is(errRead, filehash.ErrChanged) {
		t.Errorf("got %v and %v", errHash, errRead)
	}
}

func TestASmallFileGivesTheSameBytesOrAnError(t *testing.T) {
	dir := folder(t, "single", map[string]string{"same": "1", "edited": "1", "deleted": "1"})
	c := open(t, dir, loader.Options{SkipWeights: true})
	want := map[string]error{
		"same":    nil,
		"edited":  filehash.ErrChanged,
		"deleted": filehash.ErrChanged,
		"added":   fs.ErrNotExist,
	}
	for name := range want {
		_, _ = fs.Stat(c.Files(), name)
	}
	for name, text := range map[string]string{"same": "1", "edited": "2", "added": "1"} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	check(t, os.Remove(filepath.Join(dir, "deleted")))
	for name, want := range want {
		if _, err := fs.ReadFile(c.Files(), name); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}

	check(t, open(t, dir, loader.Options{}).Matches(c))
	check(t, os.WriteFile(filepath.Join(dir, layout.Modules), []byte("[]"), 0o600))
	wantError(t, open(t, dir, loader.Options{}).Matches(c), "changed after it was opened")
}

func TestOnlyAHashThatReadsTheWeightsReportsProgress(t *testing.T) {
	t.Setenv(filehash.CacheVariable, t.TempDir())
	source, _ := gaussian(t, 32, 150001)
	path := packed(t, source)
	var done, totals []int64
	o := loader.Options{Hashing: func(n, total int64) {
		done = append(done, n)
		totals = append(totals, total)
	}}
	var size int64
	for _, tensor := range open(t, path, o).Tensors() {
		size += tensor.Bytes
	}
	hash(t, path, o)
	calls := len(done)
	if calls < 2 || !slices.IsSorted(done) || done[calls-1] != size ||
		!slices.Equal(slices.Compact(totals), []int64{size}) {
		t.Fatalf("of %d bytes, it reported %v of %v", size, done, totals)
	}
	hash(t, path, o)
	if len(done) != calls {
		t.Errorf("a hash from the cache reported %v", done[calls:])
	}
}
