package e2e

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/sim"
)

func copyTiny(t *testing.T, dir string) string {
	check(t, os.CopyFS(dir, os.DirFS(tiny)))
	return dir
}

func flipWeight(t *testing.T, dir string) {
	path := filepath.Join(dir, "model.safetensors")
	data := must(os.ReadFile(path))
	data[len(data)/2] ^= 1
	check(t, os.WriteFile(path, data, 0o666))
}

// unfinished returns a call of four rows that has done two, then stopped at a bad third.
func unfinished(t *testing.T, model string, o sluice.Options) call {
	t.Helper()
	c := call{
		model,
		o,
		jobOf[any](t, "one", "two", nil, "four"),
		sluice.Generation{MaxTokens: 4, Temperature: 1, Seed: 3, Logprobs: true},
	}
	c.Overwrite = false
	c.Limit = 2
	c.mustRun(t)
	c.Limit = 3
	c.MaxErrors = new(int64(0))
	_, err := c.run(t)
	saved, ok := errors.AsType[*sluice.UnfinishedError](err)
	if !ok || saved.Rows != 3 || !errors.Is(err, sluice.ErrTooManyErrors) {
		t.Fatalf("got %v", err)
	}
	check(t, os.Remove(c.Output))
	c.Limit = 0
	c.MaxErrors = nil
	return c
}

func TestAChangedJobIsRefusedByName(t *testing.T) {
	other := copyTiny(t, t.TempDir())
	flipWeight(t, other)
	step := filepath.Join(t.TempDir(), "own.star")
	check(t, os.WriteFile(step, must(os.ReadFile("execute/steps/llama.star")), 0o666))
	first := unfinished(t, tiny, sluice.Options{})
	for want, change := range map[string]func(*call){
		"the input has changed": func(c *call) {
			c.Inputs = jobOf[any](t, "one", "Two", nil, "four").Inputs
		},
		"the model's files differ":           func(c *call) { c.model = other },
		`--prompt was unset and is now "`:    func(c *call) { c.Column, c.Prompt = "", "Say {{in}}" },
		"--system":                           func(c *call) { c.System = "Be brief" },
		"--raw was unset and is now set":     func(c *call) { c.Raw = true },
		"--template-arg":                     func(c *call) { c.TemplateArgs = map[string]any{"bos_token": ""} },
		"--seed was 3 and is now 4":          func(c *call) { c.Seed = 4 },
		"--temperature was 1 and is now":     func(c *call) { c.Temperature = 0 },
		"--top-p":                            func(c *call) { c.TopP = 0.5 },
		"--top-k":                            func(c *call) { c.TopK = 5 },
		"--max-tokens":                       func(c *call) { c.MaxTokens = 5 },
		"--stop":                             func(c *call) { c.Stop = []string{"x"} },
		"--logprobs was set and is now":      func(c *call) { c.Logprobs = false },
		"--max-context":                      func(c *call) { c.MaxContext = 100 },
		"--precision":                        func(c *call) { c.Precision = sluice.Float32 },
		"--step":                             func(c *call) { c.Step = step },
		"--truncate":                         func(c *call) { c.Truncate = true },
		"--control-tokens":                   func(c *call) { c.ControlTokens = true },
		"--encoding":                         func(c *call) { c.Encoding = "latin1" },
		"--keep was unset and is now []":     func(c *call) { c.Keep = []string{} },
		"--output-prefix was unset and is n": func(c *call) { c.OutputPrefix = "p" },
	} {
		c := first
		change(&c)
		c.wantRefusal(t, want, "--overwrite")
	}
	_, err := open(t, tiny, sluice.Options{}).Run(t.Context(), first.Job, sluice.Scoring{})
	if !errors.Is(err, fs.ErrExist) || !strings.Contains(err.Error(), "the task was generate") {
		t.Errorf("scoring gave %v", err)
	}

	// None of that has cost a row. Nor do another budget, threads, and copies of the model and input.
	c := first
	c.model = copyTiny(t, t.TempDir())
	c.Inputs = []string{filepath.Join(t.TempDir(), "in.jsonl")}
	c.Options = sluice.Options{Memory: 60 << 20, Threads: 3, NoSharing: true}
	check(t, os.WriteFile(c.Inputs[0], must(os.ReadFile(first.Inputs[0])), 0o666))
	var last sluice.Progress
	c.Progress = func(p sluice.Progress) { last = p }
	r := c.mustRun(t)
	rows := results(t, c.Job)
	if r.Rows != 4 || r.RowsResumed != 3 || r.RowErrors != 1 || r.PromptTokens != int64(rows[3].PromptTokens) ||
		last.Rows != 4 || last.Total != 4 || last.RowErrors != 1 {
		t.Errorf("the report is %+v, and the progress %+v", r, last)
	}
	resumed := must(os.ReadFile(c.Output))
	first.Overwrite = true
	if first.mustRun(t).RowsResumed != 0 || !bytes.Equal(resumed, must(os.ReadFile(c.Output))) {
		t.Errorf("an unbroken job does not give\n%s", resumed)
	}
}

