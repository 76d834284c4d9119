package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/internal/tokenizer"
)

var casesDir = flag.String("cases", "testdata", "a folder with Jinja2's cases.jsonl and the templates that it names")

var now = time.Date(2031, 3, 4, 15, 6, 7, 0, time.UTC)

// render passes the messages and variables of args as a row does, so that all their strings are data.
func render(source string, args json.RawMessage) (string, error) {
	text, _, err := renderData(source, args)
	return text, err
}

func renderData(source string, args json.RawMessage) (string, []tokenizer.Span, error) {
	t, err := Load(fstest.MapFS{"chat_template.jinja": {Data: []byte(source)}}, Options{
		Tokens: map[string]string{"bos_token": "<s>", "eos_token": "</s>"},
		Now:    now,
	})
	if err != nil {
		return "", nil, err
	}
	if args == nil {
		return t.Render(nil, nil)
	}
	var vars map[string]json.RawMessage
	var list struct{ Messages []json.RawMessage }
	if err := errors.Join(json.Unmarshal(args, &vars), json.Unmarshal(args, &list)); err != nil {
		return "", nil, err
	}
	messages := make([]Message, len(list.Messages))
	for i, object := range list.Messages {
		m := &messages[i]
		if err := json.Unmarshal(object, m); err != nil {
			return "", nil, err
		}
		dec := jsontext.NewDecoder(bytes.NewReader(object))
		must(dec.ReadToken())
		for dec.PeekKind() != '}' {
			m.Fields = append(m.Fields, Field{must(dec.ReadToken()).String(), must(dec.ReadValue()).Clone()})
		}
		if m.Content != "" {
			m.Data = []tokenizer.Span{{End: len(m.Content)}}
		}
	}
	delete(vars, "messages")
	args, err = json.Marshal(vars)
	if err != nil {
		return "", nil, err
	}
	return t.Render(messages, args)
}

// The committed cases must all render as in Jinja2. Other cases may be refused,
// but never rendered otherwise.
func TestReference(t *testing.T) {
	data, err := os.ReadFile(filepath.Join(*casesDir, "cases.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	outcomes := map[string]int{}
	for line := range strings.Lines(string(data)) {
		var c struct {
			File, Source string
			Args         json.RawMessage
			Want         *string
		}
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatal(err)
		}
		name, kind := cmp.Or(c.File, c.Source), "snippets "
		if c.File != "" {
			source, err := os.ReadFile(filepath.Join(*casesDir, c.File))
			if err != nil {
				t.Fatal(err)
			}
			c.Source, kind = string(source), "conversations "
		}
		switch got, err := render(c.Source, c.Args); {
		case c.Want == nil && err != nil:
			outcomes[kind+"failing in both"]++
		case c.Want == nil:
			t.Errorf("%s: got %q, want an error", name, got)
		case err != nil && *casesDir != "testdata":
			outcomes[kind+"refused"]++
			if c.File != "" {
				t.Logf("%s with %.40s: %v", name, c.Args, err)
			}
		case err != nil || got != *c.Want:
			t.Errorf("%s:\n got %q, %v\nwant %q", name, got, err, *c.Want)
		default:
			outcomes[kind+"equal"]++
		}
	}
	t.Log(outcomes)
	if outcomes["conversations equal"] == 0 {
		t.Error("no conversation was compared")
	}
}

func TestRefusals(t *testing.T) {
	for source, want := range map[string]string{
		"{% include 'x' %}":      `"include"`,
		"{{ 'a' | wordwrap }}":   "wordwrap",
		"{{ 'a'.zfill(3) }}":     "str.zfill",
		"{{ '%s' % 'a' }}":       "str % str",
		"{{ 'a' | safe * 2 }}":   "markup * int",
		"{{ '{:3}'.format(1) }}": "{:3}",
		"{{ '1_0' | float }}":    "1_0",
		"{{ 'inf' | float }}":    "inf",
		"{{ 1e19 | int }}":       "64 bits",
		"{% set g = [1] | select %}{{ g | first }}{{ g | list }}": "twice",
		"{{ {(1,): 2} }}":                                "key of type tuple",
		"{{ 2 ** 64 }}":                                  "64 bits",
		"{{ strftime_now('%U') }}":                       "%U",
		"{% for x in 'a' %}{{ loop }}{% endfor %}":       "loop",
		"{% for x in 'a' %}{{ loop.depth }}{% endfor %}": "loop.depth",
	} {
		_, err := render(source, nil)
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a refusal of %s", source, err, want)
		}
	}
}

