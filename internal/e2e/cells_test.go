package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
)

// jobOver writes a file of the given name, and returns a job over it that names no column.
func jobOver(t *testing.T, name, text string) sluice.Job {
	job := jobOf[string](t)
	job.Column = ""
	job.Inputs[0] = filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(job.Inputs[0], []byte(text), 0o666))
	return job
}

func tokenized(t *testing.T, m *sluice.Model, job sluice.Job) []result {
	t.Helper()
	_, err := m.Run(t.Context(), job, sluice.Tokenization{})
	check(t, err)
	return results(t, job)
}

// wantPrompts compares a job's ids with those of the tiny model's chat template, written out for the given turns.
func wantPrompts(t *testing.T, m *sluice.Model, job sluice.Job, rows ...[]string) {
	t.Helper()
	var texts []string
	for _, turns := range rows {
		text := ""
		for _, turn := range turns {
			text += "<|im_start|>" + strings.Replace(turn, ": ", "\n", 1) + "<|im_end|>\n"
		}
		texts = append(texts, text+"<|im_start|>assistant\n")
	}
	raw := jobOf(t, texts...)
	raw.Raw = true
	raw.ControlTokens = true
	got := tokenized(t, m, job)
	for i, want := range tokenized(t, m, raw) {
		if !slices.Equal(got[i].TokenIDs, want.TokenIDs) {
			t.Errorf("row %d has %v and the error %q, want the ids of %q", i, got[i].TokenIDs, got[i].Error, texts[i])
		}
	}
}

func TestASystemMessageHasPlaces(t *testing.T) {
	m := open(t, tiny, sluice.Options{})
	job := jobOver(t, "in.jsonl", `{"tone": "dry", "text": "Hi", "chat": [{"role": "user", "content": "Ho"}]}`)
	job.Column = "text"
	job.System = "Be {{tone}}."
	job.Keep = []string{}
	wantPrompts(t, m, job, []string{"system: Be dry.", "user: Hi"})
	job.Column = "chat"
	wantPrompts(t, m, job, []string{"system: Be dry.", "user: Ho"})

	job.System = "Be {{mood}}."
	_, err := m.Run(t.Context(), job, sluice.Tokenization{})
	wantUsage(t, err, `column "mood"`)
	job.Legacy = true
	wantPrompts(t, m, job, []string{"system: Be {{mood}}.", "user: Ho"})
}

func TestJinjaInAPromptIsRefused(t *testing.T) {
	const jinja = "{% if in %}Yes{% endif %}"
	m := open(t, tiny, sluice.Options{})
	job := jobOf(t, "Hi")
	job.System = jinja
	_, err := m.Run(t.Context(), job, sluice.Tokenization{})
	wantUsage(t, err, "--system", "{% if in %}")
	job.Column = ""
	job.System = ""
	job.Prompt = jinja + "{{in}}"
	_, err = m.Run(t.Context(), job, sluice.Tokenization{})
	wantUsage(t, err, "Jinja", "{% if in %}")
	job.Legacy = true
	wantPrompts(t, m, job, []string{"user: " + jinja + "Hi"})
}

func TestAShareGPTColumnIsAConversation(t *testing.T) {
	const turns = `[{"from":"human","value":"Hi"},{"from":"gpt","value":"Ho"}]`
	m := open(t, tiny, sluice.Options{})
	// The second file's column has no one type.
	for _, other := range []string{`[{"from": "bing", "value": "Ha"}]`, "7"} {
		job := jobOver(t, "in.jsonl", `{"conversations": `+turns+"}\n"+`{"conversations": `+other+"}\n")
		job.Column = "conversations"
		wantPrompts(t, m, job, []string{"user: Hi", "assistant: Ho"})
		if results(t, job)[1].Error == "" {
			t.Errorf("%s is no error", other)
		}
		job.Legacy = true
		wantPrompts(t, m, job, []string{"user: " + turns})
	}
}

