package loader_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/loader"
)

func digest(t testing.TB, name string, o loader.Options) string {
	t.Helper()
	sum, err := open(t, name, o).Digest(t.Context())
	check(t, err)
	return sum
}

func TestDigestIgnoresHowAModelIsStored(t *testing.T) {
	// Unfinished jobs store digests, so this one must stay as it is.
	const want = "27987bf48576e35cc4c9305e8ee7eb55"
	for _, name := range []string{
		"testdata/single", "testdata/sharded", "testdata/version1.pack",
		packed(t, "testdata/single", "ones", "embed"),
		folder(t, "single", map[string]string{"README.md": "# A model"}),
	} {
		// At a byte a second, a read under the limit would outlast the test.
		if got := digest(t, name, loader.Options{ReadLimit: 1}); got != want {
			t.Errorf("%s has digest %s, want %s", name, got, want)
		}
	}
}

func TestDigestSeesChanges(t *testing.T) {
	const weights = "model.safetensors"
	whole := string(readFile(t, "testdata/single/"+weights))
	seen, seenWeightless := map[string]bool{}, map[string]bool{}
	for _, files := range []map[string]string{
		nil,
		{"config.json": "{}"},
		{"generation_config.json": ""},
		{"chat_template.jinja": "x"},
		{"chat_template.jinja": "", "chat_template.json": "x"},
		{"tokenizer.json": "{}"},
		{"tokenizer_config.json": "{}"},
		{weights: strings.Replace(whole, `"embed"`, `"embee"`, 1)},
		{weights: strings.Replace(whole, `"F16"`, `"I16"`, 1)},
		{weights: flipped(whole, len(whole)-1)},
	} {
		dir := folder(t, "single", files)
		sum := digest(t, dir, loader.Options{})
		skipWeights := digest(t, dir, loader.Options{SkipWeights: true})
		if _, tensorsOnly := files[weights]; seen[sum] || seenWeightless[skipWeights] != tensorsOnly {
			t.Errorf(
				"with %.40q: seen before: %v, and without weights: %v",
				files,
				seen[sum],
				seenWeightless[skipWeights],
			)
		}
		seen[sum] = true
		seenWeightless[skipWeights] = true
	}
	wide, _ := gaussian(t, 2, 8)
	tall, _ := gaussian(t, 8, 2)
	if digest(t, wide, loader.Options{}) == digest(t, tall, loader.Options{}) {
		t.Error("the same bytes in another shape have the same digest")
	}
}

func flipped(text string, i int) string { return text[:i] + string([]byte{text[i] ^ 1}) + text[i+1:] }

func TestDigestWindows(t *testing.T) {
	const k = 1 << 10
	for size, places := range map[int]map[int]bool{
		96 * k: {0: true, 32 * k: true, 64 * k: true, 96*k - 1: true},
		512 * k: {
			0:         true,
			32*k - 1:  true,
			32 * k:    false,
			240 * k:   true,
			272*k - 1: true,
			272 * k:   false,
			480 * k:   true,
			512*k - 1: true,
		},
	} {
		source, _ := gaussian(t, size/k, k/2)
		whole := string(readFile(t, source+"/model.safetensors"))
		before := digest(t, source, loader.Options{})
		for at, want := range places {
			dir := folder(
				t,
				"",
				map[string]string{"config.json": "{}", "model.safetensors": flipped(whole, len(whole)-size+at)},
			)
			if got := digest(t, dir, loader.Options{}) != before; got != want {
				t.Errorf("a change at byte %d of %d is seen: %v", at, size, got)
			}
		}
	}
}

func TestDigestOfLargeMatrices(t *testing.T) {
	source, _ := gaussian(t, 16, 150001)
	want := digest(t, source, loader.Options{})
	c := open(t, packed(t, source), loader.Options{})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, err := c.Digest(t.Context())
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err != nil || got != want || used > 2<<20 {
		t.Errorf("the pack has digest %s (error %v) and its source %s; it took %d bytes", got, err, want, used)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := c.Digest(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled, it gives %v", err)
	}
}
