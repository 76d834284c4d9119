package decoding

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

func readText(text []byte, ignored ...string) (*Config, error) {
	var settings map[string]any
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	_ = d.Decode(&settings) // what is not an object has no settings
	return Read(settings, "file", ignored)
}

var malformed = map[string][]string{
	"repetition_penalty":   {`0`, `-1`, `"1.1"`, `1e9`},
	"no_repeat_ngram_size": {`-1`, `1.5`, `1e12`},
	"suppress_tokens":      {`5`, `[-1]`, `["a"]`},
	"bad_words_ids":        {`[5]`, `[[]]`, `{}`},
	"sequence_bias":        {`[[5, 1.0]]`, `[[[], 1.0]]`, `[[[5], 1e38]]`, `[[[5]]]`, `{"(5,)": 1.0}`},
	"stop_strings":         {`[""]`, `[5]`},
}

func TestMalformedSettingsAreRefusedByName(t *testing.T) {
	for name, values := range malformed {
		for _, value := range values {
			text := []byte(`{"` + name + `": ` + value + `}`)
			if _, err := readText(text); err == nil || !strings.Contains(err.Error(), name+" must be") {
				t.Errorf("%s: %v", text, err)
			}
			if c, err := readText(text, name); err != nil || c.MaxAdjustments(1) > 0 {
				t.Errorf("%s, ignored: %+v, %v", text, c, err)
			}
		}
	}
}

func TestIdleValuesAskForNothing(t *testing.T) {
	c, err := readText(
		[]byte(`{"min_p": 0.0, "guidance_scale": 1, "penalty_alpha": 0, "token_healing": false, "stop_strings": [],
		"suppress_tokens": [], "bad_words_ids": [], "min_length": 9, "min_new_tokens": 0,
		"eos_token_id": 2, "presence_penalty": 1.5}`),
	)
	if err != nil || c.NoSampling != nil || c.MaxAdjustments(1) > 0 || c.StopStrings != nil {
		t.Errorf("got %+v, %v", c, err)
	}
}

// FuzzRead checks that whatever is accepted makes a list within its bound, and no logit that is NaN or +∞.
func FuzzRead(f *testing.F) {
	f.Add(
		[]byte(
			`{"repetition_penalty": 1e-6, "sequence_bias": [[[1, 2], 1e20]], ` +
				`"bad_words_ids": [[2], [1, 3]], "min_length": 4}`,
		),
	)
	for name, values := range malformed {
		f.Add([]byte(`{"` + name + `": ` + values[0] + `}`))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := readText(text)
		if err != nil {
			return
		}
		l := c.Next(c.Begin([]int32{1, 2}, 2), []int32{1, 2, 1}, 1)
		if len(l) > c.MaxAdjustments(3) {
			t.Fatalf("%v is longer than %d", l, c.MaxAdjustments(3))
		}
		for _, a := range l {
			if logit := a.Apply(1e19); !(logit < -banned) {
				t.Fatalf("%+v gives %v", a, logit)
			}
		}
	})
}
