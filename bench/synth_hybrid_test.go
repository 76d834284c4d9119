package bench

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice"
)

func TestFP8CodesAreNormalNumbersWithTheirDeviation(t *testing.T) {
	codes := make([]byte, 1<<18)
	newGenerator().fill(codes, tensor{distribution: fp8Codes})
	var squares, products, previous float64
	for _, code := range codes {
		exponent, fraction := int(code>>3&15), float64(code&7)
		if exponent == 0 || code&0x7f == 0x7f {
			t.Fatalf("the code %#x is denormal or not a number", code)
		}
		x := math.Copysign(math.Ldexp(1+fraction/8, exponent-7), float64(int8(code)))
		squares += x * x
		products += x * previous
		previous = x
	}
	deviation := math.Sqrt(squares / float64(len(codes)))
	if math.Abs(deviation/fp8Codes.deviation-1) > 0.01 || math.Abs(products/squares) > 0.01 {
		t.Errorf("the deviation is %v, and neighbours correlate by %v", deviation, products/squares)
	}
}

// scoreOneRow writes a checkpoint, scores one row of random tokens, and checks that the result is that of a guess.
func scoreOneRow(t *testing.T, m hybrid, tokens int) *sluice.Report {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	must(synth(t.Context(), m, filepath.Join(dir, "model"), shardBytes, nil))
	var rows bytes.Buffer
	must(Workload{Rows: 1, MinTokens: tokens, MaxTokens: tokens}.Write(&rows, m.vocabulary, 0))
	input, output := filepath.Join(dir, "rows.jsonl"), filepath.Join(dir, "out.jsonl")
	must(os.WriteFile(input, rows.Bytes(), 0o666))

	model, err := sluice.Open(t.Context(), filepath.Join(dir, "model"), sluice.Options{MaxContext: tokens})
	must(err)
	defer func() { must(model.Close()) }()
	job := sluice.Job{Inputs: []string{input}, Column: "ids", Output: output}
	report, err := model.Run(t.Context(), job, sluice.Scoring{})
	must(err)
	text, err := os.ReadFile(output)
	must(err)
	var result struct{ Perplexity float64 }
	must(json.Unmarshal(text, &result))

	// Logits with a deviation of 1 make a guess worse than an even one by the square root of e.
	if ratio := result.Perplexity / float64(m.vocabulary) / math.Sqrt(math.E); !(ratio > 0.6 && ratio < 1.6) {
		t.Errorf("the perplexity is %v, with a vocabulary of %d", result.Perplexity, m.vocabulary)
	}
	return report
}

func TestADenseHybridRuns(t *testing.T) {
	scoreOneRow(t, hybrid{
		hidden: 128, layers: 4, heads: 2, kvHeads: 1, keyHeads: 2, valueHeads: 2, ffn: 64, vocabulary: 500, tied: true,
	}, 64)
}

func TestAHybridMixtureSpreadsTokensOverItsExperts(t *testing.T) {
	const tokens = 64
	m := hybrid{
		hidden: 128, layers: 40, heads: 1, kvHeads: 1, keyHeads: 1, valueHeads: 2, ffn: 32, vocabulary: 500,
		experts: 32, routed: 1, fp8: true,
	}
	report := scoreOneRow(t, m, tokens)
	perPass := float64(tokens-1) / float64(report.Passes)
	even := float64(m.layers*m.experts) * (1 - math.Pow(1-float64(m.routed)/float64(m.experts), perPass))
	taken := float64(report.Residency.Bank.Hits+report.Residency.Bank.Misses) / float64(report.Passes)
	if taken < 0.9*even || taken > 1.1*even {
		t.Errorf("a pass took %.0f experts, and an even routing would take %.0f", taken, even)
	}
}