func TestALongSettingIsShownWhereItDiffers(t *testing.T) {
	c := call{model: tiny, Job: jobOf(t, "a"), Generation: sluice.Generation{MaxTokens: 1}}
	c.Overwrite = false
	c.System = strings.Repeat("Be careful. ", 10) + "Answer in French."
	c.mustRun(t)
	c.System = strings.Replace(c.System, "French", "German", 1)
	c.wantRefusal(t, `Answer in French." and is now …`, `Answer in German."`)
}

func TestOverwriteContinuesTheSameJobAndReplacesAnother(t *testing.T) {
	for seed, resumed := range map[uint64]int64{3: 3, 4: 0} {
		c := unfinished(t, tiny, sluice.Options{})
		c.Overwrite = true
		c.Seed = seed
		// A call that is refused for another reason replaces nothing.
		c.Memory = 1
		c.TopK = 9
		c.wantRefusal(t, "too small")
		c.Memory = 0
		c.TopK = 0
		if c.mustRun(t).RowsResumed != resumed {
			t.Errorf("seed %d did not resume %d rows", seed, resumed)
		}
	}
}

func TestErrorsOfEarlierRunsCountTowardsTheLimit(t *testing.T) {
	c := unfinished(t, tiny, sluice.Options{})
	c.MaxErrors = new(int64(0))
	if _, err := c.run(t); !errors.Is(err, sluice.ErrTooManyErrors) || !strings.Contains(err.Error(), "line 3") {
		t.Errorf("got %v", err)
	}
	c.MaxErrors = new(int64(1))
	c.mustRun(t)
}

// editRecord makes a journal look as if it came from another machine or day.
func editRecord(t *testing.T, c call, old, replacement string) {
	path := filepath.Join(c.Output+".sluice", "journal")
	data := must(os.ReadFile(path))
	if len(old) != len(replacement) || !bytes.Contains(data, []byte(old)) {
		t.Fatalf("cannot put %s for %s in %q", replacement, old, data)
	}
	data = bytes.ReplaceAll(data, []byte(old), []byte(replacement))
	var sum uint32
	for frames := data[bytes.IndexByte(data, '\n')+1:]; len(frames) > 0; {
		end := 5 + binary.LittleEndian.Uint32(frames)
		sum = crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), frames[:end])
		binary.LittleEndian.PutUint32(frames[end:], sum)
		frames = frames[end+4:]
	}
	check(t, os.WriteFile(path, data, 0o666))
}

func TestAResumeKeepsItsKernels(t *testing.T) {
	fastest := cpu.KernelSets()[0]
	if fastest == "go" {
		t.Skip("this processor has one kernel set")
	}
	c := unfinished(t, tiny, sluice.Options{Kernels: "go"})
	c.Kernels = fastest
	c.wantRefusal(t, "ran with --kernels go", "--allow-mixed")
	c.Kernels = "auto"
	if c.mustRun(t).Kernels != "go" {
		t.Error("the job went on with other kernels")
	}

	// The kernels are those of a processor that is not here.
	c = unfinished(t, tiny, sluice.Options{Kernels: "go"})
	editRecord(t, c, `"kernels":"go"`, `"kernels":"rv"`)
	c.Kernels = ""
	c.Overwrite = true
	c.wantRefusal(t, "--kernels rv", "--allow-mixed")
	c.AllowMixed = true
	if r := c.mustRun(t); r.Kernels != fastest || r.RowsResumed != 3 {
		t.Errorf("the report is %+v", r)
	}
	receipt := must(os.ReadFile(filepath.Join(filepath.Dir(c.Output), ".out.jsonl.sluice")))
	if !bytes.Contains(receipt, []byte(`"mixed_numerics":["1/`)) {
		t.Errorf("the mixture is not recorded: %s", receipt)
	}

	c = unfinished(t, tiny, sluice.Options{})
	editRecord(t, c, `"numerics":"1/`, `"numerics":"0/`)
	c.wantRefusal(t, "numerics 0/", "--allow-mixed")
}

