package bench

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

// paragraphs has one paragraph on each line. A language model wrote them for this benchmark, each on its
// own subject, and put mistakes of spelling or grammar in about half, so that correcting is more than copying.
//
//go:embed paragraphs.txt
var paragraphs string

// These are the prompts of the workload real, and the schema of its first job.
const (
	extractPrompt = "{{text}}\n\nAnswer in JSON with the topic of this paragraph, its tone, and up to three keywords."
	extractSchema = `{"type": "object", "required": ["topic", "tone", "keywords"], "additionalProperties": false,
"properties": {"topic": {"type": "string", "maxLength": 40}, "tone": {"enum": ["positive", "negative", "neutral"]},
"keywords": {"type": "array", "items": {"type": "string", "maxLength": 24}, "maxItems": 3}}}`
	correctPrompt   = "Correct the spelling and grammar of this text.\n\nText: {{text}}"
	summarisePrompt = "{{text}}\n\nWrite a one-sentence summary of this paragraph."
)

// writeParagraphs writes the first paragraphs as JSON Lines with one column, text.
func writeParagraphs(dst io.Writer, rows int) error {
	texts := strings.Split(strings.TrimSpace(paragraphs), "\n")
	if rows < 0 || rows > len(texts) {
		return fmt.Errorf("there are %d paragraphs, so a workload of them cannot have %d rows", len(texts), rows)
	}
	lines := json.NewEncoder(dst)
	for _, text := range texts[:rows] {
		if err := lines.Encode(map[string]string{"text": strings.TrimSpace(text)}); err != nil {
			return err
		}
	}
	return nil
}
