package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// A damage spoils one file of a model.
type damage func(s *shell, path string)

func replaced(old, with string) damage {
	return func(s *shell, path string) {
		text := s.read(path)
		if !strings.Contains(text, old) {
			s.Fatalf("%s has no %s", path, old)
		}
		s.write(path, strings.Replace(text, old, with, 1))
	}
}

// withMember adds to a JSON object a member that overrides any of its name.
func withMember(member string) damage {
	return func(s *shell, path string) {
		s.write(path, strings.TrimSuffix(strings.TrimSpace(s.read(path)), "}")+","+member+"}")
	}
}

// resized takes no disk space to make a file huge.
func resized(size int64) damage {
	return func(s *shell, path string) {
		if runtime.GOOS == "windows" && size > 1<<20 {
			s.Skip("files are not sparse")
		}
		s.check(os.Truncate(filepath.Join(s.dir, path), size))
	}
}

// madeBy puts in the file's place what a Unix command makes.
func madeBy(command ...string) damage {
	return func(s *shell, path string) {
		if runtime.GOOS == "windows" {
			s.Skip("there is no such file")
		}
		path = filepath.Join(s.dir, path)
		s.check(os.RemoveAll(path))
		s.check(exec.CommandContext(s.Context(), command[0], append(command[1:], path)...).Run())
	}
}

func indexOf(shard string) damage {
	return func(s *shell, path string) {
		s.check(os.Rename(filepath.Join(s.dir, "m", "model.safetensors"), filepath.Join(s.dir, "m", "shard")))
		s.write(path, `{"weight_map": {"model.norm.weight": "`+shard+`"}}`)
	}
}

func TestBrokenModelsAreRefusedByFile(t *testing.T) {
	t.Parallel()
	const weights, config, tokenizer = "model.safetensors", "config.json", "tokenizer.json"
	fifo := madeBy("mkfifo")
	endless := madeBy("ln", "-s", "/dev/zero")
	huge := resized(1 << 30)
	for _, c := range []struct {
		file   string
		damage damage
		want   string
	}{
		{weights, resized(50000), "truncated"},
		{weights, replaced(`"data_offsets":[0,75312]`, `"data_offsets":[2,75314]`), "2 bytes before"},
		{weights, replaced(`"data_offsets":[75312,75456]`, `"data_offsets":[75310,75454]`), "overlaps"},
		{weights, replaced(`"data_offsets":[0,75312]`, `"data_offsets":[0,9e999]`), "bad header"},
		{weights, fifo, "not a regular file"},
		{weights + ".index.json", indexOf("../m/shard"), "leaves the model's folder"},
		{config, withMember(`"num_hidden_layers": 1000000000`), "num_hidden_layers is 1000000000"},
		{config, withMember(`"num_hidden_layers": -1`), "num_hidden_layers is -1"},
		{config, withMember(`"num_attention_heads": 0`), "num_attention_heads is 0"},
		{config, withMember(`"hidden_size": 72.5`), "hidden_size is 72.5"},
		{config, withMember(`"head_dim": 4000000`), "more than 1 MiB"},
		{config, withMember(`"rope_theta": 0`), "must be positive"},
		{config, withMember(`"rope_scaling": {"rope_type": "linear", "factor": 1e-300}`), "float32"},
		{config, withMember(`"rms_norm_eps": NaN`), "float32"},
		{config, withMember(`"a": ` + strings.Repeat("[", 20000)), "max depth"},
		{config, huge, "limit of 32 MiB"},
		{config, fifo, "not a regular file"},
		{tokenizer, withMember(`"model": {"vocab": {"zzz": 4000000000}}`), "has id 4000000000"},
		{
			tokenizer,
			withMember(`"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(.+.?)+#"}}`),
			"backtrack",
		},
		{tokenizer, huge, "limit of 256 MiB"},
		{tokenizer, endless, "not a regular file"},
		{"tokenizer_config.json", huge, "limit of 32 MiB"},
		{"chat_template.jinja", endless, "not a regular file"},
	} {
		t.Run(c.file+" "+c.want, func(t *testing.T) {
			s := newShell(t)
			s.check(os.CopyFS(filepath.Join(s.dir, "m"), os.DirFS(s.inRepository("testdata/models/gqa"))))
			c.damage(s, filepath.Join("m", c.file))
			s.refuses("generate -m m -i rows.csv -o out.parquet --column text", c.file, c.want)
			s.wantFiles("m", "rows.csv")
		})
	}
}

// refuses demands a failure with a message of one line, which a panic is not.
func (s *shell) refuses(line string, parts ...string) {
	s.Helper()
	message, err := s.command(line).CombinedOutput()
	s.wantText(string(message), parts...)
	if err == nil || !strings.HasPrefix(string(message), "sluice: ") || strings.Count(string(message), "\n") != 1 {
		s.Errorf("got %v, and:\n%s", err, message)
	}
}

func TestBrokenStepFilesAreRefusedByLine(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"[0 for i in range(9999) for j in range(9999)]": "too many steps",
		"step(config, tokens)":                          "recursively",
		"[0] * (1 << 29)":                               "more than 1 MiB",
		"embed(tokens, weight('table', 8, 8)) == 0":     "compares tensors",
	} {
		s := newShell(t)
		s.write("my.star", "def step(config, tokens):\n    "+line+"\n")
		s.refuses("generate -m $tiny --step my.star -i rows.csv -o out.parquet --column text", "my.star:2:", want)
		s.wantFiles("my.star", "rows.csv")
	}
}
