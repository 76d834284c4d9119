package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice"
)

// embedderFiles make the tiny model pool its first token and normalise it, as it does not without them.
var embedderFiles = map[string]string{
	"modules.json": `[{"path": "", "type": "sentence_transformers.models.Transformer"},
		{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
		{"path": "2_Normalize", "type": "sentence_transformers.models.Normalize"}]`,
	"1_Pooling/config.json": `{"pooling_mode": "cls"}`,
}

// busyHub serves the tiny model with embedderFiles, after it has refused one request.
func busyHub(t *testing.T, commit string) string {
	var refused atomic.Bool
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !refused.Swap(true) {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		if name, ok := strings.CutPrefix(r.URL.Path, "/owner/tiny/resolve/"+commit+"/"); ok {
			w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(embedderFiles[name]))))
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(embedderFiles[name]))
			return
		}
		var siblings []map[string]string
		for name := range maps.Keys(embedderFiles) {
			siblings = append(siblings, map[string]string{"rfilename": name})
		}
		for _, entry := range must(os.ReadDir(tiny)) {
			siblings = append(siblings, map[string]string{"rfilename": entry.Name()})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": commit, "siblings": siblings})
	}))
	t.Cleanup(hub.Close)
	return hub.URL
}

func TestACacheThatAutoModelFilledNeverGivesOtherVectors(t *testing.T) {
	embed := func(model string) ([]result, error) {
		job := jobOf(t, "one two three")
		if _, err := open(t, model, sluice.Options{}).Run(t.Context(), job, sluice.Embedding{}); err != nil {
			return nil, err
		}
		return results(t, job), nil
	}
	whole := copyTiny(t, t.TempDir())
	check(t, os.Mkdir(filepath.Join(whole, "1_Pooling"), 0o777))
	for name, text := range embedderFiles {
		check(t, os.WriteFile(filepath.Join(whole, name), []byte(text), 0o600))
	}
	want := must(embed(whole))

	cache := t.TempDir()
	commit := strings.Repeat("1", 40)
	repo := filepath.Join(cache, "models--owner--tiny")
	snapshot := copyTiny(t, filepath.Join(repo, "snapshots", commit))
	check(t, os.Mkdir(filepath.Join(repo, "refs"), 0o777))
	check(t, os.WriteFile(filepath.Join(repo, "refs", "main"), []byte(commit), 0o600))
	t.Setenv("HF_HUB_CACHE", cache)
	t.Setenv("HF_ENDPOINT", busyHub(t, commit))
	t.Setenv("HF_TOKEN", "none")

	t.Setenv("HF_HUB_OFFLINE", "1")
	_, err := embed("owner/tiny")
	wantUsage(t, err, "modules.json", "HF_HUB_OFFLINE", "-m "+snapshot)
	if reflect.DeepEqual(must(embed(snapshot)), want) {
		t.Fatal("the missing files make no difference")
	}
	old := jobOf(t, "one two three", "four")
	old.Legacy = true
	old.Limit = 1
	old.Overwrite = false
	m := open(t, "owner/tiny", sluice.Options{})
	must(m.Run(t.Context(), old, sluice.Embedding{}))
	old.Legacy = false
	old.Limit = 0
	if r := must(m.Run(t.Context(), old, sluice.Embedding{})); r.RowsResumed != 1 {
		t.Errorf("a job that took the files to be absent resumed %d rows", r.RowsResumed)
	}
	requests := completionJob(t)
	line := `{"custom_id": "a", "method": "POST", "url": "/v1/embeddings", "body": {"input": "one"}}`
	check(t, os.WriteFile(requests.Inputs[0], []byte(line), 0o600))
	_, err = open(t, "owner/tiny", sluice.Options{}).Run(t.Context(), requests, sluice.Requests{})
	if err == nil || !strings.Contains(err.Error(), "1_Pooling/config.json: the model may have this file") {
		t.Errorf("a batch gave %v", err)
	}
	// They cannot affect a generation.
	call{model: "owner/tiny", Job: jobOf(t, "one"), Generation: sluice.Generation{MaxTokens: 1}}.mustRun(t)

	for _, offline := range []string{"0", "1"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		if got, err := embed("owner/tiny"); !reflect.DeepEqual(got, want) {
			t.Errorf("after one 429, with HF_HUB_OFFLINE=%s: got %v and the error %v, want %v", offline, got, err, want)
		}
	}
}
