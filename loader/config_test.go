package loader_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/loader"
)

func withConfig(t *testing.T, config, generation string) (*loader.Checkpoint, error) {
	files := map[string]string{"config.json": config}
	if generation != "" {
		files["generation_config.json"] = generation
	}
	return loader.Open(t.Context(), folder(t, "", files), loader.Options{SkipWeights: true})
}

func TestConfigIsWhatTransformersReads(t *testing.T) {
	var cases map[string]struct {
		File json.RawMessage
		Want map[string]any
	}
	readJSON(t, "testdata/configs.json", &cases)
	for name, test := range cases {
		c, err := withConfig(t, string(test.File), "")
		check(t, err)
		text, err := json.Marshal(c.Config())
		check(t, err)
		var got map[string]any
		check(t, json.Unmarshal(text, &got))
		for key, want := range test.Want {
			if !reflect.DeepEqual(got[key], want) {
				t.Errorf("%s: %s is %v, want %v", name, key, got[key], want)
			}
		}
	}
}

func TestConfigAsPythonAndEditorsSaveIt(t *testing.T) {
	const file = `{"a": [Infinity, -Infinity, NaN], "b": {"__float__": "Infinity"}, ` +
		`"c": "\"NaN\\", "d": 9007199254740993}`
	want := map[string]any{
		"a": []any{json.Number("Infinity"), json.Number("-Infinity"), json.Number("NaN")},
		"b": json.Number("Infinity"), "c": `"NaN\`, "d": json.Number("9007199254740993"),
	}
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
	check(t, err)
	for _, text := range []string{file, "\ufeff" + file + "\r\n", wide} {
		c, err := withConfig(t, text, "")
		check(t, err)
		if !reflect.DeepEqual(c.Config(), want) {
			t.Errorf("%q gives %v", text, c.Config())
		}
	}
}

func TestRopeByLayerType(t *testing.T) {
	c, err := withConfig(
		t,
		`{"rope_theta": 5, "rope_parameters": {"full": {"rope_theta": 7}, "sliding": {"type": "linear"}}}`,
		"",
	)
	check(t, err)
	const want = "map[full:map[rope_theta:7 rope_type:default] sliding:map[rope_theta:5 rope_type:linear type:linear]]"
	if got := fmt.Sprint(c.Config()["rope_parameters"]); got != want {
		t.Errorf("got %s", got)
	}
}

func TestBadConfig(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"a\": 1,\n}":                "config.json, line 3",
		"{} {}":                          "config.json, line 1",
		" ":                              "not valid JSON",
		"[]":                             "not a JSON object",
		`{"rope_scaling": "linear"}`:     "rope_scaling is linear",
		`{"eos_token_id": "</s>"}`:       `"</s>" is not a token id`,
		`{"eos_token_id": [4294967296]}`: "not a token id",
		"[" + strings.Repeat("{},", 1<<17) + "0]":                 "limit of 262144 values",
		`{"eos_token_id": [` + strings.Repeat("1,", 1024) + "1]}": "more than 1024 ids",
		strings.Repeat("[", 20000):                                "max depth",
		strings.Repeat(" ", 32<<20) + "{}":                        "limit of 32 MiB",
	} {
		_, err := withConfig(t, text, "")
		wantError(t, err, want)
	}
	_, err := withConfig(t, "{}", "{")
	wantError(t, err, "generation_config.json")
}

func TestStopTokens(t *testing.T) {
	for _, test := range []struct {
		config, generation string
		want               []int32
	}{
		{`{}`, ``, nil},
		{`{"eos_token_id": -1}`, ``, nil},
		{`{"eos_token_id": 0}`, ``, []int32{0}},
		{`{"eos_token_id": [1, 2]}`, `{"eos_token_id": null}`, []int32{1, 2}},
		{`{"eos_token_id": 1}`, `{"eos_token_id": [4, 3, 4]}`, []int32{4, 3}},
	} {
		c, err := withConfig(t, test.config, test.generation)
		check(t, err)
		if !slices.Equal(c.StopTokens(), test.want) {
			t.Errorf("%+v: got %v", test, c.StopTokens())
		}
	}
}
