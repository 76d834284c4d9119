package loader_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sluice/sluice/internal/tokenizer"
	"github.com/sluice/sluice/loader"
)

var ggufFolder = flag.String("gguf", "../testdata/gguf", "what scripts/fixtures/gguf_models.py wrote")

func ggufPath(name string) string { return filepath.Join(*ggufFolder, name+".gguf") }

var ggufShards = []string{"split-00001-of-00003", "split-00002-of-00003", "split-00003-of-00003"}

func TestGGUFMatchesItsSource(t *testing.T) {
	const earlier = "llama mistral mixtral qwen2 qwen3 qwen3moe gemma3 phi3 gpt2 quantised"
	const recent = "qwen35 qwen35moe gemma4 gemma4moe gpt-oss"
	for name := range strings.FieldsSeq(earlier + " " + recent) {
		t.Run(name, func(t *testing.T) {
			var want struct {
				Config map[string]any
				Shapes map[string][]int
				Stops  []int32
				Texts  []struct {
					Text, Decoded string
					IDs           []int32
				}
			}
			readJSON(t, filepath.Join(*ggufFolder, name+".json"), &want)
			shapes := map[string][]int{}
			for _, tensor := range open(t, ggufPath(name), loader.Options{}).Tensors() {
				shapes[tensor.Name] = slices.Clone(tensor.Shape)
				if strings.Contains(tensor.Name, ".c_") {
					slices.Reverse(shapes[tensor.Name]) // GPT-2's Conv1D
				}
			}
			// The converter rearranges those of recent families, so only their answers can be compared.
			if !slices.Contains(strings.Fields(recent), name) && !maps.EqualFunc(shapes, want.Shapes, slices.Equal) {
				t.Errorf("tensors %v, want %v", shapes, want.Shapes)
			}

			c := open(t, ggufPath(name), loader.Options{SkipWeights: true})
			delete(want.Config, "eos_token_id")
			switch name {
			case "mistral":
				want.Config["model_type"] = "llama"
				want.Config["architectures"] = []string{"LlamaForCausalLM"}
			case "gemma4", "gemma4moe":
				rope := want.Config["rope_parameters"].(map[string]any)
				rope["full_attention"].(map[string]any)["rope_type"] = "divisors"
			case "llama":
				want.Config["rope_parameters"].(map[string]any)["rope_type"] = "divisors"
			}
			compareSettings(t, "config", c.Config(), want.Config)
			if got := slices.Sorted(slices.Values(c.StopTokens())); !slices.Equal(got, want.Stops) {
				t.Errorf("stop tokens %v, want %v", got, want.Stops)
			}
			tok, err := tokenizer.Load(c.Files())
			check(t, err)
			prefix, suffix := tok.Affixes()
			for _, w := range want.Texts {
				ids, err := tok.Encode(slices.Clone(prefix), w.Text, nil, math.MaxInt)
				check(t, err)
				ids = append(ids, suffix...)
				if !slices.Equal(ids, w.IDs) || tok.Decode(w.IDs) != w.Decoded {
					t.Errorf("%q: %v and %q, want %v and %q", w.Text, ids, tok.Decode(w.IDs), w.IDs, w.Decoded)
				}
			}
		})
	}
}

// compareSettings checks the keys that both configs have.
func compareSettings(t *testing.T, path string, got, want any) {
	t.Helper()
	switch want := want.(type) {
	case nil:
	case map[string]any:
		for key, value := range got.(map[string]any) {
			compareSettings(t, path+"."+key, value, want[key])
		}
	case float64:
		if n, _ := strconv.ParseFloat(fmt.Sprint(got), 64); n != want {
			t.Errorf("%s is %v, want %v", path, got, want)
		}
	default:
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s is %v, want %v", path, got, want)
		}
	}
}

func ggufDigest(t *testing.T, name string) string {
	t.Helper()
	sum, err := open(t, name, loader.Options{}).Digest(t.Context())
	check(t, err)
	return sum
}

// Jobs store these hashes, which cover the config and the tokenizer that are made from the metadata.
func TestGGUFKeepsItsHash(t *testing.T) {
	for name, want := range map[string]string{
		"embedder":  "ec85dabb713205bb9a252e49ef642ec8",
		"gemma3":    "227e338c67a9f03fceed387e1919cc52",
		"gemma4":    "012380a963045ad8ac6912cd6aa1e3d1",
		"gemma4moe": "3cf16dd07bd1c66aef397a8e474ad3d6",
		"gpt-oss":   "cfc27a87788ee58472ba34b13aa472ee",
		"gpt2":      "84158bacade8442c6fb78c1ea338a119",
		"llama":     "f2503b3b4a21a602bad4f085871a8610",
		"mixtral":   "7b6d7c8978dfcece18fad8115d4a0816",
		"phi3":      "909e754930d0ada0349859ff30ee6a96",
		"qwen2":     "100ba4bf612efa395dd12b8d07048a14",
		"qwen3":     "162b9ee83a68a795be5e3cdc816842f9",
		"qwen35":    "def39768cc01eb1b8ee5a16a9abfac74",
		"qwen35moe": "a12d919457927e4adf4380f9eec07b1c",
		"qwen3moe":  "6309655f527c22d652062c7e8df5c744",
	} {
		c, err := loader.Open(t.Context(), filepath.Join("../testdata/gguf", name+".gguf"), loader.Options{})
		if err != nil {
			t.Fatal(err)
		}
		got, err := c.Hash(t.Context())
		if err := errors.Join(err, c.Close()); err != nil || got != want {
			t.Errorf("%s: got %s and the error %v, want %s", name, got, err, want)
		}
	}
}

