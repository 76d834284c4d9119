package tokenizer

import (
	"cmp"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/hubtest"
	"github.com/sluice/sluice/loader"
)

var casesDir = flag.String("cases", "testdata", "a folder of tokenizers, each with the cases.jsonl of AutoTokenizer")

func load(t testing.TB, dir string) *Tokenizer {
	t.Helper()
	tok, err := Load(os.DirFS(dir))
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func encode(t testing.TB, tok *Tokenizer, text string, plain ...Span) []int32 {
	t.Helper()
	ids, err := tok.Encode(nil, text, plain, 0)
	if err != nil {
		t.Fatal(err)
	}
	return ids
}

func styles(t testing.TB, root string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(root, "*", "cases.jsonl"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no cases under %s (%v)", root, err)
	}
	for i, file := range files {
		files[i] = filepath.Dir(file)
	}
	return files
}

func TestReference(t *testing.T) {
	for _, dir := range styles(t, *casesDir) {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			tok := load(t, dir)
			data, err := os.ReadFile(filepath.Join(dir, "cases.jsonl"))
			if err != nil {
				t.Fatal(err)
			}
			lines := strings.Split(strings.TrimSpace(string(data)), "\n")
			var facts struct {
				Size  int
				EOS   int32
				Named map[string]string
			}
			if err := json.Unmarshal([]byte(lines[0]), &facts); err != nil {
				t.Fatal(err)
			}
			if eos, _ := tok.EOS(); tok.Size() != facts.Size || eos != facts.EOS ||
				!maps.Equal(tok.NamedTokens(), facts.Named) {
				t.Errorf("got size %d, EOS %d and %v, want %+v", tok.Size(), eos, tok.NamedTokens(), facts)
			}
			prefix, suffix := tok.Affixes()
			wrong := 0
			for _, line := range lines[1:] {
				var c struct {
					Text, Decoded string
					IDs, Output   []int32
				}
				if err := json.Unmarshal([]byte(line), &c); err != nil {
					t.Fatal(err)
				}
				ids := slices.Concat(prefix, encode(t, tok, c.Text), suffix)
				decoded := tok.Decode(c.Output)
				if slices.Equal(ids, c.IDs) && decoded == c.Decoded {
					continue
				}
				wrong++
				if wrong <= 3 {
					t.Errorf(
						"%+q:\n got %v\nwant %v\n%v:\n got %+q\nwant %+q",
						c.Text,
						ids,
						c.IDs,
						c.Output,
						decoded,
						c.Decoded,
					)
				}
			}
			t.Logf("%d of %d cases differ", wrong, len(lines)-1)
		})
	}
}

// cached downloads a model's tokenizer, and returns its folder in the Hugging Face cache.
func cached(t testing.TB, model string) string {
	t.Helper()
	hubtest.Fetch(t, model, loader.Options{SkipWeights: true})
	dir := findCached(model)
	if dir == "" {
		t.Fatalf("%s was downloaded, and its %s is not in the cache", model, fileName)
	}
	return dir
}

// findCached returns the folder of the first of these models that is in the cache, or "".
func findCached(models ...string) string {
	user, _ := os.UserHomeDir()
	caches := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(user, ".cache"))
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(caches, "huggingface"))
	cache := cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub"))
	for _, model := range models {
		folder := "models--" + strings.ReplaceAll(model, "/", "--")
		if found, _ := filepath.Glob(filepath.Join(cache, folder, "snapshots", "*", fileName)); len(found) > 0 {
			return filepath.Dir(found[0])
		}
	}
	return ""
}

func TestPublicCases(t *testing.T) {
	for name, models := range map[string][]string{
		"gpt-2":     {"openai-community/gpt2"},
		"bert-bge":  {"sentence-transformers/all-MiniLM-L6-v2"},
		"qwen2":     {"Qwen/Qwen2.5-0.5B-Instruct", "Qwen/Qwen2-0.5B"},
		"llama-bpe": {"meta-llama/Llama-3.2-1B", "meta-llama/Meta-Llama-3-8B"},
		"llama-spm": {"TinyLlama/TinyLlama-1.1B-Chat-v1.0", "meta-llama/Llama-2-7b-hf"},
	} {
		t.Run(name, func(t *testing.T) {
			base := filepath.Join("..", "..", "..", "shared", "public", "tokenizer-cases", name)
			in, errIn := os.ReadFile(base + ".inp")
			out, errOut := os.ReadFile(base + ".out")
			if errIn != nil || errOut != nil {
				t.Skip("the public tokenizer cases are absent")
			}
			dir := findCached(models...)
			switch {
			case name == "gpt-2" || name == "bert-bge":
				dir = cached(t, models[0])
			case dir == "": // These models are gated, or not on every mirror of the hub.
				t.Skipf("this case runs once one of %q is in the Hugging Face cache", models)
			}
			tok := load(t, dir)
			if name == "llama-spm" {
				// These cases come from SentencePiece, which marks the start of a text
				// even before a space. tokenizer.json does too; transformers' class does not.
				tok = loadBare(t, dir)
			}
			texts := strings.Split(string(in), "\n__ggml_vocab_test__\n")
			lines := strings.Split(string(out), "\n")
			if len(texts) != len(lines) || len(texts) < 2 {
				t.Fatalf("%d texts for %d lines", len(texts), len(lines))
			}
			for i, text := range texts {
				var got []string
				for _, id := range encode(t, tok, text) {
					got = append(got, strconv.Itoa(int(id)))
				}
				if want := strings.Fields(lines[i]); !slices.Equal(got, want) {
					t.Errorf("%+q:\n got %v\nwant %v", text, got, want)
				}
			}
		})
	}
}
