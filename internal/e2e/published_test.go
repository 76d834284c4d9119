package e2e

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench"
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/prefetch"
)

// A publishedCheckpoint is one that testdata/published describes. Its README explains the fields.
type publishedCheckpoint struct {
	name, form string
	config     string
	tensors    map[string]publishedTensor // A name with {N} in it stands for N tensors.

	count, values, bytes, fileBytes int64 // These are the published totals, or 0.
}

type publishedTensor struct {
	Type    string   `json:"dtype"`
	Shape   []int64  `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`
}

func (t publishedTensor) size() (values, bytes int64) {
	values = 1
	for _, n := range t.Shape {
		values *= n
	}
	widths := map[string]int64{"I64": 8, "F32": 4, "I32": 4, "BF16": 2, "F8_E4M3": 1, "F8_E8M0": 1, "U8": 1, "I8": 1}
	return values, values * widths[t.Type]
}

var copiesInName = regexp.MustCompile(`\{(\d+)\}`)

// copies is the number of tensors that a name stands for, and the part of it that their numbers replace.
func copies(name string) (n int64, part string) {
	match := copiesInName.FindStringSubmatch(name)
	if match == nil {
		return 1, "{}"
	}
	return must(strconv.ParseInt(match[1], 10, 64)), match[0]
}

// publishedCheckpoints reads the descriptions, with no more than so many experts in a layer.
func publishedCheckpoints(t *testing.T, mostExperts int) (list []publishedCheckpoint) {
	t.Helper()
	run := func(path string, predeclared starlark.StringDict) starlark.StringDict {
		globals, err := starlark.ExecFileOptions(new(syntax.FileOptions), new(starlark.Thread), path, nil, predeclared)
		check(t, err)
		return globals
	}
	const forms = "testdata/published/forms.star"
	predeclared := run(forms, nil)
	predeclared["experts"] = starlark.NewBuiltin("experts", func(
		_ *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, _ []starlark.Tuple,
	) (starlark.Value, error) {
		n, err := starlark.AsInt32(args[0])
		return starlark.MakeInt(min(n, mostExperts)), err
	})
	predeclared["checkpoint"] = starlark.NewBuiltin("checkpoint", func(
		_ *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, keywords []starlark.Tuple,
	) (starlark.Value, error) {
		c, err := newPublishedCheckpoint(args, keywords)
		list = append(list, c)
		return starlark.None, err
	})
	for _, path := range must(filepath.Glob("testdata/published/*.star")) {
		if filepath.ToSlash(path) != forms {
			run(path, predeclared)
		}
	}
	return list
}

func newPublishedCheckpoint(args starlark.Tuple, keywords []starlark.Tuple) (c publishedCheckpoint, err error) {
	var config, tensors *starlark.Dict
	err = starlark.UnpackArgs("checkpoint", args, keywords,
		"name", &c.name, "form", &c.form, "config", &config, "tensors", &tensors,
		"count?", &c.count, "values?", &c.values, "bytes?", &c.bytes, "file_bytes?", &c.fileBytes)
	if err != nil {
		return c, err
	}
	// This is how Python's json module writes these values, Infinity too.
	c.config = strings.NewReplacer("True", "true", "False", "false", "None", "null", "+inf", "Infinity").
		Replace(config.String())
	c.tensors = map[string]publishedTensor{}
	for name, value := range tensors.Entries() {
		fields := value.(starlark.Tuple)
		tensor := publishedTensor{Type: string(fields[0].(starlark.String)), Shape: []int64{}}
		for _, n := range fields[1].(starlark.Tuple) {
			tensor.Shape = append(tensor.Shape, int64(must(starlark.AsInt32(n))))
		}
		c.tensors[string(name.(starlark.String))] = tensor
	}
	return c, nil
}

func (c publishedCheckpoint) totals() (count, values, bytes int64) {
	for name, tensor := range c.tensors {
		n, _ := copies(name)
		v, b := tensor.size()
		count += n
		values += n * v
		bytes += n * b
	}
	return count, values, bytes
}

