package main

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

// tableFiles reads a file, or the parts in a folder.
func (s *shell) tableFiles(output string) map[string]string {
	if strings.HasSuffix(output, "/") {
		output += "*.parquet"
	}
	paths, err := filepath.Glob(filepath.Join(s.dir, output))
	s.check(err)
	files := map[string]string{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		s.check(err)
		files[filepath.Base(path)] = string(data)
	}
	return files
}

func skipWithoutSignals(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a process cannot be sent a signal")
	}
}

// Rows end at different times, some fail, and every draw shows in the output.
const sampledJob = "generate -m $tiny -i many.jsonl --column text " +
	"--temperature 0.9 --top-p 0.95 --seed 7 --max-tokens 24 --stop a " +
	"--token-ids --logprobs --report report.json -o "

func sampledRows() string { return distinctRows(700) + "{\"text\":null}\nbroken\n" + distinctRows(700) }

func TestAJobKilledAtRandomGivesTheSameBytes(t *testing.T) {
	t.Parallel()
	skipWithoutSignals(t)
	for i, output := range []string{"out.parquet", "out.jsonl", "out/"} {
		t.Run(strings.Trim(output, "/"), func(t *testing.T) {
			const kills = 30
			unbroken := newShell(t)
			random := rand.New(rand.NewPCG(uint64(i), 5))
			unbroken.write("many.jsonl", sampledRows())
			unbroken.run(0, sampledJob+output)
			startup := unbroken.report().StartupSeconds
			work := unbroken.report().Seconds

			// If the job ends before it has been killed often enough, it is done again elsewhere.
			killed := 0
			resumed := int64(0)
			for killed < kills {
				s := newShell(t)
				s.write("many.jsonl", sampledRows())
				// The runs get longer, so that the job gets on even if the machine has become busier.
				for done, longest := false, 2*startup+work/4; !done; longest *= 1.05 {
					threads := fmt.Sprint("--threads=", 1+random.IntN(3))
					memory := fmt.Sprint("--memory=", 48+random.IntN(6), "MiB")
					cmd := s.command(sampledJob+output, "--commit-every=5ms", threads, memory)
					var stderr bytes.Buffer
					cmd.Stderr = &stderr
					s.check(cmd.Start())
					life := time.Duration(random.Float64() * longest * float64(time.Second))
					timer := time.AfterFunc(life, func() { _ = cmd.Process.Kill() })
					err := cmd.Wait()
					timer.Stop()
					if err != nil && cmd.ProcessState.Exited() {
						t.Fatalf("%v: %s", err, &stderr)
					}
					done = err == nil
					if !done {
						killed++
					}
				}
				resumed += s.report().RowsResumed
				if s.report().Rows != 1402 || s.report().RowErrors != 2 {
					t.Errorf("the report is %+v", s.report())
				}
				if got := s.tableFiles(output); len(got) == 0 || !maps.Equal(got, unbroken.tableFiles(output)) {
					t.Fatalf("after %d kills, the output differs from the unbroken job's", killed)
				}
			}
			t.Logf("%d kills; the last runs resumed %d rows", killed, resumed)
			if resumed == 0 {
				t.Error("no row was resumed")
			}
		})
	}
}

