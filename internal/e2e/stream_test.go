package e2e

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pipeline"
)

func tokens(ids []int32) sluice.Prompt     { return sluice.Prompt{Tokens: ids} }
func itself(p sluice.Prompt) sluice.Prompt { return p }

func gather[T, R any](results iter.Seq2[sluice.Result[T, R], error]) (all []sluice.Result[T, R], _ error) {
	for r, err := range results {
		if err != nil {
			return all, err
		}
		all = append(all, r)
	}
	return all, nil
}

func stream[R any](
	t *testing.T,
	m *sluice.Model,
	task sluice.TaskOf[R],
	prompts ...sluice.Prompt,
) []sluice.Result[sluice.Prompt, R] {
	t.Helper()
	all, err := gather(sluice.Stream(t.Context(), m, task, slices.Values(prompts), itself))
	if err != nil || len(all) != len(prompts) {
		t.Fatalf("%d results for %d prompts: %v", len(all), len(prompts), err)
	}
	return all
}

// withTokenizer returns a copy of a family's checkpoint that takes text, whose ids it must have room for.
func withTokenizer(t *testing.T, family string) string {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/families/"+family)))
	const letters = `{"version":"1.0","pre_tokenizer":{"type":"Whitespace"},` +
		`"model":{"type":"WordPiece","unk_token":"[UNK]",
		"continuing_subword_prefix":"##","max_input_chars_per_word":100,"vocab":{"[UNK]":0,"a":1,"b":2,"c":3,"d":4}}}`
	check(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), []byte(letters), 0o666))
	return dir
}