// writeSparse writes the checkpoint in shards whose weights are holes, which take no room on the disk.
func (c publishedCheckpoint) writeSparse(t *testing.T, dir string) {
	t.Helper()
	const shardBytes = 10e9
	files := map[string]string{}
	header := map[string]publishedTensor{}
	var filled int64
	shards := 0
	shardName := func() string { return fmt.Sprintf("model-%05d.safetensors", shards) }
	endShard := func() {
		text := must(json.Marshal(header))
		text = append(text, strings.Repeat(" ", -len(text)&7)...)
		text = append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
		path := filepath.Join(dir, shardName())
		check(t, os.WriteFile(path, text, 0o666))
		check(t, os.Truncate(path, int64(len(text))+filled))
		clear(header)
		filled = 0
		shards++
	}
	for _, pattern := range slices.Sorted(maps.Keys(c.tensors)) {
		tensor := c.tensors[pattern]
		_, bytes := tensor.size()
		n, part := copies(pattern)
		for i := range n {
			if filled > shardBytes {
				endShard()
			}
			name := strings.Replace(pattern, part, strconv.FormatInt(i, 10), 1)
			tensor.Offsets = [2]int64{filled, filled + bytes}
			header[name] = tensor
			files[name] = shardName()
			filled += bytes
		}
	}
	endShard()
	index := must(json.Marshal(map[string]any{"weight_map": files}))
	check(t, os.WriteFile(filepath.Join(dir, "model.safetensors.index.json"), index, 0o666))
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(c.config), 0o666))
}

func (c publishedCheckpoint) checkTotals(t *testing.T) {
	t.Helper()
	count, values, bytes := c.totals()
	for _, total := range [][2]int64{{count, c.count}, {values, c.values}, {bytes, c.bytes}} {
		if got, want := total[0], total[1]; want != 0 && got != want {
			t.Errorf("%s: a total is %d, and the published one %d", c.name, got, want)
		}
	}
	const longestEntry = 200 // A tensor takes no more of a file's header than this.
	if c.fileBytes != 0 && (c.fileBytes < bytes || c.fileBytes > bytes+count*longestEntry) {
		t.Errorf("%s: the tensors have %d bytes, and the published files %d", c.name, bytes, c.fileBytes)
	}
}

// needless matches the tensors that text does not need, but for those of layers that predict further tokens.
var needless = regexp.MustCompile(strings.Join([]string{
	`^mtp\.|vis(ual|ion)|audio|projector`,
	`\.indexer\.`,                       // Up to the context that is allowed, it would choose every token.
	`(activation|input|\.k|\.v)_scale$`, // Only weights stay quantised.
	`\.weight_shape$|\.inv_freq$`,       // These follow from the config.
}, "|"))

var layerNumber = regexp.MustCompile(`layers\.(\d+)\.`)

// isNeedless says whether a step may leave a tensor unread. Any other might change its results.
func isNeedless(name string, config map[string]any) bool {
	if text, ok := config["text_config"].(map[string]any); ok {
		config = text
	}
	setting := func(key string) int {
		n, _ := strconv.Atoi(fmt.Sprint(config[key]))
		return n
	}
	if match := layerNumber.FindStringSubmatch(name); match != nil {
		fromEnd := setting("num_hidden_layers") - must(strconv.Atoi(match[1]))
		makesCache := strings.Contains(name, "self_attn.k_") || strings.Contains(name, "self_attn.v_")
		if fromEnd <= 0 || makesCache && fromEnd <= setting("num_kv_shared_layers") {
			return true
		}
	}
	return needless.MatchString(name) || name == "lm_head.weight" && config["tie_word_embeddings"] == true
}

func skipWithoutSparseFiles(t *testing.T) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("a file is not sparse here unless it is marked so")
	}
}

