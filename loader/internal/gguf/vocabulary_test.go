package gguf

import (
	"bytes"
	"io/fs"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/layout"
)

func TestEndTokensAreThoseOfLlamaCpp(t *testing.T) {
	const endOfTurn = 424 // <|eot_id|>, which follows <|end_of_text|>
	renamed := func(s sample) sample { return bytes.Replace(s, encode("<|endoftext|>"), encode("<|endofword|>"), 1) }
	for name, c := range map[string]struct {
		file sample
		want string
	}{
		"Qwen's <|endoftext|>":  {fixture(t, "qwen2"), `{"eos_token_id":[0]}`},
		"another control token": {renamed(fixture(t, "qwen2")), ``},
		"Llama 3's <|end_of_text|>": {
			fixture(t, "llama").with("tokenizer.ggml.eos_token_id", kindInt32, int32(endOfTurn)),
			`{"eos_token_id":[423]}`,
		},
		"none but the file's own end": {fixture(t, "gpt2"), ``},
	} {
		m, err := c.file.open()
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		got, _ := fs.ReadFile(m.Files, layout.EndTokens)
		if strings.TrimSpace(string(got)) != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