func TestASignalSavesWhatIsDone(t *testing.T) {
	t.Parallel()
	skipWithoutSignals(t)
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		s := newShell(t)
		s.write("many.jsonl", distinctRows(50_000))
		const job = "generate -m $tiny -i many.jsonl -o out.parquet --column text --max-tokens 8 --memory 48MiB " +
			"--commit-every 1h --report report.json"
		var stderr bytes.Buffer
		cmd := s.command(job)
		cmd.Stderr = &stderr
		s.check(cmd.Start())
		// With no commit, the journal reaches the disk only when its buffer is full.
		for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(5 * time.Millisecond) {
			info, err := os.Stat(filepath.Join(s.dir, "out.parquet.sluice", "journal"))
			if err == nil && info.Size() > 0 {
				break
			} else if time.Now().After(deadline) {
				t.Fatal("the job wrote no rows")
			}
		}
		_, other := s.run(2, job)
		s.wantText(other, "being written by another job")
		s.check(cmd.Process.Signal(signal))
		time.Sleep(time.Millisecond)
		_ = cmd.Process.Signal(signal) // as timeout does; the job may have ended
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 130 {
			t.Fatalf("got %v, want exit status 130", err)
		}
		s.wantFiles("many.jsonl", "out.parquet.sluice", "rows.csv")
		_, said, _ := strings.Cut(strings.ReplaceAll(stderr.String(), ",", ""), "interrupted: ")
		var saved int64
		if _, err := fmt.Sscanf(said, "%d of 50000 rows are saved", &saved); err != nil || saved == 0 {
			t.Fatalf("%v: %s", err, &stderr)
		}
		// The rows that were done are all among the first few more.
		s.run(0, job, "--limit", fmt.Sprint(saved+2000))
		if r := s.report(); r.RowsResumed != saved || r.Rows != saved+2000 {
			t.Errorf("%d rows were saved, and the report is %+v", saved, r)
		}
	}
}

func TestAFinishedJobDoesNothing(t *testing.T) {
	t.Parallel()
	for _, output := range []string{"out.parquet", "out.jsonl", "out/"} {
		s := newShell(t)
		job := "generate -m $tiny --report report.json" + smallJob + "-o " + output
		s.run(0, job)
		first := s.tableFiles(output)
		_, stderr := s.run(0, job, "--threads=1", "--memory=1MiB")
		s.wantText(stderr, "nothing to do", output+" is already finished")
		if r := s.report(); !r.AlreadyFinished || r.Rows != 3 || r.RowsResumed != 3 || r.Passes != 0 {
			t.Errorf("the report is %+v", r)
		}
		_, stderr = s.run(2, job, "--temperature=1")
		s.wantText(stderr, "--temperature was unset and is now 1", "--overwrite")
		s.run(0, job, "--overwrite")
		if s.report().Passes == 0 || !maps.Equal(first, s.tableFiles(output)) {
			t.Errorf("--overwrite did not write the same again: %+v", s.report())
		}
	}
}

func TestStandardInputResumesOnlyIfItIsTheSame(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	const job = "generate -m $tiny -i - -o out.jsonl --column text --max-tokens 2 --report report.json"
	s.stdin = "{\"text\":\"a\"}\n{\"text\":null}\n"
	_, stderr := s.run(1, job, "--max-errors=0")
	s.wantText(stderr, "more than --max-errors 0", "standard input line 2", "of 2 rows are saved")
	s.stdin += "\n"
	_, stderr = s.run(2, job)
	s.wantText(stderr, "the input has changed")
	s.stdin = strings.TrimSuffix(s.stdin, "\n")
	s.run(0, job)
	if s.report().RowsResumed == 0 || s.report().Rows != 2 {
		t.Errorf("the report is %+v", s.report())
	}
}

func TestTemplateArgsKeepTheirTypes(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.check(os.CopyFS(filepath.Join(s.dir, "model"), os.DirFS(s.inRepository("testdata/models/gqa"))))
	s.write("model/chat_template.jinja", "{{ messages[0].content }}{{ [a, b, c, d, e] | tojson }}")
	s.write("row.jsonl", `{"text":"a"}`)
	s.write("want.jsonl", `{"text":"a[false, false, 3, \"x=y\", {\"z\": 1, \"a\": null}]"}`)
	s.run(0, "tokenize -m model -i want.jsonl -o want-ids.jsonl --column text --raw --keep=")
	s.run(0, "tokenize -m model -i row.jsonl -o got-ids.jsonl --column text --keep=",
		"--template-arg=a=false", "--template-arg=b=False",
		"--template-arg=c=3", "--template-arg=d=x=y", `--template-arg=e={"z":1,"a":null}`)
	got := decode[row](s, s.read("got-ids.jsonl"))[0].TokenIDs
	want := decode[row](s, s.read("want-ids.jsonl"))[0].TokenIDs
	if len(got) < 5 || !strings.HasSuffix(fmt.Sprint(want), fmt.Sprint(got)[1:]) { // a raw text may get a BOS
		t.Errorf("got %v, want %v", got, want)
	}
}