func TestChatsWrittenOutAsTextAreRefused(t *testing.T) {
	m := open(t, tiny, sluice.Options{})
	for _, input := range []string{"chat_jsonstr.csv", "chat_jsonstr.parquet"} {
		job := jobOf[string](t)
		job.Inputs = []string{"testdata/chats/" + input}
		job.Column = "messages"
		_, err := m.Run(t.Context(), job, sluice.Tokenization{})
		wantUsage(t, err, "JSON text", "--prompt '{{messages}}'", "json.loads")
	}

	const python = "[{'role': 'user', 'content': 'Hi'}]"
	job := jobOf(t, python)
	_, err := m.Run(t.Context(), job, sluice.Tokenization{})
	wantUsage(t, err, "--prompt '{{in}}'", "ast.literal_eval")
	job.Legacy = true
	wantPrompts(t, m, job, []string{"user: " + python})
	job.Column = ""
	job.Prompt = "{{in}}"
	job.Legacy = false
	wantPrompts(t, m, job, []string{"user: " + python})

	// One such cell among texts is a text.
	wantPrompts(t, m, jobOf(t, python, "a", "b"), []string{"user: " + python})
}

func TestNullsDoNotHideAColumnOfChats(t *testing.T) {
	m := open(t, tiny, sluice.Options{})
	nulls := strings.Repeat(`{"chat": null}`+"\n", 150)
	job := jobOver(t, "in.jsonl", nulls+`{"chat": [{"from": "human", "value": "Hi"}]}`+"\n"+`{"chat": 7}`)
	job.Column = "chat"
	want := tokenized(t, m, jobOf(t, "Hi"))[0].TokenIDs
	if got := tokenized(t, m, job)[150]; !slices.Equal(got.TokenIDs, want) {
		t.Errorf("got %+v, want %v", got, want)
	}

	job = jobOver(t, "in.jsonl", nulls+`{"chat": "[{'role': 'user', 'content': 'Hi'}]"}`)
	job.Column = "chat"
	_, err := m.Run(t.Context(), job, sluice.Tokenization{})
	wantUsage(t, err, "Python text")
}

func TestWholePromptsAreNotTakenForPlainText(t *testing.T) {
	const whole = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
	m := open(t, tiny, sluice.Options{})
	job := jobOf(t, whole)
	for _, job.Raw = range []bool{false, true} {
		_, err := m.Run(t.Context(), job, sluice.Tokenization{})
		wantUsage(t, err, "--raw --control-tokens", "--prompt '{{in}}'")
	}
	job.ControlTokens = true
	wantPrompts(t, m, job, []string{"user: Hi"})
	asTokens := results(t, job)[0].TokenIDs

	job.ControlTokens = false
	job.Legacy = true
	old := tokenized(t, m, job)[0].TokenIDs
	job.Column = ""
	job.Prompt = "{{in}}"
	job.Legacy = false
	if plain := tokenized(t, m, job)[0].TokenIDs; !slices.Equal(plain, old) || len(plain) <= len(asTokens) {
		t.Errorf("plain text gave %v, and an old job %v", plain, old)
	}

	got := stream(t, m, sluice.Generation{MaxTokens: 1},
		sluice.Prompt{Text: whole, Raw: true},
		sluice.Prompt{Text: whole, Raw: true, ControlTokens: true},
		sluice.Prompt{Text: whole, Raw: true, Template: "{{text}}"})
	if got[0].Err == nil || got[1].PromptTokens != len(asTokens) || got[2].PromptTokens != len(old) {
		t.Errorf("a stream gave %+v", got)
	}

	job = jobOver(
		t,
		"in.jsonl",
		`{"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": {"prompt": "<|im_start|>user"}}`,
	)
	_, err := m.Run(t.Context(), job, sluice.Requests{})
	if err == nil || !strings.Contains(err.Error(), "pass --control-tokens") {
		t.Errorf("a batch gave %v", err)
	}
	job.ControlTokens = true
	must(m.Run(t.Context(), job, sluice.Requests{}))
}

func TestAPromptWithOnlySingleBracesIsRefused(t *testing.T) {
	m := open(t, tiny, sluice.Options{})
	job := jobOf(t, "Hi")
	job.Column = ""
	job.Prompt = "Say {in}"
	_, err := m.Run(t.Context(), job, sluice.Tokenization{})
	wantUsage(t, err, "write {in} as {{in}}")
	job.Legacy = true
	wantPrompts(t, m, job, []string{"user: Say {in}"})
	job.Prompt = "Say {{in}} as {word}"
	job.Legacy = false
	wantPrompts(t, m, job, []string{"user: Say Hi as {word}"})
}

func TestAMissingColumnOfTheSystemMessageNamesItsFlag(t *testing.T) {
	m := open(t, tiny, sluice.Options{})
	for name, text := range map[string]string{"in.jsonl": `{"in": "Hi"}`, "in.csv": "in\nHi\n"} {
		job := jobOver(t, name, text)
		job.Column = "in"
		job.System = "Return JSON like {{'label': 'x'}}"
		_, err := m.Run(t.Context(), job, sluice.Tokenization{})
		wantUsage(t, err, "--system takes {{'label': 'x'}}", "single braces")
		job.System = "Return JSON like {'label': 'x'}"
		must(m.Run(t.Context(), job, sluice.Tokenization{}))
	}
}