// A card is a simulated GPU that names its arithmetic as a real one does.
type card struct{ device.Device }

func (c card) Traits() device.Traits {
	traits := c.Device.Traits()
	traits.Numerics = "sm_90"
	return traits
}

func TestAGPUAndTheCPUMixOnlyOnRequest(t *testing.T) {
	none := device.OpenCUDA
	t.Cleanup(func() { device.OpenCUDA = none })
	device.OpenCUDA = func() (device.Device, error) { return card{sim.New(t, sim.Config{})}, nil }
	for first, then := range map[string]string{"cuda": "cpu", "cpu": "cuda"} {
		c := unfinished(t, tiny, sluice.Options{Device: first})
		c.Device = then
		c.wantRefusal(t, "--device cuda", "--allow-mixed")
		c.AllowMixed = true
		resumed := c.mustRun(t).RowsResumed
		receipt := string(must(os.ReadFile(filepath.Join(filepath.Dir(c.Output), ".out.jsonl.sluice"))))
		if resumed != 3 || !strings.Contains(receipt, "mixed_numerics") ||
			strings.Contains(receipt, `"mixed_numerics":["1/sm_90/`) != (first == "cuda") {
			t.Errorf("from %s, %d rows were resumed, and the record is %s", first, resumed, receipt)
		}

		var shards []string
		for i, name := range []string{first, then} {
			c.Device = name
			c.Shard = sluice.Shard{Index: i, Count: 2}
			c.Output = filepath.Join(t.TempDir(), "shard.jsonl")
			c.mustRun(t)
			shards = append(shards, c.Output)
		}
		_, err := sluice.Merge(t.Context(), shards, filepath.Join(t.TempDir(), "all.jsonl"), sluice.MergeOptions{})
		wantUsage(t, err, "1/sm_90/", "--allow-mixed")
	}
}

func TestAResumeKeepsItsCommit(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HF_HUB_CACHE", home)
	t.Setenv("HF_HUB_OFFLINE", "1")
	repo := filepath.Join(home, "models--owner--tiny")
	first := strings.Repeat("1", 40)
	second := strings.Repeat("2", 40)
	copyTiny(t, filepath.Join(repo, "snapshots", first))
	flipWeight(t, copyTiny(t, filepath.Join(repo, "snapshots", second)))
	check(t, os.Mkdir(filepath.Join(repo, "refs"), 0o777))
	check(t, os.WriteFile(filepath.Join(repo, "refs", "main"), []byte(first), 0o666))
	c := unfinished(t, "owner/tiny", sluice.Options{})

	check(t, os.WriteFile(filepath.Join(repo, "refs", "main"), []byte(second), 0o666))
	c.model = "owner/tiny@" + second
	c.wantRefusal(t, "the model was owner/tiny@"+first)
	c.model = "owner/tiny"
	if r := c.mustRun(t); r.Revision != first || r.RowsResumed != 3 {
		t.Errorf("the report is %+v", r)
	}
	c.Overwrite = true
	if c.mustRun(t).Revision != second {
		t.Error("a new job did not take the branch's commit")
	}
}

func TestAResumeKeepsItsTime(t *testing.T) {
	model := copyTiny(t, t.TempDir())
	check(
		t,
		os.WriteFile(
			filepath.Join(model, "chat_template.jinja"),
			[]byte(`{{ messages[0].content }}{{ ' then' * 9 if strftime_now('%Y') == '1999' }}`),
			0o666,
		),
	)
	c := unfinished(t, model, sluice.Options{})
	editRecord(t, c, `"started":"`+time.Now().Format("2006"), `"started":"1999`)
	c.mustRun(t)
	if rows := results(t, c.Job); rows[3].PromptTokens < rows[0].PromptTokens+9 {
		t.Errorf("the last row saw the present time: %+v", rows)
	}
}
