package prompt

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/tokenizer"
)

var (
	tokenizerStyles = filepath.Join("..", "tokenizer", "testdata")
	pairsDir        = flag.String(
		"cases",
		tokenizerStyles,
		"a folder of tokenizers, each with the pairs.jsonl of AutoTokenizer",
	)
)

func tokenizerIn(t *testing.T, dir ...string) *tokenizer.Tokenizer {
	t.Helper()
	tok, err := tokenizer.Load(os.DirFS(filepath.Join(dir...)))
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

// rawText renders cells with a raw Encoder of their own.
func rawText(t *testing.T, tok *tokenizer.Tokenizer, control bool, prompt string, cells ...string) (*Encoder, Text) {
	t.Helper()
	template, err := Parse(prompt)
	if err != nil {
		t.Fatal(err)
	}
	e, err := NewEncoder(nil, tok, template, Options{Raw: true, ControlTokens: control})
	if err != nil {
		t.Fatal(err)
	}
	text, err := e.Render(cells)
	if err != nil {
		t.Fatal(err)
	}
	return e, text
}

func TestWholeReference(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(*pairsDir, "*", "pairs.jsonl"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no cases under %s (%v)", *pairsDir, err)
	}
	for _, file := range files {
		t.Run(filepath.Base(filepath.Dir(file)), func(t *testing.T) {
			tok := tokenizerIn(t, filepath.Dir(file))
			data, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			for line := range strings.Lines(string(data)) {
				var c struct {
					Texts                  []string
					Limit, Whole, SecondAt int
					IDs                    []int32
				}
				if err := json.Unmarshal([]byte(line), &c); err != nil {
					t.Fatal(err)
				}
				e, first := rawText(t, tok, true, "{{a}}", c.Texts[0])
				var second *Text
				if len(c.Texts) == 2 {
					_, text := rawText(t, tok, true, "{{b}}", c.Texts[1])
					second = &text
				}
				ids, secondAt, wasCut, err := e.EncodeWhole(first, second, c.Limit, true)
				if err != nil || !slices.Equal(ids, c.IDs) || secondAt != c.SecondAt || wasCut != (c.Whole > c.Limit) {
					t.Fatalf("got %v, second at %d, cut %v, %v\nwant %s", ids, secondAt, wasCut, err, line)
				}
				ids, _, _, err = e.EncodeWhole(first, second, c.Limit, false)
				long, _ := errors.AsType[*TooLongError](err)
				if wasCut && (long == nil || *long != TooLongError{c.Whole, true}) ||
					!wasCut && !slices.Equal(ids, c.IDs) {
					t.Fatalf("without a cut, got %v, %v\nwant %s", ids, err, line)
				}
			}
		})
	}
}

func TestWholeKeepsTheTemplate(t *testing.T) {
	tok := tokenizerIn(t, tokenizerStyles, "bert")
	prefix, suffix := tok.Affixes()
	tokens := func(text string) []int32 {
		ids, err := tok.Encode(nil, text, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		return ids
	}
	the := func(n int) string { return strings.Repeat("the ", n) }
	for _, words := range []int{50, hugeBytes} {
		for _, c := range []struct {
			prompt string
			cells  []string
			want   string // 8 tokens, or nothing if the template does not fit
		}{
			{"x: {{a}}", []string{the(words)}, "x: " + the(6)},
			{"{{a}} x.", []string{the(words)}, the(6) + "x."},
			{"{{a}}: {{b}}", []string{"x", the(words)}, "x: " + the(6)},
			{"{{a}}: {{b}}", []string{the(words), "x"}, the(6) + ": x"},
			{the(9) + "{{a}}", []string{the(words)}, ""},
		} {
			e, text := rawText(t, tok, false, c.prompt, c.cells...)
			other, query := rawText(t, tok, false, "{{q}}.", "x")
			single, _, cutSingle, errSingle := e.EncodeWhole(text, nil, 8+2, true)
			pair, secondAt, cutPair, errPair := other.EncodeWhole(query, new(e.Own(text)), 2+8+3, true)
			if c.want == "" {
				for _, err := range []error{errSingle, errPair} {
					if _, ok := errors.AsType[*TooLongError](err); !ok {
						t.Errorf("%s: got %v", c.prompt, err)
					}
				}
				continue
			}
			if want := slices.Concat(prefix, tokens(c.want), suffix); !slices.Equal(single, want) || !cutSingle {
				t.Errorf("%s: got %v, %v, want %v", c.prompt, single, errSingle, want)
			}
			if want := slices.Concat(
				prefix,
				tokens("x."),
				suffix,
				tokens(c.want),
				suffix,
			); !slices.Equal(pair, want) || !cutPair ||
				secondAt != 4 {
				t.Errorf("%s in a pair: got %v, second at %d, %v, want %v", c.prompt, pair, secondAt, errPair, want)
			}
			if _, _, _, err := other.EncodeWhole(query, &text, 2+8+3, true); !errors.Is(err, errNotOwned) {
				t.Errorf("%s, with its template unknown: got %v", c.prompt, err)
			}
		}
	}
}

func TestWholeCellsAreText(t *testing.T) {
	tok := tokenizerIn(t, tokenizerStyles, "bert")
	_, sep := tok.Affixes()
	for control, want := range map[bool]int{false: 3, true: 5} {
		e, first := rawText(t, tok, control, "{{a}}", "x [SEP]")
		_, second := rawText(t, tok, control, "[SEP]{{a}}", "[SEP] x")
		ids, _, _, err := e.EncodeWhole(first, &second, 0, false)
		if got := len(slices.DeleteFunc(ids, func(id int32) bool { return id != sep[0] })); err != nil || got != want {
			t.Errorf("control tokens %v: got %d separators, %v, want %d", control, got, err, want)
		}
	}
}

func TestWholeWorkIsInProportionToTheLimit(t *testing.T) {
	cell := strings.Repeat("the river runs. ", 2<<20)
	for _, style := range []string{"bert", "xlm-roberta", "roberta"} {
		tok := tokenizerIn(t, tokenizerStyles, style)
		e, huge := rawText(t, tok, false, "{{a}}", cell)
		_, long := rawText(t, tok, false, "{{a}}", cell[:4000])
		_, short := rawText(t, tok, false, "{{a}}", "x")
		want, _, _, err := e.EncodeWhole(short, &long, 64, true)
		if err != nil {
			t.Fatal(err)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got, _, _, err := e.EncodeWhole(short, new(e.Own(huge)), 64, true)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; !slices.Equal(got, want) || used > 6<<20 {
			t.Errorf("%s: allocated %d bytes for %v, %v, want %v", style, used, got, err, want)
		}
		_, _, _, err = e.EncodeWhole(huge, nil, 64, false)
		if long, ok := errors.AsType[*TooLongError](err); !ok || long.Exact || long.Tokens < countPast {
			t.Errorf("%s: without a cut, got %v", style, err)
		}
	}
}
