package cli

import (
	"context"
	"encoding/json"
	"os"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/prompt"
)

// Jobs is the commands that run a job. Each hands its [Call] to the [Runner]
// that the program has bound.
type Jobs struct {
	Generate generateCommand `cmd:"" help:"Generate text for each row." example:"-m HuggingFaceTB/SmolLM2-135M-Instruct | -i reviews.csv -o out.parquet --max-tokens 32 | --prompt 'Summarise in one line: {{text}}'"`
	Score    scoreCommand    `cmd:"" help:"Write the log-probability and perplexity of each row's text." example:"-m HuggingFaceTB/SmolLM2-135M-Instruct | -i reviews.csv -o scores.parquet --column text"`
	Embed    embedCommand    `cmd:"" help:"Write an embedding of each row's text." example:"-m sentence-transformers/all-MiniLM-L6-v2 | -i reviews.csv -o vectors.parquet --column text"`
	Classify classifyCommand `cmd:"" help:"Label each row, by the model's own head or from --labels." example:"-m HuggingFaceTB/SmolLM2-135M-Instruct | -i reviews.csv -o labels.parquet --raw | --prompt 'Review: {{text}} Sentiment:' --labels ' positive, negative'"`
	Rerank   rerankCommand   `cmd:"" help:"Score how well each row's document answers its query, with a cross-encoder." example:"-m cross-encoder/ms-marco-MiniLM-L6-v2 | -i pairs.csv -o ranked.parquet --query-column query --column text"`
	Tokenize tokenizeCommand `cmd:"" help:"Write the token ids that generate would feed the model." example:"-m HuggingFaceTB/SmolLM2-135M-Instruct | -i reviews.csv -o ids.parquet --column text"`
	Batch    batchCommand    `cmd:"" help:"Answer an OpenAI batch file: JSON Lines of custom_id, method, url and body. The output is a .jsonl file." example:"-m HuggingFaceTB/SmolLM2-135M-Instruct | -i requests.jsonl -o responses.jsonl"`
}

// A Call is a job as a command line gives it.
type Call struct {
	Model  *ModelFlags
	Job    sluice.Job
	Task   sluice.Task
	Report string // the path of
}

// A Runner is what a program does with a job.
type Runner func(context.Context, Call) error

func (run Runner) call(ctx context.Context, c Call, plan planFlag) error {
	if len(c.Job.Inputs) == 0 || c.Job.Output == "" {
		return Usagef("a job needs an input and an output: pass -i PATH and -o FILE")
	}
	// Such a prompt can be meant, to draw many samples, but more often a script has eaten its braces.
	if t, err := prompt.Parse(c.Job.Prompt + c.Job.System); c.Job.Prompt != "" && err == nil && len(t.Columns()) == 0 {
		Say("--prompt has no {{column}} place, in double braces, so every row gets the same text")
	}
	if plan.Plan != "" {
		text, err := os.ReadFile(plan.Plan)
		if err == nil {
			err = json.Unmarshal(text, &c.Job.Plan)
		}
		if err != nil {
			return Usagef("--plan %s is not what sluice plan --json writes: %w", plan.Plan, err)
		}
	}
	return run(ctx, c)
}

type planFlag struct {
	Plan string `group:"residency" placeholder:"FILE" help:"Run the plan that sluice plan --json wrote."`
}

type generateCommand struct {
	RowFlags
	GenerationFlags
	ModelFlags
	planFlag
}

func (c *generateCommand) Run(ctx context.Context, run Runner) error {
	if c.Temperature == 0 && (c.TopK > 0 || c.TopP < 1 || c.Seed > 0) {
		Say("--top-k, --top-p and --seed have no effect without a --temperature above 0")
	}
	return run.call(ctx, Call{&c.ModelFlags, c.Job(), c.Generation(), c.Report}, c.planFlag)
}

type scoreCommand struct {
	RowFlags
	ModelFlags
	planFlag
}

func (c *scoreCommand) Run(ctx context.Context, run Runner) error {
	return run.call(ctx, Call{&c.ModelFlags, c.Job(), sluice.Scoring{}, c.Report}, c.planFlag)
}

type embedCommand struct {
	RowFlags
	EmbeddingFlags
	ModelFlags
	planFlag
}

func (c *embedCommand) Run(ctx context.Context, run Runner) error {
	return run.call(ctx, Call{&c.ModelFlags, c.Job(), c.Embedding(), c.Report}, c.planFlag)
}

type classifyCommand struct {
	RowFlags
	ClassificationFlags
	ModelFlags
	planFlag
}

func (c *classifyCommand) Run(ctx context.Context, run Runner) error {
	return run.call(ctx, Call{&c.ModelFlags, c.Job(), c.Classification(c.Raw), c.Report}, c.planFlag)
}

type rerankCommand struct {
	RowFlags
	RerankingFlags
	ModelFlags
	planFlag
}

func (c *rerankCommand) Run(ctx context.Context, run Runner) error {
	return run.call(ctx, Call{&c.ModelFlags, c.Job(), c.Reranking(), c.Report}, c.planFlag)
}

type tokenizeCommand struct {
	RowFlags
	ModelFlags
}

func (c *tokenizeCommand) Run(ctx context.Context, run Runner) error {
	return run.call(ctx, Call{&c.ModelFlags, c.Job(), sluice.Tokenization{}, c.Report}, planFlag{})
}

type batchCommand struct {
	jobFlags
	Seed uint64 `group:"generation" placeholder:"N" help:"With a line's number, this decides the draws of a request without a seed. Default: 0."`
	IgnoreSettingsFlag
	ModelFlags
}

func (c *batchCommand) Run(ctx context.Context, run Runner) error {
	return run.call(ctx, Call{&c.ModelFlags, c.job(), sluice.Requests{Seed: c.Seed, IgnoreSettings: c.Ignored()}, c.Report}, planFlag{})
}
