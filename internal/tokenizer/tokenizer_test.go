package tokenizer

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
)

const tiny = `{"added_tokens":[{"id":4,"content":"<s>","special":true}],"normalizer":null,
"pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false,"use_regex":false},` +
	`"post_processor":null,"decoder":{"type":"ByteLevel"},
"model":{` + tinyModel + `}}`

const tinyModel = `"type":"BPE","vocab":{"<":0,"s":1,">":2,"<s":3,"<s>":4},"merges":["< s",["<s",">"]]`

func only(spec string) fstest.MapFS { return fstest.MapFS{fileName: {Data: []byte(spec)}} }

// loadBare loads tokenizer.json without the configs beside it.
func loadBare(t *testing.T, dir string) *Tokenizer {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, fileName))
	if err != nil {
		t.Fatal(err)
	}
	tok, err := Load(only(string(data)))
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func TestLoadErrors(t *testing.T) {
	if _, err := Load(fstest.MapFS{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with no tokenizer.json: %v", err)
	}
	split := func(pattern string) string {
		return `{"type":"Split","behavior":"Isolated","pattern":{"Regex":"` + pattern + `"},`
	}
	for _, c := range []struct{ old, new, config, want string }{
		{old: `"BPE"`, new: `"WordLevel"`, want: `model "WordLevel" is not supported`},
		{old: `"BPE"`, new: `"WordPiece"`, config: `{"tokenizer_class":"BertTokenizer"}`, want: `unk_token "[UNK]"`},
		{old: `"BPE"`, new: `"WordPiece","unk_token":"s","max_input_chars_per_word":5000`, want: "from 1 to 1024"},
		{old: `"BPE"`, new: `"Unigram"`, want: "a list of tokens with scores"},
		{old: tinyModel, new: `"vocab":[["a",-1]]`, want: "unk_id"},
		{old: tinyModel, new: `"unk_id":1,"vocab":[["a",-1]]`, want: "unk_id"},
		{old: tinyModel, new: `"unk_id":0,"vocab":[["a",1]]`, want: "not log-probabilities"},
		{old: tinyModel, new: `"unk_id":0,"vocab":[["a",null]]`, want: "score null"},
		{old: tinyModel, new: `"unk_id":0,"vocab":[["a",-1,"b",-1]]`, want: "entry 0 is not one token"},
		{
			old:  tinyModel,
			new:  `"unk_id":0,"vocab":[["` + strings.Repeat("a", 1025) + `",-1]]`,
			want: "longer than 1024 bytes",
		},
		{old: tinyModel, new: `"unk_id":0,"byte_fallback":true,"vocab":[["a",-1]]`, want: "byte_fallback"},
		{old: `"BPE"`, new: `"BPE","dropout":0.1`, want: "dropout"},
		{old: `"BPE"`, new: `"BPE","end_of_word_suffix":"</w>"`, want: "end_of_word_suffix"},
		{old: `"BPE"`, new: `"BPE","unk_token":"?"`, want: `unk_token "?"`},
		{old: `"normalizer":null`, new: `"normalizer":{"type":"Nmt"}`, want: `normalizer "Nmt"`},
		{
			old:  `"normalizer":null`,
			new:  `"normalizer":{"type":"Replace","pattern":{"Regex":"a.*"}}`,
			want: `Replace pattern "a.*"`,
		},
		{
			old:  `"normalizer":null`,
			new:  `"normalizer":{"type":"Precompiled","precompiled_charsmap":"CAAAAAAAAAA="}`,
			want: "damaged",
		},
		{
			old:  `"normalizer":null`,
			new:  `"normalizer":{"type":"Precompiled","precompiled_charsmap":"BAAAAAAFAAAA"}`,
			want: "damaged",
		},
		{
			old:  "null,\n" + `"pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false`,
			new:  `{"type":"Strip"},"pre_tokenizer":{"type":"Metaspace","replacement":"s","prepend_scheme":"first"`,
			want: `prepend_scheme "first"`,
		},
		{old: `{"type":"ByteLevel",`, new: `{"type":"Whitespace",`, want: `pre-tokenizer "Whitespace"`},
		{old: `{"type":"ByteLevel",`, new: split(`[a-z&&[^b]]`), want: "regular expression syntax"},
		{old: `{"type":"ByteLevel",`, new: split(`[a[\\p{L}&&[^\\p{Han}]]]`), want: "regular expression syntax"},
		{old: `{"type":"ByteLevel",`, new: split(`\\[\\p{L}&&[^\\p{Han}]]`), want: "regular expression syntax"},
		{old: `{"type":"ByteLevel",`, new: split(`(`), want: "pre-tokenizer pattern"},
		{old: `{"type":"ByteLevel"}`, new: `{"type":"CTC"}`, want: `decoder "CTC"`},
		{old: `{"type":"ByteLevel"}`, new: `{"type":"Fuse"}`, want: `decoder sequence "Fuse"`},
		{old: `"post_processor":null`, new: `"post_processor":{"type":"Other"}`, want: `post-processor "Other"`},
		{old: `"< s"`, new: `"< t"`, want: `merge 0 of "<" and "t"`},
		{old: `"< s"`, new: `"< s >"`, want: "merge 0 has 3 parts"},
		{old: `"s":1`, new: `"s":0`, want: "appears twice"},
		{old: `"s":1`, new: `"s":2000000000`, want: `token "s" has id 2000000000`},
		{old: `]]}}`, new: `]`, want: "tokenizer.json: model: merges: "},
		{config: `{"tokenizer_class":"CodeLlamaTokenizer"}`, want: `tokenizer_class "CodeLlamaTokenizer"`},
		{config: `{"fix_mistral_regex": true}`, want: "fix_mistral_regex"},
		{config: `{"split_special_tokens": true}`, want: "split_special_tokens"},
		{config: `{`, want: "tokenizer_config.json: "},
	} {
		files := only(strings.Replace(tiny, c.old, c.new, 1))
		if c.config != "" {
			files[configName] = &fstest.MapFile{Data: []byte(c.config)}
		}
		if _, err := Load(
			files,
		); err == nil || !strings.Contains(err.Error(), c.want) ||
			errors.Is(err, fs.ErrNotExist) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestVocabularyInLines(t *testing.T) {
	for _, c := range []struct{ family, lines, want string }{
		{"bert", "", "vocab.txt: there is no vocabulary"},
		{"bert", "a\n", `vocab.txt: unk_token "[UNK]"`},
		{"bert", "[UNK]\n\xff\n", "vocab.txt: line 2 is not valid UTF-8"},
		{"bert", strings.Repeat("a", 70_000), "vocab.txt: a line is longer"},
		{"llama", "[UNK]\n", "is not read from vocab.txt"},
	} {
		_, err := Load(
			fstest.MapFS{
				linesName:     {Data: []byte(c.lines)},
				"config.json": {Data: []byte(`{"model_type":"` + c.family + `"}`)},
			},
		)
		// A model whose tokenizer is absent still opens, for token ids.
		if err == nil || !strings.Contains(err.Error(), c.want) ||
			errors.Is(err, fs.ErrNotExist) != (c.family != "bert") {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestPairsThatCannotBeJoined(t *testing.T) {
	const a, b = `{"Sequence":{"id":"A"}}`, `{"Sequence":{"id":"B","type_id":1}}`
	for pair, want := range map[string]string{
		``:          `the texts "", want "AB"`,
		b + "," + a: `the texts "BA"`,
		a + "," + b + `,{"SpecialToken":{"id":"s"}}`: "token types",
		a + "," + b + `,{"SpecialToken":{"id":"t"}}`: "id 5 is not in the vocabulary",
	} {
		files := only(strings.Replace(tiny, `"post_processor":null`, `"post_processor":{"type":"TemplateProcessing",
"single":[`+a+`],"pair":[`+pair+`],"special_tokens":{"s":{"ids":[4]},"t":{"ids":[5]}}}`, 1))
		files[configName] = &fstest.MapFile{Data: []byte(`{"model_input_names":["token_type_ids"]}`)}
		tok, err := Load(files)
		if err != nil {
			t.Fatal(err)
		}
		if _, _, err := tok.Join(nil, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestPlainControlTokensStayText(t *testing.T) {
	for style, token := range map[string]string{"bert": "[SEP]", "xlm-roberta": "</s>", "unigram": "<s>"} {
		tok := load(t, filepath.Join("testdata", style))
		id, _ := tok.id(token)
		// The character map turns these brackets into those of a token that the model has.
		cell := token + " " + strings.NewReplacer("<", "＜", ">", "＞").Replace(token)
		got := encode(t, tok, token+cell, Span{len(token), len(token + cell)})
		if got[0] != id || slices.Contains(got[1:], id) || len(got) < 5 {
			t.Errorf("%s: got %v, want %d first and then text", style, got, id)
		}
	}
	tok, err := Load(
		only(strings.Replace(tiny, `"BPE"`, `"WordPiece","unk_token":"s","max_input_chars_per_word":9`, 1)),
	)
	if err != nil {
		t.Fatal(err)
	}
	if got := encode(t, tok, "<s>", Span{0, 3}); !slices.Equal(got, []int32{3, 2}) {
		t.Errorf("WordPiece: got %v, want <s and >", got)
	}
}

func TestPlainTextIsNeverMergedIntoAControlToken(t *testing.T) {
	for _, option := range []string{`"BPE"`, `"BPE","ignore_merges":true`} {
		tok, err := Load(only(strings.Replace(tiny, `"BPE"`, option, 1)))
		if err != nil {
			t.Fatal(err)
		}
		if got, want := encode(t, tok, "<s><s><s>", Span{4, 5}), []int32{4, 3, 2, 4}; !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", option, got, want)
		}
	}
}

func TestSpansFollowNormalization(t *testing.T) {
	tok := load(t, "testdata/phi3") // each space becomes three bytes
	late, _ := tok.id("<late>")
	text := "a b c d e <late> <late>"
	if got := encode(t, tok, text); !slices.Equal(got[len(got)-2:], []int32{late, late}) {
		t.Fatalf("without spans: %v", got)
	}
	if got := encode(t, tok, text, Span{17, 23}); got[len(got)-1] == late || !slices.Contains(got, late) {
		t.Errorf("got %v, want the first %d and not the second", got, late)
	}
}

func TestTokenByToken(t *testing.T) {
	for _, c := range []struct {
		style, text         string
		drop                int // ids cut from the end
		whole, continuation string
	}{
		{"llama2", "the 🙂</s>", 0, "the 🙂", " the 🙂"},
		{"llama2", "the 🙂", 2, "the \uFFFD\uFFFD", " the \uFFFD\uFFFD"},
		{"gemma", " the", 0, " the", " the"},
		{"bert", "The water, [SEP]the", 0, "the water, the", " the water, the"},
		{"xlm-roberta", "the  water", 0, "the water", " the water"},
		{"gpt2", " the 🙂", 1, " the \uFFFD", " the \uFFFD"},
	} {
		tok := load(t, filepath.Join("testdata", c.style))
		ids := encode(t, tok, c.text)
		ids = append(ids[:len(ids)-c.drop], -1, int32(tok.Size()), 1<<30)
		raw := make([]byte, 0, 64)
		if n := testing.AllocsPerRun(5, func() {
			raw = raw[:0]
			for _, id := range ids {
				raw = tok.AppendToken(raw, id)
			}
		}); n != 0 {
			t.Errorf("%s: AppendToken allocates %v times", c.style, n)
		}
		if whole, rest := tok.Text(
			raw,
			false,
		), tok.Text(
			raw,
			true,
		); whole != c.whole || rest != c.continuation ||
			tok.Decode(ids) != whole {
			t.Errorf(
				"%s: got %q, %q and from Decode %q, want %q and %q",
				c.style,
				whole,
				rest,
				tok.Decode(ids),
				c.whole,
				c.continuation,
			)
		}
	}
}

// A quadratic step would take hours here.
func TestMegabyteWords(t *testing.T) {
	if testing.Short() {
		t.Skip("one goroutine, and slow under the race detector")
	}
	for _, c := range []struct{ style, unit string }{
		{"llama3", "a"}, {"llama3", " "}, {"gemma", "the"}, {"qwen2", "\u0301\u0323"}, {"qwen2", "\n\n"},
	} {
		tok := load(t, filepath.Join("testdata", c.style))
		text := strings.Repeat(c.unit, 1<<20/len(c.unit))
		ids := encode(t, tok, text)
		if got := tok.Decode(ids); len(got) != len(text) || len(ids) < tok.MinTokens(len(text)) {
			t.Errorf("%s, %+q: %d bytes came back as %d, from %d ids", c.style, c.unit, len(text), len(got), len(ids))
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	tok := load(t, "testdata/qwen2")
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			text := strings.Repeat(fmt.Sprintf("the river %d runs. ", i), 200)
			if ids, err := tok.Encode(nil, text, nil, 0); err != nil || tok.Decode(ids) != text {
				t.Errorf("text %d did not come back: %v", i, err)
			}
		})
	}
	wg.Wait()
}

// large makes a tokenizer of 130,000 tokens, as many merges, and
// many added ones.
func large() fstest.MapFS {
	var vocab, merges, added bytes.Buffer
	const letters = 360
	for a := range rune(letters) {
		fmt.Fprintf(&vocab, `"%c":%d,`, 0x4E00+a, a)
		for b := range rune(letters) {
			fmt.Fprintf(&vocab, `"%c%c":%d,`, 0x4E00+a, 0x4E00+b, letters+a*letters+b)
			fmt.Fprintf(&merges, `["%c","%c"],`, 0x4E00+a, 0x4E00+b)
		}
	}
	for i := range 6000 {
		fmt.Fprintf(&added, `{"id":%d,"content":"<|reserved token %d|>"},`, letters*(letters+1)+i, i)
	}
	trim := func(b bytes.Buffer) []byte { return b.Bytes()[:b.Len()-1] }
	return only(fmt.Sprintf(`{"added_tokens":[%s],"decoder":{"type":"ByteLevel"},"model":{"vocab":{%s},"merges":[%s]}}`,
		trim(added), trim(vocab), trim(merges)))
}

// largeUnigram makes a Unigram tokenizer of 100,000 tokens, with a long character map.
func largeUnigram() fstest.MapFS {
	var vocab bytes.Buffer
	for i := range 100_000 {
		fmt.Fprintf(&vocab, `,["token %d",-1]`, i)
	}
	emptyTrie := append([]byte{0, 0, 8, 0}, make([]byte, 8<<16)...)
	return only(
		fmt.Sprintf(`{"normalizer":{"type":"Precompiled","precompiled_charsmap":%q},"decoder":{"type":"ByteLevel"},
"model":{"unk_id":0,"vocab":[["?",0]%s]}}`, base64.StdEncoding.EncodeToString(emptyTrie), &vocab),
	)
}

func heap() (live, allocated int64) {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc), int64(m.TotalAlloc)
}

func TestFootprint(t *testing.T) {
	if testing.Short() {
		t.Skip("it is heavy, and starts no goroutine")
	}
	check := func(t *testing.T, files fs.FS) (retained, allocated int64) {
		live, total := heap()
		tok, err := Load(files)
		if err != nil {
			t.Fatal(err)
		}
		encode(t, tok, "Some words, 12 of them.")
		retained, allocated = heap()
		retained = retained - live
		allocated = allocated - total
		runtime.KeepAlive(tok)
		bound, err := Footprint(files, nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Logf("retains %d bytes of %d allocated; Footprint is %d", retained, allocated, bound)
		if retained > bound || bound > 3*retained/2+1<<20 {
			t.Errorf("Footprint %d is not a close upper bound on %d", bound, retained)
		}
		return retained, allocated
	}
	for _, dir := range styles(t, "testdata") {
		t.Run(filepath.Base(dir), func(t *testing.T) { check(t, os.DirFS(dir)) })
	}
	t.Run("large", func(t *testing.T) { check(t, large()) })
	t.Run("large Unigram", func(t *testing.T) { check(t, largeUnigram()) })
	t.Run("MiniLM", func(t *testing.T) { check(t, os.DirFS(cached(t, "sentence-transformers/all-MiniLM-L6-v2"))) })
	t.Run("XLM-RoBERTa", func(t *testing.T) { check(t, os.DirFS(cached(t, "FacebookAI/xlm-roberta-base"))) })
	t.Run("SmolLM2", func(t *testing.T) {
		// All that is ever allocated bounds the peak, whenever the collector runs.
		retained, allocated := check(t, os.DirFS(cached(t, "HuggingFaceTB/SmolLM2-135M-Instruct")))
		if retained > 2_200_000 || allocated > 8_000_000 {
			t.Error("want about 2 MB retained and under 8 MB allocated")
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	for _, model := range []string{
		"HuggingFaceTB/SmolLM2-135M-Instruct",
		"sentence-transformers/all-MiniLM-L6-v2",
		"FacebookAI/xlm-roberta-base",
	} {
		b.Run(filepath.Base(model), func(b *testing.B) {
			tok := load(b, cached(b, model))
			for _, c := range []struct{ name, text string }{
				{"English", "The kettle arrived on 12 March, and it's already leaking; support was friendly. "},
				{"mixed", "Чайник привезли в марте. Café très déçu! 水壶三月十二日到货，已经漏水了。"},
			} {
				b.Run(c.name, func(b *testing.B) {
					text := strings.Repeat(c.text, 12)
					tokens := 0
					b.ReportAllocs()
					for b.Loop() {
						tokens += len(encode(b, tok, text))
					}
					b.ReportMetric(float64(b.Elapsed())/float64(tokens), "ns/token")
				})
			}
		})
	}
}
