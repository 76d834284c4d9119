package chat

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/tokenizer"
)

func TestDataIsFollowed(t *testing.T) {
	const args = `{"s": " a,B\n", "e": "", "d": {"k": ["v"]}, "f": "a%Y", "h": "<{{"}`
	for source, want := range map[string]string{
		"<{{ s }}{{ e }}{{ s }}>{{ e }}.":                       "<« a,B\n a,B\n»>.",
		"{{ (' ' + s + '.').strip() }}":                         "«a,B\n».",
		"{{ ('x,y' ~ s).split(',') | join('+') }}":              "x+y« a»+«B\n»",
		"{{ ('x' ~ s ~ 'y').replace('xa', '') | length }}":      "7",
		"{{ ('x' ~ s).replace('x ', '-').replace(',', '+') }}":  "-«a»+«B\n»",
		"{{ ('ß' ~ s ~ 'ŉ') | upper }}":                         "SS« A,B\n»ʼN",
		"{{ ('x' ~ s) | title }}":                               "X« A,b\n»",
		"{{ ('é' ~ s)[:2] }}{{ ('x' ~ s)[::-4] }}{{ s[1] }}":    "é« \n a»",
		"{{ ('x' ~ s ~ 'y') | indent(1) }}":                     "x« a,B»\n y",
		"{{ dict(d, x=s) | tojson }}":                           `{"«k»": ["«v»"], "x": "« a,B\n»"}`,
		"{{ d.items() | list }}{{ {s: 1}[' a,B\\n'] }}":         "[('«k»', ['«v»'])]1",
		"{% macro m(a) %}({{ a }}){% endmacro %}{{ m(d.k.0) }}": "(«v»)",
		"{{ '<{}>{a}'.format(f, a=d.k) }}":                      "<«a%Y»>['«v»']",
		"{{ ('{}' ~ f ~ '{{').format('x') }}":                   "x«a%Y»{",
		"{{ '<' | safe + h }}{{ h.format() | e }}":              "<«&lt;{{&lt;{»",
		"{{ {1: f} | tojson }}{{ [f, 'b'] | min }}":             `{"1": "«a%Y»"}«a%Y»`,
		"{% filter upper %}x{{ f }}{% endfilter %}":             "X«A%Y»",
		"{{ strftime_now(f) }}":                                 "«a2031»",
	} {
		text, data, err := renderData(source, json.RawMessage(args))
		got := strings.NewReplacer(dataStart, "«", dataEnd, "»").Replace(traced{text, data}.whole())
		if err != nil || got != want {
			t.Errorf("%s: got %q, %v, want %q", source, got, err, want)
		}
	}
}

// FuzzRender parses any text as a template. It renders that with variables that are data, and again with the same
// ones that are not: the two must give one text, in which every letter from the data is marked.
func FuzzRender(f *testing.F) {
	cases, err := os.ReadFile("testdata/cases.jsonl")
	if err != nil {
		f.Fatal(err)
	}
	for line := range strings.Lines(string(cases)) {
		var c struct{ Source string }
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			f.Fatal(err)
		}
		f.Add(c.Source)
	}
	args := []byte(`{"d": {"z": 1, "a": [1.0, null], "ж": "z"}, "s": " ж,Жa\r\n1 "}`)
	f.Fuzz(func(t *testing.T, source string) {
		template, err := compile(source, Options{Now: now})
		if err != nil {
			return
		}
		text, data, err := template.Render(nil, args)
		if _, err := new(reader).variables(args, template.shared.vars); err != nil {
			t.Fatal(err)
		}
		want, none, errWant := template.Render(nil, nil)
		for _, err := range []error{err, errWant} {
			if err != nil && strings.Contains(err.Error(), "looping") {
				return // The brackets have a cost, so only one of the two may have run out.
			}
		}
		if text != want || len(none) > 0 || (err == nil) != (errWant == nil) {
			t.Fatalf("got %q, %v with data, and %q, %v without", text, err, want, errWant)
		}
		if !utf8.ValidString(text) {
			t.Fatalf("a bracket or part of a character is left in %q", text)
		}
		for i, c := range text {
			holds := func(s tokenizer.Span) bool { return s.Start <= i && i+2 <= s.End }
			if (c == 'ж' || c == 'Ж') && !strings.ContainsAny(source, `жЖ\`) && !slices.ContainsFunc(data, holds) {
				t.Fatalf("byte %d of %q is not in %v", i, text, data)
			}
		}
	})
}
