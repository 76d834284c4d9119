package loader_test

import (
	"testing"
	"testing/fstest"

	"github.com/sluice/sluice/loader"
)

func TestCompanionsArePackedAndDigested(t *testing.T) {
	digest := func(path string) string {
		sum, err := open(t, path, loader.Options{}).Digest(t.Context())
		check(t, err)
		return sum
	}
	for _, name := range []string{"vocab.txt", "merges.txt", "modules.json", "1_Pooling/config.json"} {
		dir := folder(t, "single", map[string]string{name: "{}"})
		pack := packed(t, dir)
		check(t, fstest.TestFS(open(t, pack, loader.Options{}).Files(), name))
		if digest(dir) == digest("testdata/single") || digest(dir) != digest(pack) {
			t.Errorf("%s is not in the digest of both a folder and its pack", name)
		}
	}
	alone := folder(t, "single", map[string]string{"tokenizer.json": "{}"})
	if both := folder(
		t,
		"single",
		map[string]string{"tokenizer.json": "{}", "vocab.json": "{}"},
	); digest(
		both,
	) != digest(
		alone,
	) {
		t.Error("a vocabulary that tokenizer.json overrides changes the digest")
	}
}