func TestARowOfEmptyCellsIsAnError(t *testing.T) {
	m := open(t, "testdata/sentence/bert", sluice.Options{})
	for name, text := range map[string]string{
		"in.csv":   "id,text,query\n1,fine,\n2,,\n3,,why\n",
		"in.jsonl": `{"text":"fine","query":""}` + "\n" + `{"text":"","query":""}` + "\n" + `{"text":"","query":"why"}`,
	} {
		job := jobOver(t, name, text)
		job.Column = "text"
		job.Raw = true
		wantFailed := func(task sluice.Task, want ...bool) {
			t.Helper()
			must(m.Run(t.Context(), job, task))
			for i, row := range results(t, job) {
				if strings.HasSuffix(row.Error, "is empty") != want[i] {
					t.Errorf("%s, %T: row %d has the error %q", name, task, i, row.Error)
				}
			}
		}
		for _, task := range []sluice.Task{sluice.Embedding{}, sluice.Classification{}, sluice.Tokenization{}} {
			wantFailed(task, false, true, true)
		}
		wantFailed(sluice.Reranking{QueryColumn: "query"}, false, true, false)
		job.Column = ""
		job.Prompt = "{{query}}: {{text}}"
		wantFailed(sluice.Embedding{}, false, true, false)
		job.Legacy = true
		wantFailed(sluice.Embedding{}, false, false, false)
	}
}

func TestABatchLinesMessagesAllReachThePrompt(t *testing.T) {
	const template = "{% for m in messages if m.role in ['system', 'user'] %}{{ m.role }}: {{ m.content }} {% endfor %}"
	dir := copyTiny(t, t.TempDir())
	check(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(template), 0o666))
	m := open(t, dir, sluice.Options{})
	lines := ""
	for _, role := range []string{"system", "developer", "sytsem"} {
		lines += `{"custom_id": "` + role + `", "method": "POST", "url": "/v1/chat/completions", ` +
			`"body": {"max_tokens": 4, ` +
			`"temperature": 0, "messages": [{"role": "` + role + `", "content": "Be dry."}, ` +
			`{"role": "user", "content": "Hi"}]}}` + "\n"
	}
	job := jobOver(t, "in.jsonl", lines)
	must(m.Run(t.Context(), job, sluice.Requests{}))
	got := strings.Split(string(must(os.ReadFile(job.Output))), "\n")
	_, system, _ := strings.Cut(got[0], `"choices"`)
	if system == "" || !strings.HasSuffix(got[1], system) ||
		!strings.Contains(got[2], "message 1: the chat template has no place") {
		t.Errorf("got %q", got)
	}

	mistyped := func(role string) sluice.Prompt {
		return sluice.Prompt{
			Messages: []sluice.Message{{Role: role, Content: "Be dry."}, {Role: "user", Content: "Hi"}},
		}
	}
	roles := slices.Values([]string{"developer", "sytsem"})
	for r, err := range sluice.Stream(t.Context(), m, sluice.Generation{MaxTokens: 1}, roles, mistyped) {
		if err != nil || (r.Err != nil) != (r.Input == "sytsem") {
			t.Errorf("a stream's %s message gave %v and %v", r.Input, r.Err, err)
		}
	}
}

func TestAnOldJobKeepsItsEmbeddersText(t *testing.T) {
	embed := func(c sentenceCase, legacy bool, text string) []float32 {
		job := jobOf(t, text)
		job.Legacy = legacy
		job.Truncate = true
		must(open(t, c.write(t), sluice.Options{}).Run(t.Context(), job, sluice.Embedding{}))
		return results(t, job)[0].Embedding
	}
	long := strings.Repeat("the mill and ", 30)
	unread := sentenceCase{Base: "llama", Files: map[string]any{
		"sentence_bert_config.json": map[string]any{
			"do_lower_case": true,
			"config_args":   map[string]any{"hidden_act": "relu"},
		},
		"tokenizer_config.json": map[string]any{"truncation_side": "left"},
	}}
	plain := sentenceCase{Base: "llama", Files: map[string]any{"chat_template.jinja": nil}}
	wantNear(t, "the embedding", embed(unread, true, "The "+long), embed(plain, false, "the "+long), 0)
}
