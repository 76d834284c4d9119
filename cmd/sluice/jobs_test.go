package main

import (
	"encoding/json"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/sluice/sluice"
)

// A row is a line of JSON Lines output.
type row struct {
	Row          int
	Output       string
	FinishReason string    `json:"finish_reason"`
	PromptTokens int       `json:"prompt_tokens"`
	OutputTokens int       `json:"output_tokens"`
	OutputIDs    []int     `json:"output_ids"`
	Logprobs     []float64 `json:"output_logprobs"`
	TokenIDs     []int     `json:"token_ids"`
	Error        string
}

// A textCase is what transformers made of a text.
type textCase struct {
	row
	Text, System string
	Raw          bool
	PromptIDs    []int  `json:"prompt_ids"`
	OutputText   string `json:"output_text"`
}

func (s *shell) textCases() []textCase {
	text, err := os.ReadFile(s.inRepository("testdata/models/gqa/expected.json"))
	s.check(err)
	cases := decode[struct {
		Cases []textCase `json:"text_cases"`
	}](s, string(text))[0].Cases
	if len(cases) == 0 {
		s.Fatal("the fixture has no text cases")
	}
	return cases
}

func (s *shell) report() sluice.Report { return decode[sluice.Report](s, s.read("report.json"))[0] }

// minimum is the smallest budget that a plan for those flags states.
func (s *shell) minimum(flags string) int64 {
	s.Helper()
	stdout, _ := s.run(0, "plan "+flags)
	stated := regexp.MustCompile(`Minimum .*\(([\d,]+) bytes\)`).FindStringSubmatch(stdout)
	if stated == nil {
		s.Fatalf("no minimum in:\n%s", stdout)
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(stated[1], ",", ""), 10, 64)
	s.check(err)
	return n
}

func TestTokenizeAndGenerateAgreeWithTransformers(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for _, c := range s.textCases() {
		line, err := json.Marshal(map[string]string{"text": c.Text})
		s.check(err)
		s.write("in.jsonl", string(line))
		const job = " -m $tiny -i in.jsonl -o out.jsonl --overwrite --column text"
		flags := []string{"--system", c.System, "--raw=" + strconv.FormatBool(c.Raw)}

		s.run(0, "tokenize"+job, flags...)
		if got := decode[row](s, s.read("out.jsonl"))[0]; !slices.Equal(got.TokenIDs, c.PromptIDs) {
			t.Errorf("%q: token_ids are %v, want %v", c.Text, got.TokenIDs, c.PromptIDs)
		}

		limit := " --max-tokens " + strconv.Itoa(len(c.OutputIDs))
		s.run(0, "generate"+job+" --precision f32 --token-ids --logprobs"+limit, flags...)
		got := decode[row](s, s.read("out.jsonl"))[0]
		if got.Output != c.OutputText || got.FinishReason != c.FinishReason ||
			!slices.Equal(got.OutputIDs, c.OutputIDs) ||
			got.PromptTokens != len(c.PromptIDs) || got.OutputTokens != len(c.OutputIDs) ||
			!slices.EqualFunc(got.Logprobs, c.Logprobs, func(a, b float64) bool { return math.Abs(a-b) <= 2e-3 }) {
			t.Errorf("got %+v\nwant %+v", got, c)
		}
	}
}

const smallJob = " -i rows.csv --column text --max-tokens 6 --ignore-eos --token-ids --logprobs "

func TestSamplingAndStopFlags(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	generate := func(flags ...string) string {
		s.run(0, "generate -m $tiny -o out.jsonl --overwrite"+smallJob, flags...)
		return s.read("out.jsonl")
	}
	greedy := generate()
	drawn := generate("--temperature=2", "--seed=1")
	if drawn == greedy || drawn == generate("--temperature=2", "--seed=2") ||
		drawn != generate("--temperature=2", "--seed=1") {
		t.Error("draws do not follow from --temperature and --seed")
	}
	// Equal log-probabilities also show that they are of the model's own distribution.
	for _, cut := range []string{"--top-k=1", "--top-p=1e-9"} {
		if got := generate("--temperature=2", cut); got != greedy {
			t.Errorf("with %s got\n%swant the greedy\n%s", cut, got, greedy)
		}
	}
	whole := decode[row](s, greedy)[0].Output
	stop := regexp.MustCompile(`[a-z]+`).FindString(whole)
	want, _, _ := strings.Cut(whole, stop)
	got := decode[row](s, generate("--stop", stop, "--stop", ",\n,"))[0]
	if got.Output != want || got.FinishReason != "stop" {
		t.Errorf("--stop %q made %+v of %q", stop, got, whole)
	}
}