func TestGGUFMatchesItsShardsAndPack(t *testing.T) {
	want := ggufDigest(t, ggufPath("llama"))
	blob := folder(t, "", map[string]string{"sha256-1": string(readFile(t, ggufPath("llama")))})
	for _, path := range []string{
		ggufPath(ggufShards[0]),
		ggufPath(ggufShards[2]),
		filepath.Join(blob, "sha256-1"),
		packed(t, ggufPath(ggufShards[1])),
	} {
		if ggufDigest(t, path) != want {
			t.Errorf("%s has another digest than the single file", path)
		}
	}
	quantised := ggufDigest(t, ggufPath("quantised"))
	if quantised == want || quantised != ggufDigest(t, packed(t, ggufPath("quantised"))) {
		t.Error("a quantised file does not have the digest of its pack alone")
	}
	if small := open(t, ggufPath(ggufShards[0]), loader.Options{SkipWeights: true}); len(small.Tensors()) != 0 ||
		!reflect.DeepEqual(small.Config(), open(t, ggufPath("llama"), loader.Options{}).Config()) {
		t.Errorf("without weights there are %d tensors, and the config is %v", len(small.Tensors()), small.Config())
	}
}

func TestGGUFFilesAndRanges(t *testing.T) {
	check(
		t,
		fstest.TestFS(
			open(t, ggufPath("gemma3"), loader.Options{}).Files(),
			"config.json",
			"tokenizer.json",
			"chat_template.jinja",
		),
	)
	testRanges(t, ggufPath("quantised"))
}

func TestGGUFShardsMustBelongTogether(t *testing.T) {
	for want, change := range map[string]func(files map[string]string){
		"split-00003-of-00003.gguf": func(files map[string]string) { delete(files, "split-00003-of-00003.gguf") },
		"it is shard 3 of 3": func(files map[string]string) {
			files["split-00002-of-00003.gguf"] = files["split-00003-of-00003.gguf"]
		},
		"different models": func(files map[string]string) {
			last := []byte(files["split-00003-of-00003.gguf"])
			last[8]-- // the number of tensors
			files["split-00003-of-00003.gguf"] = string(last)
		},
	} {
		files := map[string]string{}
		for _, shard := range ggufShards {
			files[shard+".gguf"] = string(readFile(t, ggufPath(shard)))
		}
		change(files)
		_, err := loader.Open(t.Context(), filepath.Join(folder(t, "", files), ggufShards[0]+".gguf"), loader.Options{})
		wantError(t, err, want)
	}
}

func TestQuantisedSafetensorsMustHaveTheirSize(t *testing.T) {
	dir, _ := matrixFolder(t, loader.Q80, 1, 32)
	_, err := loader.Open(t.Context(), dir, loader.Options{})
	wantError(t, err, `"w"`, "takes 34 bytes, but 1088 are stored")
}

func TestGGUFByHubName(t *testing.T) {
	commit := strings.Repeat("c", 40)
	siblings := []string{`{"rfilename": "other.gguf"}`}
	for _, shard := range ggufShards {
		siblings = append(siblings, `{"rfilename": "BF16/`+shard+`.gguf"}`)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/api/models/owner/model/revision/", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"sha": %q, "siblings": [%s]}`, commit, strings.Join(siblings, ","))
	})
	prefix := "/owner/model/resolve/" + commit + "/BF16/"
	mux.Handle(prefix, http.StripPrefix(prefix, http.FileServer(http.Dir(*ggufFolder))))
	server := httptest.NewServer(mux)
	defer server.Close()
	t.Setenv("HF_ENDPOINT", server.URL)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "0")

	const name = "owner/model:BF16/split-00002-of-00003.gguf"
	c := open(t, name+"@v1", loader.Options{SkipWeights: true})
	if c.Name() != name || c.Revision() != commit || len(c.Paths()) != 3 ||
		!bytes.Equal(readFile(t, c.Paths()[2]), readFile(t, ggufPath(ggufShards[2]))) {
		t.Errorf("opened %s@%s from %v", c.Name(), c.Revision(), c.Paths())
	}
	_, err := loader.Open(t.Context(), "owner/model:Q4_K_M", loader.Options{})
	wantError(t, err, "no GGUF file Q4_K_M", "other.gguf")
	if !errors.Is(err, loader.ErrNotFound) {
		t.Errorf("%v is not ErrNotFound", err)
	}
	_, err = loader.Open(t.Context(), "owner/model", loader.Options{SkipWeights: true})
	wantError(t, err, "other.gguf", "OWNER/NAME:FILE.gguf")

	// A job opens the weights by this name, which needs no network.
	server.Close()
	if ggufDigest(t, c.Name()+"@"+c.Revision()) != ggufDigest(t, ggufPath("llama")) {
		t.Error("the download has another digest")
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	open(t, name+"@v1", loader.Options{})
	check(t, os.Remove(c.Paths()[2]))
	_, err = loader.Open(t.Context(), name+"@v1", loader.Options{})
	wantError(t, err, "lacks BF16/split-00003-of-00003.gguf")
}
