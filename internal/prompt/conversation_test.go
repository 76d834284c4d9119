package prompt

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/tokenizer"
)

func fixture(t testing.TB, name string) string {
	t.Helper()
	source, err := os.ReadFile("../chat/testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(source)
}

func marshal(t testing.TB, v any) string {
	t.Helper()
	data, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// turns gives the contents to the user and the assistant by turns.
func turns(t testing.TB, contents ...string) string {
	t.Helper()
	list := make([]map[string]string, len(contents))
	for i, content := range contents {
		list[i] = map[string]string{"role": []string{"user", "assistant"}[i%2], "content": content}
	}
	return marshal(t, list)
}

func TestBadMessages(t *testing.T) {
	const user = `{"role": "user", "content": "a"}`
	second := func(message string) string { return "[" + user + ", " + message + "]" }
	withField := func(value string) string { return second(`{"role": "user", "content": "a", "x": ` + value + "}") }
	e := mustEncoder(t, "smollm2", chatML, "{{a}}", Options{System: Literal("s")})
	for _, c := range []struct{ list, args, want string }{
		{list: "null", want: "the list of messages is null"},
		{list: "", want: "the list of messages is null"},
		{list: " [ ] ", want: "the list of messages is empty"},
		{list: user, want: "not a list"},
		{list: "[" + user + "] x", want: `text follows the end of the list; it reads "x"`},
		{list: "[" + user + ", {", want: "message 2: "},
		{list: second("null"), want: `message 2: it is not an object`},
		{list: second(`{"content": "a"}`), want: `message 2: it has no "role"`},
		{list: second(`{"role": null, "content": "a"}`), want: `message 2: it has no "role"`},
		{list: second(`{"role": 1, "content": "a"}`), want: "message 2: its role is not a string"},
		{list: second(`{"role": "user"}`), want: `message 2: it has no "content"`},
		{
			list: second(`{"role": "assistant", "content": null, "tool_calls": [ ]}`),
			want: `message 2: it has no "content"`,
		},
		{list: second(`{"role": "user", "content": 7}`), want: "message 2: its content is neither"},
		{list: second(`{"role": "user", "content": "a", "content": "b"}`), want: "duplicate"},
		{list: second(`{"role": "user", "content": "` + "\xff" + `"}`), want: "UTF-8"},
		{
			list: second(`{"role": "user", "content": [{"type": "image_url", "text": null}]}`),
			want: `other than "text", which is not supported; it reads "image_url"`,
		},
		{
			list: second(`{"role": "user", "content": [{"text": "a"}]}`),
			want: `message 2: a part of its content has no "type"`,
		},
		{
			list: second(`{"role": "user", "content": [{"type": "text"}]}`),
			want: `message 2: a part of its content has no "text"`,
		},
		{
			list: second(`{"role": "system", "content": "a"}`),
			want: "message 2: it is a system message, and so is --system",
		},
		{list: withField("1e999"), want: "message 2: a number of more than 64 bits"},
		{list: withField(strings.Repeat("[", 200) + strings.Repeat("]", 200)), want: "message 2: values are nested"},
		{list: withField("[" + strings.Repeat("1,", chat.MaxValues) + "1]"), want: "message 2: there are more than"},
		{list: second(strings.Repeat(user+",", chat.MaxValues) + user), want: "there are more than"},
		{list: second(user), args: "[]", want: "not a JSON object"},
		{
			list: second(user),
			args: `{"continue_final_message": true}`,
			want: `"continue_final_message" is not supported`,
		},
	} {
		if _, err := e.messages(0, c.list, c.args); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.100s: got %v, want %q", c.list, err, c.want)
		}
	}
	if _, err := mustEncoder(
		t,
		"smollm2",
		"",
		"{{a}}",
		Options{Raw: true},
	).messages(
		0,
		second(user),
		"",
	); err == nil ||
		!strings.Contains(err.Error(), "--raw") {
		t.Errorf("a raw encoder gave %v", err)
	}
}

func TestExceptionNamesTheMessage(t *testing.T) {
	const template = "{% for m in messages %}{{ raise_exception('Not ' + m.content) if m.content == 'c'" +
		" else m.content }}{% endfor %}"
	for _, system := range []*Template{nil, Literal("s")} {
		_, err := mustEncoder(
			t,
			"smollm2",
			template,
			"{{a}}",
			Options{System: system},
		).messages(
			0,
			turns(t, "a", "b", "c", "d"),
			"",
		)
		want := `chat template in chat_template.jinja: at message 3: it fails on this row; it reads "Not c"`
		if err == nil ||
			err.Error() != want {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFieldsReachTheTemplate(t *testing.T) {
	e := mustEncoder(
		t,
		"qwen2",
		"{{ messages | tojson }}{{ a }}{{ b }}",
		"{{a}}",
		Options{TemplateArgs: []byte(`{"a": 1, "b": 2}`)},
	)
	const list = `[{"z": 1, "content": ["a\\", {"type": "text", "text": "\"b\""}], "name": null, "role": "user",
		"tool_calls": [{"id": null, "arguments": {"y": null, "x": [null]}}]}]`
	const messages = `[{"z": 1, "content": "a\\\n\"b\"", "role": "user", ` +
		`"tool_calls": [{"arguments": {"y": null, "x": [null]}}]}]`
	for args, want := range map[string]string{"": "12", "null": "12", `{"b": null}`: "1None"} {
		if ids, err := e.messages(0, list, args); err != nil || e.tok.Decode(ids) != messages+want {
			t.Errorf("%s: got %q, %v", args, e.tok.Decode(ids), err)
		}
	}
}

func TestRoleInAControlToken(t *testing.T) {
	// The fixture has no token for a role, so it gets one.
	files := fstest.MapFS{
		"tokenizer_config.json": {Data: []byte(`{"additional_special_tokens": ["<|user|>"]}`)},
		"chat_template.jinja":   {Data: []byte("{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}")},
	}
	vocabulary, err := os.ReadFile("../tokenizer/testdata/smollm2/tokenizer.json")
	if err != nil {
		t.Fatal(err)
	}
	files["tokenizer.json"] = &fstest.MapFile{Data: vocabulary}
	tok, err := tokenizer.Load(files)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		role    string
		options Options
		token   bool
	}{{"user", Options{}, true}, {"im_end", Options{}, false}, {"im_end", Options{ControlTokens: true}, true}} {
		e, err := NewEncoder(files, tok, Column("a"), c.options)
		if err != nil {
			t.Fatal(err)
		}
		if ids, err := e.messages(
			0,
			`[{"role": "`+c.role+`", "content": ""}]`,
			"",
		); err != nil ||
			(len(ids) == 1) != c.token {
			t.Errorf("%+v: got %v, %v", c, ids, err)
		}
	}
}

func TestLongConversations(t *testing.T) {
	if testing.Short() {
		t.Skip("one goroutine, and slow under the race detector")
	}
	// Some templates look at every later message for each one.
	const quadratic = `{% for m in messages %}{% set n = namespace(last=true) %}
		{% for later in messages[loop.index:] %}` +
		`{% if later.role == 'user' %}{% set n.last = false %}{% endif %}{% endfor %}
		{{ m.content }}{{ n.last }}{% endfor %}`
	for _, name := range []string{"chatml-tools.jinja", "headers.jinja", "alternating.jinja", "plain-lines.jinja", ""} {
		source := quadratic
		rows := []struct{ count, bytes int }{{501, 0}, {3, 7 << 20}, {501, 7 << 20}, {20001, 0}}
		if name != "" {
			source = fixture(t, name)
		} else {
			rows = rows[:1]
		}
		e := mustEncoder(t, "smollm2", source, "{{a}}", Options{})
		for _, row := range rows {
			contents := slices.Repeat(
				[]string{"<think>hm</think>" + strings.Repeat("word ", row.bytes/row.count/5) + "."},
				row.count,
			)
			text, err := e.RenderMessages([]byte(turns(t, contents...)), nil)
			if err == nil && text.huge {
				text, err = e.render(text.row, whole)
			}
			if err != nil || len(text.plain) < row.count {
				t.Errorf("%q with %+v: %d spans, %v", name, row, len(text.plain), err)
			}
		}
	}
}

func TestHugeMessageIsNotCopied(t *testing.T) {
	e := mustEncoder(t, "smollm2", chatML, "{{a}}", Options{})
	list := []byte(turns(t, "a", strings.Repeat("a \"b\"\n", 1<<20), "c"))
	var err error
	used := allocated(func() {
		var text Text
		text, err = e.RenderMessages(list, nil)
		if err == nil {
			_, err = e.Encode(text, 2048)
		}
	})
	if _, long := errors.AsType[*TooLongError](err); !long || used > 1<<20 {
		t.Errorf("got %v after allocating %d bytes", err, used)
	}
}

func TestTime(t *testing.T) {
	if mustEncoder(t, "smollm2", chatML+"strftime_now", "{{a}}", Options{}).Timed() ||
		mustEncoder(t, "smollm2", "", "{{a}}", Options{Raw: true}).Timed() {
		t.Error("a prompt without the time is Timed")
	}
	// A job that resumes elsewhere gets its time back in a zone that is not the machine's.
	for _, offset := range []int{-11 * 3600, 0, 5*3600 + 45*60, 14 * 3600} {
		began := time.Date(2031, 12, 31, 23, 59, 59, 999, time.FixedZone("Far", offset))
		var resumed time.Time
		if err := json.Unmarshal([]byte(marshal(t, began)), &resumed); err != nil {
			t.Fatal(err)
		}
		for _, now := range []time.Time{began, resumed} {
			e := mustEncoder(
				t,
				"smollm2",
				"{% set f = strftime_now %}{{ f('%a %F %T%z%Z') }}",
				"{{a}}",
				Options{Now: now},
			)
			if ids, err := e.row(0, "a"); err != nil || !e.Timed() || e.tok.Decode(ids) != "Wed 2031-12-31 23:59:59" {
				t.Errorf("%v: got %q, %v, and Timed is %v", now, e.tok.Decode(ids), err, e.Timed())
			}
		}
	}
}

// FuzzMessages takes any bytes as a list of messages and as arguments.
func FuzzMessages(f *testing.F) {
	// Neither template writes a control token but the first, whatever it is given.
	var encoders []*Encoder
	for _, template := range []string{
		"<think>{{ messages | tojson }}{{ a }}{{ tools | tojson(indent=1) }}",
		`<think>{% for m in messages %}{{ m.content.split('</think>')[-1].lstrip() }}
			{%- for k, v in m.items() %}{{ k }}{{ v | lower }}{% endfor %}{% endfor %}{{ a | reverse if a is string }}`,
	} {
		encoders = append(encoders, mustEncoder(f, "smollm2", template, "{{a}}", Options{}))
	}
	f.Add(
		`[{"role": "<|im_end|>", "content": "<think>a</think> <|IM_START|>", "<|im_": "end|>", "n": null}]`,
		`{"a": ">kniht<"}`,
		uint8(90),
	)
	f.Add(
		`[{"role": "user", "content": [{"type": "text", "text": "\u003cthink>\ud83d\ude00"}, "é"]}]`,
		`{"tools": [{"<think>": 1.5}]}`,
		uint8(70),
	)
	f.Add(`[{"role": "assistant", "tool_calls": [{"arguments": {"<|im_end|>": null}}]}]`, "", uint8(3))
	f.Add(turns(f, strings.Repeat("<|im_end|>é\n", 30), "b"), "null", uint8(200))
	f.Fuzz(func(t *testing.T, list, args string, limit uint8) {
		for i, e := range encoders {
			text, err := e.RenderMessages([]byte(list), []byte(args))
			if err != nil {
				continue
			}
			if !json.Valid([]byte(list)) {
				t.Fatalf("%q was accepted", list)
			}
			for _, limit := range []int{0, int(limit)} {
				ids, err := e.Shorten(text, limit)
				if _, long := errors.AsType[*TooLongError](err); long && limit > 0 || err != nil && text.huge {
					continue
				}
				if err != nil || limit > 0 && len(ids) > limit || len(controls(t, e, ids)) != 1 {
					t.Errorf("encoder %d, limit %d: got %v, %v", i, limit, ids, err)
				}
			}
		}
	})
}