func TestParquetColumnsAndFooter(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	const job = "generate -m $tiny -i rows.csv -o out.parquet --max-tokens 2 --keep id --row-number --limit 2"
	stdout, stderr := s.run(0, job, "--prompt", "Say: {{text}}")
	s.wantText(stderr, "wrote 2 rows to out.parquet", "limited by")
	if stdout != "" {
		t.Errorf("standard output has %q", stdout)
	}
	s.wantFiles("out.parquet", "out.parquet.sluice", "rows.csv") // a higher limit can go on from there
	data := strings.NewReader(s.read("out.parquet"))
	file, err := parquet.OpenFile(data, data.Size())
	s.check(err)
	var columns []string
	for _, field := range file.Schema().Fields() {
		columns = append(columns, field.Name())
	}
	want := []string{"id", "row", "output", "finish_reason", "prompt_tokens", "output_tokens", "error"}
	if !slices.Equal(columns, want) || file.NumRows() != 2 {
		t.Errorf("got %d rows of %q, want 2 of %q", file.NumRows(), columns, want)
	}
	footer, _ := file.Lookup("sluice")
	s.wantText(footer, `"task":"generate"`, `"prompt":"Say: {{text}}"`, `"max_tokens":2`,
		`"model":"`, `"revision":""`, `"version":"`)
}

func TestReport(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.write("in.jsonl", distinctRows(3)+`{"text":null}`)
	_, stderr := s.run(0, "generate -m $tiny -i in.jsonl -o out.jsonl --column text --max-tokens 5 --ignore-eos "+
		"--report report.json")
	s.wantText(stderr, "wrote 4 rows", "1 row failed", "in.jsonl line 4")

	wantFields := func(object any, names ...string) {
		t.Helper()
		fields := object.(map[string]any)
		for _, name := range names {
			if fields[name] == nil {
				t.Errorf("no %s among %q", name, slices.Sorted(maps.Keys(fields)))
			}
		}
	}
	raw := decode[map[string]any](s, s.read("report.json"))[0]
	wantFields(raw, "rows", "row_errors", "rows_resumed", "prompt_tokens", "output_tokens", "seconds", "passes",
		"weight_bytes_read", "peak_rss_bytes", "stages", "capture")
	wantFields(raw["capture"], "captures", "replays", "seams")
	var stages []string
	for _, stage := range raw["stages"].([]any) {
		wantFields(stage, "name", "busy_seconds", "starved_seconds", "blocked_seconds")
		stages = append(stages, stage.(map[string]any)["name"].(string))
	}
	const inOrder = "read admit render tokenize submit preload request load decompress upload embeddings " +
		"schedule execute decode sink commit"
	s.wantText(strings.Join(stages, " "), inOrder)

	var prompts int64
	for _, r := range decode[row](s, s.read("out.jsonl")) {
		prompts += int64(r.PromptTokens)
	}
	if r := s.report(); r.Rows != 4 || r.RowErrors != 1 || r.RowsResumed != 0 ||
		r.PromptTokens != prompts || r.OutputTokens != 15 ||
		r.Passes < 5 || r.Seconds <= 0 || r.WeightBytesRead <= 0 || r.PeakRSSBytes <= 0 {
		t.Errorf("with %d prompt tokens in the output, the report is %+v", prompts, r)
	}
}

func TestEveryRowFailed(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	_, stderr := s.run(1, "generate -m $tiny -o out.jsonl --max-context 8 --report report.json"+smallJob)
	s.wantText(stderr, "every row failed", "--max-context")
	rows := decode[row](s, s.read("out.jsonl"))
	worked := func(r row) bool { return r.Error == "" }
	if len(rows) != 3 || slices.ContainsFunc(rows, worked) || s.report().RowErrors != 3 {
		t.Errorf("got %+v and %+v, want 3 error rows", rows, s.report())
	}
}

