package hub

import (
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/layout"
)

// fillCache leaves a snapshot as another program would: these files, and marks for those that begin with "!".
func (h *fakeHub) fillCache(t *testing.T, files string) snapshot {
	s := snapshot{cache: h.client.cache, repo: model.Name, commit: commit1}
	check(t, replace(s.join("refs", "main"), commit1))
	for _, file := range strings.Fields("config.json model.safetensors " + files) {
		if absent, marked := strings.CutPrefix(file, "!"); marked {
			check(t, replace(s.join(".no_exist", commit1, absent), ""))
		} else {
			check(t, replace(s.path(file), h.files[file]))
		}
	}
	return s
}

func TestAFileThatWasNeverLookedUpIsUnknown(t *testing.T) {
	const tokenizer = "tokenizer.json tokenizer_config.json "
	const marks = "!added_tokens.json !special_tokens_map.json !chat_template.jinja "
	const sentence = "1_Pooling/config.json config_sentence_transformers.json modules.json sentence_bert_config.json"
	for name, c := range map[string]struct{ files, template, tree, unknown string }{
		"AutoModel":            {files: tokenizer + marks, unknown: sentence + " generation_config.json"},
		"AutoModelForCausalLM": {files: tokenizer + marks + "!generation_config.json", unknown: sentence},
		"SentenceTransformer": {
			files:   tokenizer + marks + "modules.json 1_Pooling/config.json",
			unknown: "generation_config.json",
		},
		"no sentence model": {files: tokenizer + marks + "!modules.json generation_config.json"},
		"a mirror":          {files: tokenizer + "generation_config.json", template: "x", unknown: sentence},
		"a mirror, no template": {
			files:   tokenizer + "generation_config.json",
			unknown: sentence + " chat_template.jinja",
		},
		"a whole download": {files: tokenizer + ".gitattributes"},
		"a listing":        {files: tokenizer, tree: `"config.json": {"size": 2}`},
		"part of a listing": {
			files:   tokenizer + ".gitattributes",
			tree:    `"modules.json": {}`,
			unknown: "modules.json",
		},
		"a tokenizer.json alone": {
			files:   "tokenizer.json generation_config.json !modules.json",
			unknown: "tokenizer_config.json added_tokens.json special_tokens_map.json chat_template.jinja",
		},
	} {
		h := newHub(t)
		h.client.offline = true
		if c.template != "" {
			h.files[layout.TokenizerConfig] = `{"chat_template": "x"}`
		}
		s := h.fillCache(t, c.files)
		if c.tree != "" {
			check(t, replace(s.join("trees", commit1+".json"), `{"format_version": 1, "files": {`+c.tree+`}}`))
		}
		got, err := h.client.Fetch(t.Context(), model, true)
		check(t, err)
		names := slices.Sorted(maps.Keys(got.Unknown))
		if want := slices.Sorted(strings.FieldsSeq(c.unknown)); !slices.Equal(names, want) {
			t.Errorf("%s: %q are unknown, want %q", name, names, want)
		}
		for file, err := range got.Unknown {
			if errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "-m "+got.Dir) {
				t.Errorf("%s: %s gives %v", name, file, err)
			}
		}
	}
}

func TestABusyHubIsWaitedForOnlyWhenTheCacheLeavesADoubt(t *testing.T) {
	for _, c := range []struct {
		files            string
		refusals, lookUp int
		has, unknown     bool
	}{
		{files: "tokenizer.json", refusals: 1, lookUp: 2, has: true},
		{files: "tokenizer.json", refusals: 99, lookUp: 5, unknown: true},
		{files: "tokenizer.json .gitattributes", refusals: 99, lookUp: 1},
	} {
		h := newHub(t)
		h.files[layout.Modules] = "[]"
		h.fillCache(t, c.files)
		waits := 0
		h.client.Waiting = func(time.Duration, error) { waits++ }
		h.change(func() {
			h.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
				if len(h.requests) > c.refusals {
					return false
				}
				w.WriteHeader(http.StatusTooManyRequests)
				return true
			}
		})
		got, err := h.client.Fetch(t.Context(), model, true)
		check(t, err)
		has := exists(filepath.Join(got.Dir, layout.Modules))
		unknown := errors.Is(got.Unknown[layout.Modules], ErrUnreachable)
		if has != c.has || unknown != c.unknown || h.count("GET /api/") != c.lookUp || waits != c.lookUp-1 {
			t.Errorf("%+v: has %v, unknown %v, after %d waits and %q", c, has, unknown, waits, h.requests)
		}
	}
}

func TestAnAdapterIsFetchedAndNeverPassedOver(t *testing.T) {
	h := newHub(t)
	h.files[layout.Adapter] = "{}"
	s := h.fillCache(t, "tokenizer.json")
	check(t, replace(s.join("trees", commit1+".json"), `{"format_version": 1, "files": {"adapter_config.json": {}}}`))
	h.client.offline = true
	_ = h.fails(t, model, "lacks adapter_config.json")
	h.client.offline = false
	h.fetch(t, model)
}
