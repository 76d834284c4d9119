package tokenizer

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"unicode/utf8"
)

func readFixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/tiktoken/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func loadRanks(ranks, config string) (*Tokenizer, error) {
	return Load(fstest.MapFS{ranksName: {Data: []byte(ranks)}, configName: {Data: []byte(config)}})
}

func TestLongTextsAreCutAsForTiktoken(t *testing.T) {
	var cases []struct {
		Repeats []struct {
			Unit  string
			Count int
		}
		Checksum uint32
	}
	if err := json.Unmarshal([]byte(readFixture(t, "long.json")), &cases); err != nil || len(cases) == 0 {
		t.Fatalf("%d cases, %v", len(cases), err)
	}
	tok := load(t, "testdata/tiktoken")
	for _, c := range cases {
		var text strings.Builder
		for _, r := range c.Repeats {
			text.WriteString(strings.Repeat(r.Unit, r.Count))
		}
		if got := crc32.ChecksumIEEE(fmt.Append(nil, encode(t, tok, text.String()))); got != c.Checksum {
			t.Errorf("%+v: the ids have the checksum %d", c, got)
		}
	}
}

func TestAReservedTokenInPlainTextStaysText(t *testing.T) {
	tok := load(t, "testdata/tiktoken")
	text := fmt.Sprintf("<|reserved_token_%d|><|im_end|>", tok.Size()-9)
	if ids := encode(t, tok, text); len(ids) != 2 {
		t.Errorf("without spans: got %v", ids)
	}
	if got := tok.Decode(encode(t, tok, text, Span{End: len(text)})); got != text {
		t.Errorf("got %q", got)
	}
}

func TestFaultyRanks(t *testing.T) {
	ranks, config := readFixture(t, ranksName), readFixture(t, configName)
	for _, c := range []struct{ old, new, want string }{
		{"AQ== 1\n", "AQ== 1\r\n\n", ""},
		{"AQ== 1\n", "AQ 1\n", "tiktoken.model: line 2 is not a token in base64"},
		{"AQ== 1\n", " 1\n", "line 2 is not"},
		{"AQ== 1\n", "AQ== -1\n", "line 2 is not"},
		{"AQ== 1\n", "AQ== 0\n", "appears twice"},
		{"AQ== 1\n", "AA== 1\n", "appears twice"},
		{"AQ== 1\n", "AQ== 9999\n", "have ids up to 9999"},
		{"AQ== 1\n", "AQEB 1\n", "no token for the byte 0x01"},
		{`"pad_token":"[PAD]"`, `"pad_token":"[NEW]"`, `the token "[NEW]" of tokenizer_config.json`},
		{`"<think>"`, `"[BOS]"`, `the token "[BOS]"`},
		{`"<think>"`, `"aa"`, `the token "aa"`},
		{`:"TikTokenTokenizer"`, `:"Other"`, `tokenizer_class "Other" is not read from tiktoken.model`},
	} {
		if !strings.Contains(ranks+config, c.old) {
			t.Fatalf("the files have no %q", c.old)
		}
		_, err := loadRanks(strings.Replace(ranks, c.old, c.new, 1), strings.Replace(config, c.old, c.new, 1))
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%q: got %v, want %q", c.new, err, c.want)
		}
	}
}

func TestEveryClassCanBeBuilt(t *testing.T) {
	for name, class := range classes {
		if class.Rebuild != "" && rebuilds[class.Rebuild] == nil {
			t.Errorf("%s: there is no rebuild %q", name, class.Rebuild)
		}
	}
}

func TestOwnCodeThatChangesTheClassIsRefused(t *testing.T) {
	const ownCode = `,"auto_map":{"AutoTokenizer":["code.Class",null]}}`
	for config, refused := range map[string]bool{
		`{"tokenizer_class":"GPT2Tokenizer"}`:                    false,
		`{"tokenizer_class":"GPT2Tokenizer"` + ownCode:           true,
		`{"tokenizer_class":"PreTrainedTokenizerFast"` + ownCode: false,
		`{"tokenizer_class":"TikTokenTokenizer"` + ownCode:       false,
	} {
		files := only(tiny)
		files[configName] = &fstest.MapFile{Data: []byte(config)}
		files["config.json"] = &fstest.MapFile{Data: []byte(`{"model_type":"granitemoe"}`)}
		tok, err := Load(files)
		if err != nil {
			t.Fatal(err)
		}
		if err := tok.Unheeded(); (err != nil) != refused {
			t.Errorf("%s: got %v", config, err)
		}
	}
}

// FuzzRanks puts its own lines after those of the single bytes, without which nothing would load.
func FuzzRanks(f *testing.F) {
	single := strings.Join(slices.Collect(strings.Lines(readFixture(f, ranksName)))[:256], "")
	f.Add("YWE= 257\r\n\nYWFh 256\n5Lg= 258\n", `"259":{"content":"[BOS]"},"260":{"content":"[EOS]"}`, "aaaaa 世[EOS]")
	f.Fuzz(func(t *testing.T, lines, added, text string) {
		config := `{"tokenizer_class":"TikTokenTokenizer","added_tokens_decoder":{` + added + `}}`
		tok, err := loadRanks(single+lines, config)
		if err != nil || !utf8.ValidString(text) {
			return
		}
		var spelled []byte
		for _, id := range encode(t, tok, text) {
			if p := tok.added.byID(id); p != nil {
				spelled = append(spelled, p.text...)
			} else {
				spelled = tok.AppendToken(spelled, id)
			}
		}
		if string(spelled) != text {
			t.Fatalf("the tokens of %q spell %q", text, spelled)
		}
	})
}
