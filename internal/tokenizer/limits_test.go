package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/dlclark/regexp2/v2"
)

func TestLimits(t *testing.T) {
	list := func(item string, n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }
	normalizers := func(item string, n int) string {
		return `"normalizer":{"type":"Sequence","normalizers":` + list(item, n) + "}"
	}
	var named strings.Builder
	for i := range maxNamed {
		fmt.Fprintf(&named, `"%d_token":"s",`, i)
	}
	for _, c := range []struct{ member, config, want string }{
		{
			member: normalizers(`{"type":"Replace","pattern":{"String":"s"},"content":"ss"}`, 7),
			want:   "64 times as long",
		},
		{member: normalizers(`{"type":"Prepend","prepend":""}`, 33), want: "more than 32 steps"},
		{member: normalizers(`{}`, 9000), want: "normalizer: it is over the limit of 16384 values"},
		{
			member: `"pre_tokenizer":{"type":"Sequence","pretokenizers":` + list(`{"type":"ByteLevel"}`, 4) + "}",
			want:   "64 times as long",
		},
		{
			member: `"pre_tokenizer":{"type":"Split","behavior":"Isolated","pattern":{"Regex":"(s+s?)+<"}}`,
			want:   "backtrack",
		},
		{
			member: `"pre_tokenizer":{"type":"Split","behavior":"Isolated","pattern":{"String":"` +
				strings.Repeat("s", 9000) + `"}}`,
			want: "8 KiB",
		},
		{
			member: `"post_processor":{"type":"TemplateProcessing","single":` +
				list(`{"SpecialToken":{"id":"a"}}`, 20) +
				`,"special_tokens":{"a":{"ids":` + list("1", 20) + "}}}",
			want: "more than 256 tokens",
		},
		{member: `"added_tokens":` + list(`""`, maxValues+1), want: "2097152 values"},
		{member: `"other":"` + strings.Repeat("a", maxValueBytes) + `"`, want: "32 MiB"},
		{member: strings.Repeat(`"a":0,`, maxMembers) + `"a":0`, want: "64 members"},
		{config: `{"eos_token":"` + strings.Repeat("a", 1025) + `"}`, want: "1 KiB for one"},
		{config: "{" + named.String() + `"eos_token":"s"}`, want: "more than 1024 tokens"},
		{config: `{"a":` + list("0", maxValues) + "}", want: "2097152 values"},
	} {
		files := only(strings.TrimSuffix(tiny, "}") + "," + c.member + "}")
		file := fileName
		if c.config != "" {
			files = only(tiny)
			file = configName
			files[configName] = &fstest.MapFile{Data: []byte(c.config)}
		}
		if _, err := Load(
			files,
		); err == nil || !strings.Contains(err.Error(), c.want) ||
			!strings.Contains(err.Error(), file) {
			t.Errorf("got %.300v, want %s", fmt.Sprint(err), c.want)
		}
	}
}

// The limit on a value must not apply to a vocabulary, which is read entry by entry.
func TestVocabularyLargerThanAValue(t *testing.T) {
	if testing.Short() {
		t.Skip("it is heavy, and starts no goroutine")
	}
	var vocab strings.Builder
	for id := 5; vocab.Len() <= maxValueBytes; id++ {
		fmt.Fprintf(&vocab, `"%09999d":%d,`, id, id)
	}
	tok, err := Load(only(strings.Replace(tiny, `"vocab":{`, `"vocab":{`+vocab.String(), 1)))
	if err != nil || tok.Size() < 3000 {
		t.Fatal(err)
	}
}

func TestConfigsAsPythonAndEditorsSaveThem(t *testing.T) {
	files := only(tiny)
	files["config.json"] = &fstest.MapFile{Data: []byte("\ufeff" + `{"time_step_limit": [-Infinity, NaN]}`)}
	files[configName] = &fstest.MapFile{Data: []byte(`{"model_max_length": Infinity, "eos_token": "\"NaN"}`)}
	tok, err := Load(files)
	if err != nil || tok.NamedTokens()["eos_token"] != `"NaN` {
		t.Fatal(err)
	}
}

func TestPatternsThatBacktrack(t *testing.T) {
	for pattern, want := range map[string]bool{
		gpt2Pattern:  false,
		fixedPattern: false,
		`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lo}\p{M}]*[\p{Ll}\p{Lo}\p{M}]+(?i:'s|'t|'re)?` +
			`|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lo}]+[\p{Ll}\p{Lo}]*(?i:'s|'t|'re)?`: false,
		` ?(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+`: false, // nothing follows that could fail
		`\d{1,3}(?=(?:\d{3})+(?!\d))`:         false,
		`\p{L}++|\s++$`:                       false,

		`(a+b?)+c`:                         true,
		`(a|aa)+b`:                         true,
		`(?:a+b?){40}`:                     true,
		`\s*[ a]*[ b]*c`:                   true,
		`(?=(a|aa)+b)`:                     true,
		`(?<=b(a|aa)+)`:                    true,
		`(?:(?=(?:(?=a*)a)*)a)*`:           true,
		`(a?){1000000000}`:                 true,
		`(?:(^){2000}){2000}`:              true,
		`(a*)\1b`:                          true,
		`(?<x>b)?(?<-x>(a|aa)+)`:           true,
		strings.Repeat("(a|aa)", 30) + "b": true,
	} {
		if err := checkPattern(pattern); errors.Is(err, errors.ErrUnsupported) != want || !want && err != nil {
			t.Errorf("%s: got %v", pattern, err)
		}
	}
}

func TestBacktrackingStackIsBounded(t *testing.T) {
	pattern := strings.Repeat("(", 100) + "s<?" + strings.Repeat(")", 100) + "*"
	tok, err := Load(
		only(
			strings.Replace(
				tiny,
				`{"type":"ByteLevel",`,
				`{"type":"Split","behavior":"Isolated","pattern":{"Regex":"`+pattern+`"},`,
				1,
			),
		),
	)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := tok.Encode(
		nil,
		strings.Repeat("s<", 50000),
		nil,
		0,
	); !errors.Is(
		err,
		regexp2.ErrBacktrackingStackLimit,
	) {
		t.Errorf("got %v", err)
	}
}
