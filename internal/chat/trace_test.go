package chat

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/tokenizer"
)

func TestDataIsFollowed(t *testing.T) {
	const args = `{"s": " a,B\n", "e": "", "d": {"k": ["v"]}, "f": "a%Y"}`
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
		"{{ strftime_now(f) }}":                                 "«a2031»",
	} {
		text, data, err := renderData(source, json.RawMessage(args))
		got := strings.NewReplacer(dataStart, "«", dataEnd, "»").Replace(traced{text, data}.whole())
		if err != nil || got != want {
			t.Errorf("%s: got %q, %v, want %q", source, got, err, want)
		}
	}
}

// FuzzRender renders a template with variables that are data, and again with the
// same ones that are not.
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
			// The engine's own errors mean that the rewriter wrote nonsense.
			if strings.HasPrefix(err.Error(), "jinja ") {
				t.Fatal(err)
			}
			return
		}
		text, data, err := template.Render(nil, args)
		if _, err := new(reader).variables(args, template.vars); err != nil {
			t.Fatal(err)
		}
		want, none, errWant := template.Render(nil, nil)
		for _, err := range []error{err, errWant} {
			if err != nil && strings.HasPrefix(err.Error(), "chat template in : jinja ") && !strings.Contains(source, "raise_exception") {
				t.Fatal(err)
			}
			if err != nil && strings.Contains(err.Error(), "looping") {
				return // the brackets have a cost
			}
		}
		if text != want || len(none) > 0 || (err == nil) != (errWant == nil) {
			t.Fatalf("got %q, %v with data, and %q, %v without", text, err, want, errWant)
		}
		for i, c := range text {
			if (c == 'ж' || c == 'Ж') && !strings.ContainsAny(source, `жЖ\`) &&
				!slices.ContainsFunc(data, func(s tokenizer.Span) bool { return s.Start <= i && i+2 <= s.End }) {
				t.Fatalf("byte %d of %q is not in %v", i, text, data)
			}
		}
	})
}
