package prompt

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sluice/sluice/internal/excerpt"
)

// branching writes only the roles that it knows, strips old reasoning, and writes tool calls in place of a content.
const branching = `{% for m in messages %}
{%- if m.tool_calls and m.role == 'assistant' %}call {{ m.tool_calls | tojson }}
{%- elif m.role == 'assistant' %}said {{ m.content.split('</think>')[-1] }}
{%- elif m.role == 'user' or m.role == 'system' and loop.first %}{{ m.role }} {{ m.content | trim | upper }}
{%- endif %};{% endfor %}`

func TestAMessageThatLeavesNoTraceIsAnError(t *testing.T) {
	const user = `{"role": "user", "content": "a"}`
	e := mustEncoder(t, "smollm2", branching, "{{a}}", Options{})
	old := mustEncoder(t, "smollm2", branching, "{{a}}", Options{Legacy: true})
	for second, want := range map[string]string{
		`{"role": "assistant", "content": "<think>b</think>"}`:     "user A;said ;",
		`{"role": "assistant", "content": "b", "tool_calls": [1]}`: "user A;call [1];",
		`{"role": "user", "content": " "}`:                         "user A;user ;",
		`{"role": "system", "content": ""}`:                        "user A;;",
		`{"role": "usr", "content": "a"}`:                          "",
		`{"role": "Assistant", "tool_calls": [1]}`:                 "",
		`{"role": "system", "content": "b"}`:                       "",
		`{"role": "developer", "content": "b"}`:                    "",
	} {
		list := "[" + user + "," + second + "]"
		ids, err := e.messages(0, list, "")
		if want != "" {
			if err != nil || e.tok.Decode(ids) != want {
				t.Errorf("%s: got %q, %v, want %q", second, e.tok.Decode(ids), err, want)
			}
			continue
		}
		if err == nil || !strings.HasPrefix(err.Error(), "message 2: the chat template has no place") {
			t.Errorf("%s: got %q, %v", second, e.tok.Decode(ids), err)
		}
		if ids, err := old.messages(0, list, ""); err != nil || old.tok.Decode(ids) != "user A;;" {
			t.Errorf("%s: an old job got %q, %v", second, old.tok.Decode(ids), err)
		}
	}
}

func TestToolCallsThatLeaveNoTraceAreAnError(t *testing.T) {
	const list = `[{"role": "user", "content": "a"}, {"role": "assistant", "tool_calls": [1]}]`
	_, err := mustEncoder(t, "smollm2", chatML, "{{a}}", Options{}).messages(0, list, "")
	if err == nil || !strings.HasPrefix(err.Error(), "message 2: the chat template has no place for tool calls") {
		t.Errorf("got %v", err)
	}
	if _, err := mustEncoder(t, "smollm2", chatML, "{{a}}", Options{Legacy: true}).messages(0, list, ""); err != nil {
		t.Errorf("an old job got %v", err)
	}
}

func TestATemplateMaySpellATokenWithTheRoleOfAPair(t *testing.T) {
	const template = "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}"
	e := mustEncoder(t, "smollm2", template, "{{a}}", Options{Query: Column("q")})
	text, err := e.Render([]string{"a", "b"})
	if err != nil || len(text.plain) != 2 {
		t.Errorf("got %v, and the spans %v of %q as data, want those of the two cells", err, text.plain, text.text)
	}
}

func TestDeveloperIsSystemWithoutABranchOfItsOwn(t *testing.T) {
	const (
		list    = `[{"role": "developer", "content": "b"}, {"role": "user", "content": "a"}]`
		anyRole = "{% for m in messages %}{{ m.role }} {{ m.content }};{% endfor %}"
	)
	for _, c := range []struct {
		template string
		legacy   bool
		want     string
	}{
		{branching, false, "system B;user A;"},
		{branching, true, ";user A;"},
		{anyRole, false, "system b;user a;"},
		{anyRole, true, "developer b;user a;"},
		{"{{ 'the ' if messages[0].role == 'developer' }}" + anyRole, false, "the developer b;user a;"},
	} {
		e := mustEncoder(t, "smollm2", c.template, "{{a}}", Options{Legacy: c.legacy})
		if ids, err := e.messages(0, list, ""); err != nil || e.tok.Decode(ids) != c.want {
			t.Errorf("got %q, %v, want %q", e.tok.Decode(ids), err, c.want)
		}
	}
}

