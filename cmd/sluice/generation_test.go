package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestGenerationSettingsOnTheCommandLine(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.check(os.CopyFS(filepath.Join(s.dir, "model"), os.DirFS(s.inRepository("testdata/models/gqa"))))
	s.write("model/generation_config.json",
		`{"eos_token_id": [3, 0], "repetition_penalty": 1.5, "num_beams": 4, "max_time": 9}`)
	const job = "generate -i rows.csv --column text -o out.jsonl --overwrite --max-tokens 20 "
	const advice = "--ignore-settings max_time,num_beams"
	output := func(flags string) string {
		s.run(0, job+flags)
		return s.read("out.jsonl")
	}
	_, refusal := s.run(2, job+"-m model")
	s.wantText(refusal, advice)
	_, refusal = s.run(2, job+"-m $tiny --repetition-penalty 0")
	s.wantText(refusal, "pass 1 for none")

	none := output("-m $tiny")
	own := output("-m model " + advice)
	if own == none || own != output("-m $tiny --repetition-penalty 1.5") ||
		none != output("-m model --repetition-penalty 1 "+advice) {
		t.Errorf("without a penalty:\n%swith the model's own:\n%s", none, own)
	}

	s.write("in.jsonl", `{"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": {"prompt": "a"}}`)
	_, refusal = s.run(2, "batch -m model -i in.jsonl -o answers.jsonl")
	s.wantText(refusal, advice)
	s.run(0, "batch -m model -i in.jsonl -o answers.jsonl "+advice)
}