func TestAStreamGivesTheAnswersOfTransformers(t *testing.T) {
	m := open(t, tiny, sluice.Options{Precision: sluice.Float32})
	for _, want := range readAnswers(t, tiny+"/expected.json").TextCases {
		prompt := sluice.Prompt{Text: want.Text, System: want.System, Raw: want.Raw}
		got := stream(t, m, sluice.Generation{MaxTokens: len(want.OutputIDs)}, prompt)[0]
		if got.Err != nil || got.PromptTokens != len(want.PromptIDs) ||
			!slices.Equal(got.Output.Tokens, want.OutputIDs) ||
			got.Output.Text != want.OutputText {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

// sameAsJob compares each row of a stream with that of a job, through what a task writes of it.
func sameAsJob[R any](t *testing.T, m *sluice.Model, task sluice.TaskOf[R], texts []string, same func(R, result) bool) {
	t.Helper()
	queries := slices.Clone(texts)
	slices.Reverse(queries)
	job := pairsJob(t, texts, queries)
	job.Column = ""
	job.Prompt = "a {{in}} b"
	job.Truncate = true
	must(m.Run(t.Context(), job, task))
	var prompts []sluice.Prompt
	for i, text := range texts {
		prompts = append(prompts, sluice.Prompt{Text: text, Template: "a {{text}} b", Truncate: true})
		if _, paired := any(task).(sluice.Reranking); paired {
			prompts[i].Query = queries[i]
		}
	}
	want := results(t, job)
	for i, got := range stream(t, m, task, prompts...) {
		if got.Err != nil || got.Input.Text != texts[i] || got.Truncated != want[i].Truncated ||
			!same(got.Output, want[i]) {
			t.Errorf("%T: row %d is %+v, and in a job %+v", task, i, got, want[i])
		}
	}
	if !slices.ContainsFunc(want, func(r result) bool { return r.Truncated }) {
		t.Errorf("%T: no row was truncated", task)
	}
}

func TestEveryTaskGivesAStreamTheBitsOfAJob(t *testing.T) {
	texts := []string{"c", "d c a", "d c a", strings.Repeat("c d ", 100), "b b a d", "<|im_end|> a"}
	sameText := func(c sluice.Completion, r result) bool {
		return c.Text == *r.Output && c.Stopped == (r.FinishReason == "stop") && slices.Equal(c.Tokens, r.OutputIDs) &&
			slices.Equal(c.Logprobs, r.Logprobs)
	}
	sameClass := func(c sluice.Class, r result) bool {
		return c.Label == r.Label && slices.Equal(c.Probs, r.Probs) &&
			c.Labels[slices.Index(c.Probs, slices.Max(c.Probs))] == c.Label
	}
	o := sluice.Options{MaxContext: 64}
	m := open(t, tiny, o)
	g := sluice.Generation{MaxTokens: 20, Temperature: 1, TopP: 0.9, Seed: 7, TokenIDs: true, Logprobs: true}
	sameAsJob(t, m, g, texts, sameText)
	g.Schema = []byte(review)
	sameAsJob(t, m, g, texts, sameText)
	sameAsJob(t, m, sluice.Scoring{}, texts, func(l sluice.Likelihood, r result) bool {
		return l.Logprob == r.Logprob && l.Perplexity == r.Perplexity
	})
	sameAsJob(t, m, sluice.Classification{Labels: []string{"the gate", "x"}}, texts, sameClass)
	sameAsJob(t, open(t, withTokenizer(t, "bert-classes"), o), sluice.Classification{}, texts, sameClass)
	sameAsJob(
		t,
		open(t, withTokenizer(t, "bert"), o),
		sluice.Embedding{},
		texts,
		func(v []float32, r result) bool { return len(v) > 0 && slices.Equal(v, r.Embedding) },
	)
	const crossEncoder = `
def step(config, tokens):
    table = weight("model.embed_tokens.weight", config["vocab_size"], config["hidden_size"])
    x = embed(tokens, table)
    return {"classes": linear(pool(attention(x, x, x, 12, causal = False), "first"), rows(table, 9, 1))}
`
	o.Step = filepath.Join(t.TempDir(), "cross.star")
	check(t, os.WriteFile(o.Step, []byte(crossEncoder), 0o666))
	sameAsJob(
		t,
		open(t, tiny, o),
		sluice.Reranking{QueryColumn: "query"},
		texts,
		func(s float32, r result) bool { return s != 0 && s == r.Score },
	)
}

func TestMessagesAreAConversation(t *testing.T) {
	got := stream(
		t,
		open(t, tiny, sluice.Options{}),
		sluice.Generation{MaxTokens: 4},
		sluice.Prompt{System: "Be brief.", Text: "a <b>"},
		sluice.Prompt{
			Messages: []sluice.Message{{Role: "system", Content: "Be brief."}, {Role: "user", Content: "a <b>"}},
		},
		sluice.Prompt{Text: "a <b>"},
	)
	if got[0].Err != nil || !reflect.DeepEqual(got[0].Output, got[1].Output) ||
		reflect.DeepEqual(got[0].Output, got[2].Output) {
		t.Errorf("got %+v", got)
	}
}

func TestABadRowIsThatRowsError(t *testing.T) {
	m := open(t, tiny, sluice.Options{MaxContext: 32})
	g := sluice.Generation{MaxTokens: 2}
	user := []sluice.Message{{Role: "user", Content: "a"}}
	for want, bad := range map[string]sluice.Prompt{
		"over --max-context 32":      {Text: strings.Repeat("gate ", 100_000)},
		"not valid UTF-8":            {Text: "\xff"},
		"a message is not valid":     {Messages: []sluice.Message{{Role: "user", Content: "\xff"}}},
		"outside the model's":        {Tokens: []int32{9999}},
		"the prompt is empty":        {Tokens: []int32{}},
		"goes with no other text":    {Tokens: []int32{1}, Text: "a"},
		"goes with no Text":          {Messages: user, Text: "a"},
		"need the chat template":     {Messages: user, Raw: true},
		"is for rerank":              {Text: "a", Query: "b"},
		"needs the place {{text}}":   {Text: "a", Template: "{{other}}"},
		"Prompt.TemplateArgs: json:": {Text: "a", TemplateArgs: map[string]any{"a": t.Name}},
	} {
		got := stream(t, m, g, sluice.Text("a"), bad, sluice.Text("a"))
		if got[1].Err == nil || !strings.Contains(got[1].Err.Error(), want) || got[0].Err != nil ||
			!reflect.DeepEqual(got[0], got[2]) {
			t.Errorf("want %q between two good rows, got %v, %v and %v", want, got[0].Err, got[1].Err, got[2].Err)
		}
	}
}

func TestAStreamThatCannotRunIsRefused(t *testing.T) {
	refusal := func(o sluice.Options, task sluice.TaskOf[sluice.Completion]) error {
		_, err := gather(sluice.Stream(t.Context(), open(t, tiny, o), task, slices.Values([]string{"a"}), sluice.Text))
		return err
	}
	wantUsage(t, refusal(sluice.Options{}, nil), "no task")
	wantUsage(t, refusal(sluice.Options{}, sluice.Generation{TopP: 2}), "--top-p 2")
	wantUsage(t, refusal(sluice.Options{MaxContext: 8}, sluice.Generation{}), "leaves no room")
	least := needed(t, refusal(sluice.Options{Memory: 1}, sluice.Generation{MaxTokens: 2}))
	below := refusal(sluice.Options{Memory: least - 1}, sluice.Generation{MaxTokens: 2})
	at := refusal(sluice.Options{Memory: least}, sluice.Generation{MaxTokens: 2})
	if below == nil || at != nil {
		t.Errorf("just below the minimum: %v; at it: %v", below, at)
	}
}

// The source gives each input only once it has seen the result before, as a dialogue does.
func TestASlowSourceHoldsNoResultBack(t *testing.T) {
	seen := make(chan struct{}, 1)
	stuck := make(chan struct{})
	defer close(stuck)
	inputs := func(yield func(string) bool) {
		for i := 0; i < 3 && yield(fmt.Sprint(i)); i++ {
			<-seen
		}
		<-stuck // nor does it hold back the end of the loop
	}
	m := open(t, tiny, sluice.Options{})
	for r, err := range sluice.Stream(t.Context(), m, sluice.Generation{MaxTokens: 2}, inputs, sluice.Text) {
		check(t, errors.Join(err, r.Err))
		seen <- struct{}{}
		if r.Input == "2" {
			return
		}
	}
	t.Error("the stream ended early")
}

func TestAnEmptyStreamLoadsTheWeightsAheadOfTime(t *testing.T) {
	m := watch(t, tiny, sluice.Options{})
	g := sluice.Generation{MaxTokens: 2}
	stream(t, m.Model, g)
	before := m.stats.Load()
	stream(t, m.Model, g, sluice.Text("a"))
	if after := m.stats.Load(); before.Loads != 1 || before.Passes != 0 || after.Loads != 1 || after.Rows != 1 {
		t.Errorf("%+v after no rows, and %+v after one", before, after)
	}
}

func TestAPanicInTheCallersCodeIsTheStreamsError(t *testing.T) {
	m := open(t, tiny, sluice.Options{})
	_, inSource := gather(
		sluice.Stream(t.Context(), m, sluice.Scoring{}, func(func(string) bool) { panic("here") }, sluice.Text),
	)
	_, inPrompt := gather(
		sluice.Stream(
			t.Context(),
			m,
			sluice.Scoring{},
			slices.Values([]int{1}),
			func(int) sluice.Prompt { panic("here") },
		),
	)
	for _, err := range []error{inSource, inPrompt} {
		if p, ok := errors.AsType[*pipeline.PanicError](err); !ok || p.Value != "here" {
			t.Errorf("got %v", err)
		}
	}
	check(t, stream(t, m, sluice.Scoring{}, sluice.Text("a b c"))[0].Err)
}

func TestTwoStagesShareAModelAndCarryTheCallersValues(t *testing.T) {
	type written = sluice.Result[int, sluice.Completion]
	m := open(t, tiny, sluice.Options{})
	g := sluice.Generation{MaxTokens: 5, IgnoreEOS: true}
	prompts := randomPrompts(60, 523)
	p := pipeline.New()
	numbers := pipeline.Source(p, "count", 0, func(_ *pipeline.Stage, emit func(int) error) (err error) {
		for i := 0; i < len(prompts) && err == nil; i++ {
			err = emit(i)
		}
		return err
	})
	outputs := sluice.Stage(p, m, g, numbers, func(i int) sluice.Prompt { return tokens(prompts[i]) })
	scores := sluice.Stage(
		p,
		m,
		sluice.Scoring{},
		outputs,
		func(w written) sluice.Prompt { return tokens(slices.Concat(prompts[w.Input], w.Output.Tokens)) },
	)
	var got []sluice.Result[written, sluice.Likelihood]
	pipeline.Sink(p, "keep", scores, func(_ context.Context, r sluice.Result[written, sluice.Likelihood]) error {
		got = append(got, r)
		return r.Err
	})
	if err := p.Run(t.Context()); err != nil || len(got) != len(prompts) {
		t.Fatalf("%d results: %v", len(got), err)
	}
	for i, r := range got {
		want := stream(t, m, sluice.Scoring{}, tokens(slices.Concat(prompts[i], r.Input.Output.Tokens)))[0]
		if r.Input.Input != i ||
			r.Output != want.Output {
			t.Errorf("result %d is %+v, and alone %+v", i, r, want.Output)
		}
	}
}