func TestPlan(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	stdout, stderr := s.run(0, "plan -m $tiny")
	s.wantText(stderr, "with no -i")
	s.wantText(stdout, "Mode        resident", "KV", "Minimum", "Reads", "Disk use",
		"Rows        1,000,", "Forecast", "Limit")

	const job = " -m $tiny -o out.jsonl" + smallJob
	stdout, _ = s.run(0, "plan"+job+"--host-memory 0")
	s.wantText(stdout, "Mode        stream", "Rows        3,")
	minimum := s.minimum(job)
	_, stderr = s.run(2, "generate"+job+"--memory", strconv.FormatInt(minimum-1, 10))
	s.wantText(stderr, "too small")
	s.wantFiles("rows.csv")

	s.run(0, "generate"+job+"--memory", strconv.FormatInt(minimum, 10))
	stdout, _ = s.run(0, "plan --json"+job+"--host-memory 0 --device-depth 3")
	s.write("plan.json", stdout)
	s.run(0, "generate"+job+"-o planned.jsonl --plan plan.json --report report.json")
	if r := s.report().Residency; r.Mode != "stream" || r.Lookahead != 3 {
		t.Errorf("the job did not follow its plan: %+v", r)
	}
	if s.read("planned.jsonl") != s.read("out.jsonl") {
		t.Error("the plan changed the results")
	}
}

func TestPlanMadeWithoutRowsRuns(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	stdout, _ := s.run(0, "plan --json -m $tiny --max-tokens 6 --host-memory 0 --memory 64MiB")
	s.write("plan.json", stdout)
	s.run(0, "generate -m $tiny -o out.jsonl --plan plan.json --report report.json"+smallJob)
	if r := s.report(); r.OutputTokens != 18 || r.Residency.Mode != "stream" {
		t.Errorf("the report is %+v", r)
	}
}

func TestScoreRunsItsPlan(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	const job = " -m $tiny -i rows.csv --column text -o out.jsonl"
	stdout, _ := s.run(0, "plan --task score --json --host-memory 0"+job)
	s.write("plan.json", stdout)
	s.run(0, "score --plan plan.json --report report.json"+job)
	rows := decode[struct{ Logprob, Perplexity float64 }](s, s.read("out.jsonl"))
	r := s.report()
	if len(rows) != 3 || !(rows[2].Logprob < 0 && rows[2].Perplexity > 1) ||
		r.OutputTokens != 0 || r.Residency.Mode != "stream" {
		t.Errorf("got %+v and %+v", rows, r)
	}
	stdout, _ = s.run(0, "plan --json --max-tokens 6"+job)
	s.write("plan.json", stdout)
	_, stderr := s.run(2, "score --plan plan.json --overwrite"+job)
	s.wantText(stderr, "--task score")
}

func TestPack(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	_, stderr := s.run(0, "pack -m $tiny -o tiny.pack")
	s.wantText(stderr, "wrote tiny.pack", "% of the weights")
	s.run(0, "generate -m $tiny -o plain.jsonl"+smallJob)
	s.run(0, "generate -m tiny.pack -o packed.jsonl --host-memory 0"+smallJob)
	if s.read("packed.jsonl") != s.read("plain.jsonl") {
		t.Error("the pack changed the results")
	}

	pack := []byte(s.read("tiny.pack"))
	pack[len(pack)/2] ^= 1
	s.write("tiny.pack", string(pack))
	for _, residency := range []string{"--residency resident", "--host-memory 0"} {
		_, stderr = s.run(1, "generate -m tiny.pack -o damaged.jsonl"+smallJob+residency)
		if !regexp.MustCompile(`tensor "model\..*damaged`).MatchString(stderr) {
			t.Errorf("with %s, the message names no damaged tensor: %s", residency, stderr)
		}
		s.wantFiles(".packed.jsonl.sluice", ".plain.jsonl.sluice",
			"packed.jsonl", "plain.jsonl", "rows.csv", "tiny.pack")
	}
}

func TestTrace(t *testing.T) {
	s := newShell(t)
	job := "generate -m $tiny -o out.jsonl" + smallJob
	for flags, want := range map[string]string{
		" --trace rows.csv":                 "is among the files of the input",
		" --trace absent/t.json":            "cannot be written",
		" --trace t.json --report ./t.json": "give each its own file",
		" --trace t.json --memory 1MiB":     "too small",
	} {
		_, stderr := s.run(2, job+flags)
		s.wantText(stderr, want)
		s.wantFiles("rows.csv")
	}
	s.run(0, job+" --trace t.json --report report.json")
	s.wantText(s.read("t.json"), `"name":"execute"`, `"name":"pass"`)
}