func TestPublishedCheckpointsCompileWithAllTheirTensors(t *testing.T) {
	skipWithoutSparseFiles(t)
	if testing.Short() {
		t.Skip("nothing here is concurrent")
	}
	const mostExperts = 24 // No token takes more, and each family's groups divide it.
	for _, c := range publishedCheckpoints(t, mostExperts) {
		t.Run(filepath.Base(c.name), func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			c.writeSparse(t, dir)
			weights, err := loader.Open(t.Context(), dir, loader.Options{})
			check(t, err)
			defer func() { check(t, weights.Close()) }()
			lane, err := execute.Compile(weights, must(cpu.New("", 2)), execute.Options{})
			check(t, err)

			used := map[string]bool{}
			const wholeMatrices = math.MaxInt32
			shape := execute.Shape{Tokens: 1, Sequences: 1, Chunk: 1}
			for _, tensor := range lane.Cut(wholeMatrices).Tensors(shape, execute.Entries{}) {
				used[tensor.Name] = true
			}
			for _, tensor := range weights.Tensors() {
				if !used[tensor.Name] && !isNeedless(tensor.Name, weights.Config()) {
					t.Fatalf("nothing reads %s", tensor.Name)
				}
			}
		})
	}
}

// assumedSpeeds are those of the manual's table, since holes are read faster than any disk can. They are
// 1,000 GFLOP/s in products, 50 billion weights a second from memory, and a disk of 3 GB/s.
var assumedSpeeds = prefetch.Speeds{Device: execute.Speed{PerToken: 2 / 1000e9, PerPass: 1 / 50e9}, Disk: 3e9}

// With -full this plans every checkpoint, and prints the table of docs/large-models.md.
func TestPublishedCheckpointsArePlannedAtFullSize(t *testing.T) {
	skipWithoutSparseFiles(t)
	checkpoints := publishedCheckpoints(t, math.MaxInt32)
	for _, c := range checkpoints {
		c.checkTotals(t)
	}
	rows := 10_000
	if !*full {
		checkpoints = slices.DeleteFunc(checkpoints, func(c publishedCheckpoint) bool {
			return c.name != "openai/gpt-oss-20b"
		})
		rows = 1
	}
	input := must(os.Create(filepath.Join(t.TempDir(), "rows.jsonl")))
	check(t, bench.Workload{Rows: rows, MinTokens: 128, MaxTokens: 128}.Write(input, 256, 0))
	check(t, input.Close())
	job := sluice.Job{Inputs: []string{input.Name()}, Column: "ids"}

	for _, c := range checkpoints {
		t.Run(filepath.Base(c.name), func(t *testing.T) {
			dir := t.TempDir()
			c.writeSparse(t, dir)
			start := time.Now()
			m := open(t, dir, sluice.Options{Memory: 8 << 30, Threads: 8})
			generating, err := m.Plan(t.Context(), job, sluice.Generation{MaxTokens: 32})
			check(t, err)
			t.Logf("opened and planned in %.1f s", time.Since(start).Seconds())
			_, _, bytes := c.totals()
			if generating.Minimum > bytes/4 {
				t.Errorf("%d bytes of weights need a budget of %d", bytes, generating.Minimum)
			}
			if !*full {
				return
			}
			scoring, err := m.Plan(t.Context(), job, sluice.Scoring{})
			check(t, err)
			gib := func(bytes int64) float64 { return math.Ceil(float64(bytes)/(1<<30)*10) / 10 }
			state := float64(generating.Pass().State().RowBytes(512)) / (1 << 20)
			fmt.Printf("| `%s` | %s | %.1f | %.0f | %.1f | %.1f | %.1f |\n",
				filepath.Base(c.name), c.form, float64(bytes)/1e9, state, gib(generating.Minimum),
				gib(scoring.FreeBudget(assumedSpeeds)), gib(generating.FreeBudget(assumedSpeeds)))
		})
	}
}
