package hub

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func (h *fakeHub) leftovers(t *testing.T) []string {
	found, err := filepath.Glob(filepath.Join(h.client.cache, "*", "blobs", "*.incomplete"))
	check(t, err)
	return found
}

func TestMachinesWithTheirOwnLocksFillOneCache(t *testing.T) {
	const machines = 3
	h := newHub(t)
	shared := snapshot{cache: h.client.cache, repo: model.Name}
	check(t, os.MkdirAll(shared.join(), 0o777))

	// No machine goes past the first bytes of the weights until all are writing them.
	var writing, done sync.WaitGroup
	writing.Add(machines)
	for range machines {
		client := *h.client
		client.cache = t.TempDir()
		if err := os.Symlink(shared.join(), filepath.Join(client.cache, shared.folder())); err != nil {
			t.Skip(err)
		}
		arrive := sync.OnceFunc(writing.Done)
		client.Progress = func(file string, _, _ int64) {
			if file == "model.safetensors" {
				arrive()
				writing.Wait()
			}
		}
		done.Go(func() {
			defer arrive()
			got, err := client.Fetch(t.Context(), model, true)
			if err != nil {
				t.Error(err)
			} else if text, err := os.ReadFile(filepath.Join(got.Dir, "model.safetensors")); string(text) != weights {
				t.Errorf("the weights differ (error %v)", err)
			}
		})
	}
	done.Wait()
	if n := h.count("GET /content/model.safetensors"); n != machines || len(h.leftovers(t)) > 0 {
		t.Errorf("%d downloads left %q", n, h.leftovers(t))
	}
}

func TestAKilledDownloadContinues(t *testing.T) {
	for left, requests := range map[string]int{weights[:1000]: 1, strings.Repeat("x", 1000): 2} {
		h := newHub(t)
		s := snapshot{cache: h.client.cache, repo: model.Name}
		check(t, replace(newPartial(s.join("blobs", blobName(".safetensors", weights))).path, left))
		h.fetch(t, model)
		const get = "GET /content/model.safetensors "
		if h.count(get+"bytes=1000-") != 1 || h.count(get) != requests || len(h.leftovers(t)) > 0 {
			t.Errorf("requests %q left %q", h.requests, h.leftovers(t))
		}
	}
}

func TestABlobThatAnotherMachineFinishedIsNotReplaced(t *testing.T) {
	h := newHub(t)
	blob := snapshot{cache: h.client.cache, repo: model.Name}.join("blobs", blobName(".safetensors", weights))
	var theirs os.FileInfo
	h.onWeights(1, func(w http.ResponseWriter, _ *http.Request) {
		if replace(blob, weights) == nil {
			theirs, _ = os.Stat(blob)
		}
		_, _ = io.WriteString(w, weights)
	})
	h.fetch(t, model)
	now, err := os.Stat(blob)
	check(t, err)
	h.change(func() {
		if !os.SameFile(theirs, now) {
			t.Error("the blob was replaced")
		}
	})
}
