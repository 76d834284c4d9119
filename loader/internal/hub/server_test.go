package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

const secret = "hf_secret"

var (
	model   = Repo{Name: "owner/model", Revision: "main"}
	commit1 = strings.Repeat("1", 40)
	commit2 = strings.Repeat("2", 40)
	weights = strings.Repeat("0123456789", 10000)
)

// fakeHub answers as huggingface.co does: a relative redirect for a small file,
// and for weights a redirect to a CDN whose ETag is not the file's hash.
type fakeHub struct {
	hub, cdn      *httptest.Server
	client        *Client
	authorization string // that the hub expects

	mu        sync.Mutex
	commit    string
	files     map[string]string
	bare      bool                                          // serve files directly, with no ETag
	intercept func(http.ResponseWriter, *http.Request) bool // true if it answered
	requests  []string
}

func newHub(t *testing.T) *fakeHub {
	h := &fakeHub{authorization: "Bearer " + secret, commit: commit1, files: map[string]string{
		"config.json": "{}", "tokenizer.json": "hello\n", "model.safetensors": weights, "pytorch_model.bin": "unwanted",
	}}
	serve := func(authorization *string) *httptest.Server {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if got := r.Header.Get("Authorization"); got != *authorization {
				t.Errorf("%s was sent Authorization %q, want %q", r.URL, got, *authorization)
			}
			h.serve(w, r)
		}))
		t.Cleanup(server.Close)
		return server
	}
	h.hub = serve(&h.authorization)
	h.cdn = serve(new(""))
	setEnvironment(t, map[string]string{"HF_ENDPOINT": h.hub.URL + "/", "HF_HOME": t.TempDir(), "HF_TOKEN": secret})
	var err error
	h.client, err = FromEnvironment()
	check(t, err)
	h.client.backoff = time.Millisecond
	return h
}

func setEnvironment(t *testing.T, values map[string]string) {
	for _, name := range strings.Fields(`HF_ENDPOINT HF_HOME HF_HUB_CACHE HUGGINGFACE_HUB_CACHE XDG_CACHE_HOME HF_TOKEN
		HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH HF_HUB_OFFLINE TRANSFORMERS_OFFLINE 
		HF_HUB_ETAG_TIMEOUT HF_HUB_DOWNLOAD_TIMEOUT`) {
		t.Setenv(name, values[name])
	}
}

func blobName(file, text string) string {
	if strings.HasSuffix(file, ".safetensors") {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(text), text)))
}

func (h *fakeHub) serve(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests = append(h.requests, r.Method+" "+r.URL.EscapedPath()+" "+r.Header.Get("Range"))
	if h.intercept != nil && h.intercept(w, r) {
		return
	}
	if strings.HasPrefix(r.URL.Path, "/api/models/owner/model/revision/") {
		var siblings []map[string]string
		for file := range h.files {
			siblings = append(siblings, map[string]string{"rfilename": file})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": h.commit, "siblings": siblings})
		return
	}
	file, resolving := strings.CutPrefix(r.URL.Path, "/owner/model/resolve/"+h.commit+"/")
	file = strings.TrimPrefix(file, "/content/")
	text, ok := h.files[file]
	etag := `"` + blobName(file, text) + `"`
	large := strings.HasSuffix(file, ".safetensors")
	switch {
	case !ok:
		w.Header().Set("X-Error-Message", "Invalid credentials: "+r.Header.Get("Authorization"))
		w.WriteHeader(http.StatusUnauthorized)
		return
	case h.bare:
	case resolving && large:
		w.Header().Set("X-Linked-Etag", etag)
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(text)))
		http.Redirect(w, r, h.cdn.URL+"/content/"+file+"?signature="+secret, http.StatusFound)
		return
	case resolving:
		http.Redirect(w, r, "/content/"+file, http.StatusTemporaryRedirect)
		return
	case large:
		w.Header().Set("ETag", `"`+strings.Repeat("e", 64)+`"`)
	default:
		w.Header().Set("ETag", "W/"+etag)
	}
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text))
}

// change alters the hub between requests, and forgets those so far.
func (h *fakeHub) change(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests = nil
	f()
}

// onWeights lets answer serve the first n downloads of the weights.
func (h *fakeHub) onWeights(n int, answer http.HandlerFunc) {
	h.change(func() {
		h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			if n == 0 || r.URL.Path != "/content/model.safetensors" {
				return false
			}
			n--
			answer(w, r)
			return true
		}
	})
}

func (h *fakeHub) count(request string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.Count(strings.Join(h.requests, "\n"), request)
}

// fetch demands that the model arrives whole.
func (h *fakeHub) fetch(t *testing.T, r Repo) (dir, commit string) {
	t.Helper()
	got, err := h.client.Fetch(t.Context(), r, true)
	check(t, err)
	dir = got.Dir
	commit = got.Commit
	for file, want := range h.files {
		if got, err := os.ReadFile(filepath.Join(dir, file)); string(got) != want && file != "pytorch_model.bin" {
			t.Errorf("%s differs (error %v)", file, err)
		}
	}
	return dir, commit
}

func (h *fakeHub) fails(t *testing.T, r Repo, want string) error {
	t.Helper()
	_, err := h.client.Fetch(t.Context(), r, true)
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
		t.Fatalf("got error %v, want one with %q and no secret", err, want)
	}
	return err
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