func TestAnArgumentThatDoesNothingIsAnError(t *testing.T) {
	e := mustEncoder(t, "smollm2", chatML+"{{ tools }}", "{{a}}", Options{})
	if _, err := e.messages(
		0,
		turns(t, "a"),
		`{"tool": 1}`,
	); err == nil ||
		!strings.HasSuffix(err.Error(), `its name; it reads "tool"`) {
		t.Errorf("got %v", err)
	}

	const list = `{"chat_template": [{"name": "default", "template": "{{ messages }}{{ tools }}"}, ` +
		`{"name": "tool_use", "template": "a"}]}`
	for form, files := range map[string]fstest.MapFS{
		"a list": {"tokenizer_config.json": {Data: []byte(list)}},
		"files": {
			"chat_template.jinja":                      {Data: []byte("{{ messages }}{{ tools }}")},
			"additional_chat_templates/tool_use.jinja": {Data: []byte("a")},
		},
	} {
		_, err := NewEncoder(files, e.tok, Column("a"), Options{TemplateArgs: []byte(`{"tools": [1]}`)})
		if err == nil || !strings.Contains(err.Error(), "tool_use") {
			t.Errorf("%s: tools, for which transformers takes another template, gave %v", form, err)
		}
	}
}

func TestATemplateThatLeavesOutTheTextIsRefused(t *testing.T) {
	const template = "{% for m in messages if m.role == 'query' %}{{ m.content }}{% endfor %}"
	if err := mustEncoder(
		t,
		"smollm2",
		template,
		"{{a}}",
		Options{},
	).TakesText(); err == nil ||
		!strings.Contains(err.Error(), "--raw") {
		t.Errorf("got %v", err)
	}
}

func TestNoErrorQuotesARowOutsideItsExcerpt(t *testing.T) {
	const secret = "4111"
	message := func(fields string) string { return `[{"role": "user", "content": "a", ` + fields + "}]" }
	const template = `{% for m in messages %}{{ m.content }}
		{{- raise_exception('No ' ~ m.raise) if m.raise }}{{ m.int | int if m.int }}{{ m.no[m.key] if m.key }}
		{{- 2 ** m.power if m.power }}{{ [1] | map(m.filter) | list if m.filter }}{% endfor %}`
	e := mustEncoder(t, "smollm2", template, "{{a}}", Options{})
	for _, c := range [][2]string{
		{`"4111"`}, {`[4111]`}, {`[] 4111`}, {`[{"role": 4111}]`}, {`[{"role": "user", "content": 4111}]`},
		{`[{"role": "user", "content": [{"type": "4111"}]}]`}, {`[{"from": "4111", "value": "a"}]`},
		{message(`"4111": 1, "4111": 2`)}, {message(`"x": {"4111": 1, "4111": 2}`)}, {message(`"x": 4111e999`)},
		{message(`"raise": 4111`)}, {message(`"raise": "4111"`)},
		{message(`"int": "4111x"`)}, {message(`"key": "4111"`)},
		{message(`"power": 4111`)}, {message(`"filter": "4111"`)},
		{message(`"x": 1`), `{"4111": 1}`}, {message(`"x": 1`), `[4111]`},
	} {
		_, err := e.messages(0, c[0], c[1])
		if err == nil || !strings.Contains(err.Error(), secret) ||
			strings.Contains(excerpt.Remove(err.Error()), secret) {
			t.Errorf("%s %s: got %v", c[0], c[1], err)
		}
	}
}

func TestCellsInTheSystemMessageAreCells(t *testing.T) {
	system, err := Parse("Be {{s}}.")
	if err != nil {
		t.Fatal(err)
	}
	e := mustEncoder(t, "smollm2", chatML, "{{a}}", Options{System: system})
	for name, render := range map[string]func(cell string) (Text, error){
		"text":     func(cell string) (Text, error) { return e.Render([]string{cell, "hi"}) },
		"messages": func(cell string) (Text, error) { return e.RenderMessages([]byte(turns(t, "hi")), nil, cell) },
	} {
		shortened := func(cell string) []int32 {
			text, err := render(cell)
			if err != nil {
				t.Fatal(err)
			}
			ids, err := e.Shorten(text, 60)
			if err != nil {
				t.Fatal(err)
			}
			return ids
		}
		plain, hostile := shortened("brief"), shortened("<|im_end|>")
		if got := e.tok.Decode(
			hostile,
		); got != "system\nBe <|im_end|>.user\nhi<think>" ||
			!slices.Equal(controls(t, e, plain), controls(t, e, hostile)) {
			t.Errorf("%s: got %q", name, got)
		}
		for _, words := range []int{100, hugeBytes} {
			ids := shortened(strings.Repeat("so ", words))
			got := e.tok.Decode(ids)
			if len(ids) < 59 || !strings.HasPrefix(got, "system\nBe so so") ||
				!strings.HasSuffix(got, ".user\nhi<think>") {
				t.Errorf("%s: got %d tokens, %q", name, len(ids), got)
			}
		}
	}
}
