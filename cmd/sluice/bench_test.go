package main

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/bench"
)

// quick is a benchmark that takes a moment. It still needs rows.
const quick = "bench -m $tiny -o out --scratch-dir scratch --probe-time 1ms --threads 1 --max-tokens 2 "

// fakePeers stands in for Python, and so for every peer. It logs its calls, finds
// batches of 2 the fastest, and answers a run as the shell code in onRun does.
func (s *shell) fakePeers(onRun string) {
	if runtime.GOOS == "windows" {
		s.Skip("the fake is a shell script")
	}
	s.write("fake.sh", `test -f "$1" || exit 9
echo "$@" >>calls
echo 'a library chatters'
answer() {
	echo '{"seconds":'$1',"prompt_tokens":'$2',"output_tokens":'$3',"peak_rss_bytes":7340032,'\
'"operands":"f32","kernels":"ABACUS"}'
}
case $2 in
describe) echo '{"versions":{"fake":"1.2"}}' ;;
search) echo '{"trials":[{"settings":["--batch-size","1"],"tokens_per_second":5},
	{"settings":["--batch-size","2"],"tokens_per_second":9},
	{"settings":["--batch-size","3"],"tokens_per_second":7}]}' | tr -d '\n' ;;
run) `+onRun+` ;;
esac
`)
	// Linux refuses to run a file that a parallel test's fork still has open for writing, so a child writes it.
	script := s.command("")
	script.Path = "/bin/sh"
	script.Args = []string{"sh", "-c", "(echo '#!/bin/sh'; cat fake.sh) >python; chmod +x python"}
	s.check(script.Run())
}

func (s *shell) results() *bench.Results {
	s.Helper()
	r, err := bench.ReadResults(filepath.Join(s.dir, "out"))
	s.check(err)
	return r
}

func benchShell(t *testing.T) *shell {
	t.Parallel()
	skipUnderRace(t)
	return newShell(t)
}

func TestBenchAlternatesWithPeersAtTheirBest(t *testing.T) {
	s := benchShell(t)
	s.fakePeers(`case "$*" in *float32*) answer 2 12 6 ;; *) answer 4 12 6 ;; esac`)
	const flags = "--rows 3 --prompt-tokens 4 --memory auto,64MiB --repeats 2 --python ./python --batch-sizes 8,1,2,4"
	stdout, stderr := s.run(0, quick+flags)
	s.wantText(stdout, "gqa, extract: 3 rows, 4 tokens in and 2 out", "Sluice, 64 MiB",
		"fake 1.2", "ABACUS", "llama.cpp is missing", "--llama-cpp")
	if stdout != s.read("out/results.md") {
		t.Error("the printed table is not the saved one")
	}
	s.wantText(s.read("out/peers.svg"), "transformers-f32")
	s.wantText(s.read("out/budget.svg"), "accelerate-offload", "64 MiB")
	s.wantText(s.read("calls"), "--batch-size 1 2 3\n", "--max-tokens 2 --threads 1 --memory 67108864 --batch-size 2\n")

	var order []string
	for line := range strings.Lines(stderr) {
		if _, rest, ok := strings.Cut(line, " of 2, "); ok {
			order = append(order, strings.Split(rest, ":")[0])
		}
	}
	round := []string{
		"Sluice", "Sluice, 64 MiB", "accelerate-offload, 64 MiB", "openvino", "openvino-f32",
		"transformers-bf16", "transformers-f32",
	}
	back := slices.Clone(round)
	slices.Reverse(back)
	if !slices.Equal(order, append(round, back...)) {
		t.Errorf("the runs came in the order %q", order)
	}

	r := s.results()
	ours := r.Cases[0].Entries[1]
	got := ours.Runs[1].Report.Residency.BudgetBytes
	if !r.Finished || got != 64<<20 || r.Limits[1].Disk <= 0 || ours.Summary.Share <= 0 {
		t.Errorf("finished %v, with a budget of %d, limits %v and %+v", r.Finished, got, r.Limits, ours.Summary)
	}
	best := ours.Summary.ToBestPeer.Median
	same := ours.Summary.ToSameBudget.Median
	if same != 2*best {
		t.Errorf("the ratios are %v to the best peer, and %v to one that is half as fast", best, same)
	}
	if left, _ := os.ReadDir(filepath.Join(s.dir, "scratch")); len(left) > 0 {
		t.Errorf("%s was left in the scratch folder", left[0].Name())
	}

	drawn, _ := s.run(0, "bench draw -o both out out/results.json")
	if drawn != stdout+"\n"+stdout || s.read("both/results.md") != drawn {
		t.Errorf("drawing the results twice over gave:\n%s", drawn)
	}
	_, stderr = s.run(2, quick)
	s.wantText(stderr, "--overwrite")
}