func TestLoad(t *testing.T) {
	const notATemplate = "the argument chat_template must be the text of a Jinja template: " +
		"for one in a file, pass " + TemplateFlag
	for _, c := range []struct{ config, file, processor, args, want string }{
		{config: `{"chat_template": "config {{ messages[0].content }}"}`, want: "config {{ 1 }}"},
		{config: `{"chat_template": "config"}`, file: "file\r\n", want: "file"},
		{
			config: `{"chat_template": [{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]}`,
			want:   "b",
		},
		{
			config: `{"chat_template": [{"name": "rag", "template": "a"}]}`,
			want:   `chat template in tokenizer_config.json: none of the templates ["rag"] is named "default"`,
		},
		{
			config: `{"chat_template": "\n{{ a b }}"}`,
			want:   `chat template in tokenizer_config.json: line 2: found "b", want the end of the tag`,
		},
		{config: `{"chat_template": null}`, want: ErrNoTemplate.Error()},
		{want: ErrNoTemplate.Error()},
		{config: `{}`, processor: `{"chat_template": "processor"}`, want: "processor"},
		{config: `{"chat_template": "config"}`, processor: `{"chat_template": "processor"}`, want: "config"},
		{processor: `{`, want: "chat_template.json: unexpected end of JSON input"},
		{args: `{"chat_template": "{{ d }}", "d": {"z": "<", "a": 1.0}}`, want: "{'z': '<', 'a': 1.0}"},
		{file: "{{ a b }}", args: `{"chat_template": "{{ messages[0].role }}"}`, want: "user"},
		{file: "file", args: `{"chat_template": "mine.jinja"}`, want: notATemplate},
		{file: "file", args: `{"chat_template": 1}`, want: notATemplate},
		{
			args: `{"chat_template": "{{ a b }}"}`,
			want: `chat template in the argument chat_template: line 1: found "b", want the end of the tag`,
		},
	} {
		files := fstest.MapFS{}
		for name, data := range map[string]string{
			"tokenizer_config.json": c.config, "chat_template.jinja": c.file, "chat_template.json": c.processor,
		} {
			if data != "" {
				files[name] = &fstest.MapFile{Data: []byte(data)}
			}
		}
		var got string
		template, err := Load(files, Options{Args: []byte(c.args)})
		if err == nil {
			got, _, err = template.Render([]Message{{Role: "user", Content: "{{ 1 }}"}}, nil)
		}
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

// A row's text is data, and so must never become the template.
func TestARowCannotReplaceTheTemplate(t *testing.T) {
	_, err := render("{{ chat_template }}", []byte(`{"chat_template": "{{ 1 }}"}`))
	if !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, want a refusal", err)
	}
}

func TestReasoningIsDataUnderEachName(t *testing.T) {
	const source = "<{{ messages[0].thinking }}><{{ messages[0].reasoning_content }}>"
	message := []Message{{Role: "assistant", Fields: []Field{{"reasoning", []byte(`"hm"`)}}}}
	for legacy, want := range map[bool][]tokenizer.Span{false: {{Start: 1, End: 3}, {Start: 5, End: 7}}, true: nil} {
		template, err := compile(source, Options{Legacy: legacy})
		if err != nil {
			t.Fatal(err)
		}
		if text, data, err := template.Render(message, nil); err != nil || !slices.Equal(data, want) {
			t.Errorf("legacy %v: got %q with data at %v, and %v", legacy, text, data, err)
		}
	}
}

func TestIsControl(t *testing.T) {
	const source = `{% set suffix = ':a' %}<turn> {{ '<think{}>'.format(suffix) }}
		{{ '<{0}>'.format(messages[0].role) }}{{ '</{name}>'.format(name='tool') }}`
	template, err := compile(source, Options{})
	if err != nil {
		t.Fatal(err)
	}
	for token, want := range map[string]bool{
		"<turn>": true, "<think:a>": true, "</tool>": true,
		"<think:b>": false, "<other>": false, " ": false,
	} {
		if got := template.IsControl(token); got != want {
			t.Errorf("%q: got %v", token, got)
		}
	}
}

// Renderings share the template's tree and its variables, and must leave both as they were.
func TestRenderingsAreIndependent(t *testing.T) {
	const source = `{% set n = namespace(d) %}{% set n.v = n.v ~ x %}{% set d = n.v %}{% set x = 0 %}{{ d }}`
	template, err := compile(source, Options{Args: []byte(`{"d": {"v": "v"}, "x": 1}`)})
	if err != nil {
		t.Fatal(err)
	}
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for args, want := range map[string]string{`{"x": 2}`: "v2", "": "v1"} {
				if got, _, err := template.Render(nil, []byte(args)); got != want || err != nil {
					t.Errorf("%s: got %q, %v, want %q", args, got, err, want)
				}
			}
		})
	}
	group.Wait()
}

func BenchmarkRender(b *testing.B) {
	source, err := os.ReadFile("testdata/chatml-tools.jinja")
	if err != nil {
		b.Fatal(err)
	}
	template, err := compile(string(source), Options{})
	if err != nil {
		b.Fatal(err)
	}
	content := strings.Repeat("word ", 100)
	messages := []Message{{Role: "user", Content: content, Data: []tokenizer.Span{{End: len(content)}}}}
	for b.Loop() {
		if _, _, err := template.Render(messages, nil); err != nil {
			b.Fatal(err)
		}
	}
}
