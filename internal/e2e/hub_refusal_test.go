package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice"
)

// A folderHub serves the files of a folder as every model, and notes how it is asked for them.
type folderHub struct {
	dir      string
	noRanges bool

	mu         sync.Mutex
	downloaded []string // These files were asked for to their ends.
}

func serveFolder(t *testing.T, h *folderHub) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	t.Setenv("HF_ENDPOINT", server.URL)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "0")
	t.Setenv("HF_TOKEN", "none")
}

func (h *folderHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !strings.Contains(r.URL.Path, "/resolve/") {
		var siblings []map[string]string
		for _, entry := range must(os.ReadDir(h.dir)) {
			siblings = append(siblings, map[string]string{"rfilename": entry.Name()})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": strings.Repeat("1", 40), "siblings": siblings})
		return
	}
	name, span := path.Base(r.URL.Path), r.Header.Get("Range")
	if r.Method == http.MethodGet && (span == "" || strings.HasSuffix(span, "-")) {
		h.mu.Lock()
		h.downloaded = append(h.downloaded, name)
		h.mu.Unlock()
	}
	if h.noRanges {
		r.Header.Del("Range")
	}
	data := must(os.ReadFile(filepath.Join(h.dir, name)))
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

func (h *folderHub) gave(name string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Contains(h.downloaded, name)
}

func oneToken(t *testing.T, model string) call {
	return call{model: model, Job: jobOf(t, []int32{3}), Generation: sluice.Generation{MaxTokens: 1, TokenIDs: true}}
}

func TestAHubModelIsRefusedFromItsConfig(t *testing.T) {
	for edit, want := range map[string]string{
		`{}`:                        "",
		`{"model_type": "novelty"}`: `the model type "novelty"`,
		`{"quantization_config": {"quant_method": "awq"}}`: `quant_method = "awq"`,
	} {
		hub := &folderHub{dir: copyOf(t, "testdata/scaled/mxfp4")}
		editJSON(t, filepath.Join(hub.dir, "config.json"), func(config map[string]any) {
			check(t, json.Unmarshal([]byte(edit), &config))
		})
		serveFolder(t, hub)
		if c := oneToken(t, "owner/model"); want == "" {
			c.mustRun(t)
		} else {
			c.wantRefusal(t, want)
		}
		if hub.gave("model.safetensors") != (want == "") {
			t.Errorf("with %s, the hub gave %v", edit, hub.downloaded)
		}
	}
}

// withLongHeader adds a key to a GGUF file, so that its header takes several ranged reads.
func withLongHeader(file []byte) []byte {
	const key, text, keyCount, firstKey = "padding.text", 8, 16, 24
	const length = 5<<19 - 32 // The whole entry is a multiple of the file's alignment.
	le := binary.LittleEndian
	head := slices.Clone(file[:firstKey])
	le.PutUint64(head[keyCount:], le.Uint64(head[keyCount:])+1)
	head = append(le.AppendUint64(head, uint64(len(key))), key...)
	head = le.AppendUint64(le.AppendUint32(head, text), length)
	return slices.Concat(head, make([]byte, length), file[firstKey:])
}

func TestAGGUFFileIsRefusedFromItsHeader(t *testing.T) {
	sound := withLongHeader(must(os.ReadFile("testdata/gguf/quantised.gguf")))
	// A matrix's type follows its name, its number of axes and its two sizes.
	const tensor, iq2XXS = "blk.0.attn_q.weight", 16
	unreadable := slices.Clone(sound)
	unreadable[bytes.Index(sound, []byte(tensor))+len(tensor)+4+2*8] = iq2XXS
	// A string follows its key, its kind and its length.
	const key = "general.architecture"
	unknown := slices.Clone(sound)
	copy(unknown[bytes.Index(sound, []byte(key))+len(key)+4+8:], "novel")
	for _, c := range []struct {
		file     []byte
		noRanges bool
		want     string
	}{
		{sound, false, ""}, {sound, true, ""},
		{unknown, false, "novel"}, {unknown, true, "novel"},
		{unreadable, false, "q_proj.weight is stored as IQ2_XXS"},
	} {
		hub := &folderHub{dir: t.TempDir(), noRanges: c.noRanges}
		check(t, os.WriteFile(filepath.Join(hub.dir, "m.gguf"), c.file, 0o600))
		serveFolder(t, hub)
		_, err := oneToken(t, "owner/model:m.gguf").run(t)
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
		if hub.gave("m.gguf") != (c.want == "" || c.noRanges) {
			t.Errorf("for %q, the hub gave %v", c.want, hub.downloaded)
		}
		if left := must(filepath.Glob(filepath.Join(os.Getenv("HF_HUB_CACHE"), ".preview*"))); left != nil {
			t.Errorf("the cache is left with %v", left)
		}
	}
}

func TestAnAdapterComesFromTheHubAndThenFromItsCache(t *testing.T) {
	hub := &folderHub{dir: adapters + "conv1d"}
	serveFolder(t, hub)
	cases, prompts, task := greedyJob(t, hub.dir)
	for _, offline := range []string{"0", "1"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		m := open(t, baseOf(t, hub.dir), sluice.Options{Adapter: "owner/tuned", Precision: sluice.Float32})
		rows, _ := generate(t, m, jobOf(t, prompts...), task)
		wantAnswers(t, rows, cases)
	}
	if len(hub.downloaded) != 2 {
		t.Errorf("the hub gave %v", hub.downloaded)
	}
}