func TestBenchRefusesAPeersRunAndGoesOn(t *testing.T) {
	s := benchShell(t)
	s.fakePeers(`case "$*" in
		*float32*) answer 1 12 5 ;;
		*llama*) answer 1 11 6 ;;
		*) echo 'out of memory' >&2; exit 3 ;;
	esac`)
	stdout, _ := s.run(1, quick+"--rows 3 --prompt-tokens 4 --repeats 2 --python ./python --llama-cpp build")
	s.wantText(stdout, "transformers-f32 failed: it ran 12 prompt and 5 output tokens",
		"llama.cpp failed: it ran 11 prompt",
		"transformers-bf16 failed: out of memory", "accelerate-offload is missing: it needs a budget")
	for _, e := range s.results().Cases[0].Entries {
		if want := map[string]int{"sluice": 2}[e.Program]; len(e.Runs) != want {
			t.Errorf("%s has %d runs, want %d", e.Program, len(e.Runs), want)
		}
	}
}

func TestBenchEntersOnlyThePeersThatCanRun(t *testing.T) {
	const common = "bench -o out --scratch-dir scratch --probe-time 1ms --threads 1 --rows 2 --prompt-tokens 3 " +
		"--repeats 1 --python ./python --llama-cpp build "
	for model, c := range map[string]struct {
		flags, run  string
		entries     string
		said, calls []string
	}{
		"families/bert": {
			"--workload embed --onnx export.onnx", "answer 1 6 0",
			"sluice onnxruntime openvino sentence-transformers-bf16 sentence-transformers-f32",
			[]string{"2 rows, 3 tokens embedded", "× best peer"}, []string{"run --onnx export.onnx"},
		},
		"models/gqa": {
			"--workload label,extract --max-tokens 1 --peers llama.cpp-sharing,onnxruntime", "answer 1 518 2",
			"sluice llama.cpp-sharing sluice",
			[]string{"onnxruntime is missing: it only embeds"}, []string{"sharing_peer.py run --build build"},
		},
		"gguf/quantised.gguf": {
			"--max-tokens 1 --precision int8", "answer 1 6 2",
			"sluice llama.cpp",
			[]string{"transformers-f32 is missing: it cannot compute on a GGUF"},
			[]string{"--weights Q6_K", "quantised.gguf --scratch-dir"},
		},
	} {
		t.Run(model, func(t *testing.T) {
			s := benchShell(t)
			s.fakePeers(c.run)
			stdout, _ := s.run(0, common+c.flags, "-m", s.inRepository("testdata/"+model))
			s.wantText(stdout, c.said...)
			s.wantText(s.read("calls"), c.calls...)
			var entries []string
			for _, held := range s.results().Cases {
				for _, e := range held.Entries {
					entries = append(entries, e.Program)
				}
			}
			if got := strings.Join(entries, " "); got != c.entries {
				t.Errorf("the entries are %s, want %s", got, c.entries)
			}
		})
	}
}

func TestAnInterruptedBenchKeepsItsRuns(t *testing.T) {
	s := benchShell(t)
	s.fakePeers("touch running; exec sleep 60")
	cmd := s.command(quick + "--rows 1 --python ./python --peers transformers-f32")
	s.check(cmd.Start())
	deadline := time.Now().Add(time.Minute)
	for ; !slices.Contains(s.files(), "running"); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the peer did not start")
		}
	}
	s.check(cmd.Process.Signal(os.Interrupt))
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 130 {
		t.Errorf("got %v, want exit status 130", err)
	}
	if entries := s.results().Cases[0].Entries; len(entries[0].Runs) != 1 || entries[1].Error != "" {
		t.Errorf("the entries are %+v and %+v", entries[0], entries[1])
	}
	s.wantText(s.read("out/results.md"), "has not finished")
}

func TestBenchTakesOwnRowsAndSweeps(t *testing.T) {
	s := benchShell(t)
	s.write("own.jsonl", `{"text":"Good kettle"}
{"text":null}
{"text":"The lid rattles"}
{"text":"past the limit"}
`)
	stdout, _ := s.run(0, quick+"-i own.jsonl --column text --raw --rows 3 --repeats 1 "+
		"--precision auto,f32 --lookahead 2 --python ./absent -- --kernels go")
	s.wantText(stdout, "own rows: 2 rows", "Left out: 1 row", "Sluice --kernels go f32, lookahead 2",
		"transformers-f32 is missing", "make bench-peers")

	s.run(0, "tokenize -m $tiny -i own.jsonl --column text --raw --limit 3 -o ids.jsonl")
	var tokens int64
	for _, row := range decode[struct {
		IDs []int `json:"token_ids"`
	}](s, s.read("ids.jsonl")) {
		tokens += int64(len(row.IDs))
	}
	for i, e := range s.results().Cases[0].Entries {
		r := e.Runs[0].Report
		if r.PromptTokens != tokens || r.Kernels != "go" || string(r.Precision) != []string{"auto", "f32"}[i] {
			t.Errorf("entry %d ran %d of %d tokens, with %s kernels in %s",
				i, r.PromptTokens, tokens, r.Kernels, r.Precision)
		}
	}
}

func TestBenchRunsRealTextToItsOwnEnd(t *testing.T) {
	s := benchShell(t)
	s.fakePeers(`tokens=$(cat scratch/run*/$(echo "$*" | grep -o 'rows-..jsonl' | head -1) | tr , '\n' | wc -l)
		case "$*" in *--stop-at-eos*) answer 1 $tokens 3 ;; *) answer 1 $tokens 4 ;; esac`)
	const flags = "--workload real,write --rows 2 --repeats 1 --python ./python --peers openvino,transformers-f32"
	stdout, _ := s.run(0, quick+flags)
	s.wantText(stdout, "real-extract: 2 rows", "real-correct: 2 rows", "real-summarise: 2 rows", "up to 2 out")
	for _, c := range s.results().Cases {
		name := c.Workload.Name
		command := strings.Join(c.Entries[0].Command, " ")
		if strings.Contains(command, "--schema") != (name == "real-extract") ||
			strings.Contains(command, "--ignore-eos --speculate off") != (name == "write") {
			t.Errorf("%s ran as %s", name, command)
		}
		peer := strings.Join(c.Entries[1].Command, " ")
		if strings.Contains(peer, "--schema") != (name == "real-extract") ||
			strings.Contains(peer, "--stop-at-eos") == (name == "write") || (len(c.Entries) == 3) != (name == "write") {
			t.Errorf("%s has %d entries, and a peer ran it as %s", name, len(c.Entries), peer)
		}
	}
}

func TestBenchSkipsTheSearchOfAPeerWithSettings(t *testing.T) {
	s := benchShell(t)
	s.fakePeers("answer 1 12 6")
	s.run(0, quick+"--rows 3 --prompt-tokens 4 --repeats 1 --python ./python --peers openvino",
		"--peer-settings", "openvino=--batch-size 2 --kv-cache-precision u8")
	calls := s.read("calls")
	s.wantText(calls, "run --weights BF16", "--batch-size 2 --kv-cache-precision u8\n")
	if strings.Contains(calls, "search") {
		t.Errorf("the peer searched:\n%s", calls)
	}
}

func TestBenchStream(t *testing.T) {
	s := benchShell(t)
	stdout, _ := s.run(0, "bench stream -m $tiny --rows 2 --workload real-extract --scratch-dir", s.dir)
	s.wantText(stdout, "score, 2 rows", "extract, 2 rows", "write, 2 rows", "is under the minimum",
		"real-extract, sampled", "over all the jobs, greedy", "every run has the same bits", "a pack is", "sharing is")
	s.wantFiles("rows.csv")

	stdout, _ = s.run(0, "bench stream -m $tiny --only write --rows 2 --memory 64MiB --repeats 2 -- --max-tokens 2")
	s.wantText(stdout, "of 64.0 MiB", "times the longer of", "of the limit")
	var order []string
	for line := range strings.Lines(stdout) {
		if strings.Contains(line, " to start)") {
			order = append(order, strings.Fields(line)[0])
		}
	}
	if want := []string{"resident", "bounded", "bounded", "resident"}; !slices.Equal(order, want) {
		t.Errorf("the runs came in the order %v, and not %v", order, want)
	}
}

func TestBenchLimits(t *testing.T) {
	s := benchShell(t)
	stdout, _ := s.run(0, "bench limits -m $tiny --threads 1,2 --probe-time 1ms")
	s.wantText(stdout, "1 thread: ", "2 threads: ", "f32 ", "memory ", "disk ")
}

func TestWrongBenchmarksAreRefusedBeforeAnyRun(t *testing.T) {
	t.Parallel()
	const scored = "bench -m $tiny -o out --scratch-dir scratch --peers none --workload score "
	for line, want := range map[string]string{
		quick + "--workload sleep":                      "extract, write",
		quick + "--workload embed":                      "leave out --max-tokens",
		quick + "--workload real --rows 97":             "96 paragraphs",
		quick + "--workload real --prompt-tokens 9":     "their own lengths",
		quick + "--peer-settings vllm=--fast":           "unknown peer",
		quick + "--peers vllm":                          "transformers-f32",
		quick + "--memory 1/0":                          "a fraction of the weights",
		quick + "--memory auto,1/4 --rows 1":            "too small",
		quick + "--precision f8":                        "--precision f8",
		quick + "--batch-sizes 0":                       "at least 1",
		quick + "--prompt-tokens 9-3":                   "a range such as",
		scored + "--prompt-tokens 1-9":                  "at least 2 tokens",
		scored + "--prompt-tokens 9 -- --seed 1":        "score takes no --seed",
		quick + "--column text":                         "pass -i",
		quick + "-i rows.csv --column body":             `no column "body"`,
		quick + "-m ./absent":                           "model not found",
		quick + "--rows 1 --peers none -o rows.csv/out": "-o must be a folder",
		"bench draw rows.csv":                           "is not the results.json",
		"bench limits --kernels mmx":                    `"mmx"`,
	} {
		s := newShell(t)
		_, stderr := s.run(2, line)
		s.wantText(stderr, want)
		if slices.Contains(s.files(), "out") {
			t.Errorf("sluice %s made its output folder", line)
		}
	}
}
