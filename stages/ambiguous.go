package stages

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"

	"github.com/sluice/sluice/internal/table"
)

// The kinds of cell that could be meant as plain text, or as something else.
const (
	jsonChat    = "JSON text"
	pythonChat  = "Python text" // This is what pandas writes for a list in a CSV file.
	wholePrompt = "whole prompt"
)

// longestToken is the most bytes that an added token may have.
const longestToken = 1 << 10

// refuseAmbiguous refuses a column of texts that mostly spell prompts with their control
// tokens or, for a job that takes them, conversations.
func refuseAmbiguous(m *Model, t *Table, column table.Column, controlTokens, chats bool) error {
	kind, err := t.MostTexts(column, func(text []byte) string {
		switch {
		case !controlTokens && m.OpensWithControl(string(text[:min(len(text), longestToken)])):
			return wholePrompt
		case chats:
			return chatNotation(text)
		}
		return ""
	})
	switch kind {
	case "":
		return err
	case wholePrompt:
		return fmt.Errorf("column %q holds texts that begin with one of the model's control tokens, "+
			"as whole prompts do. To feed them as they are, pass --raw --control-tokens. "+
			"To take them as plain text, pass --prompt '{{%[1]s}}' in place of --column", column.Name())
	}
	parse := map[string]string{jsonChat: "json.loads", pythonChat: "ast.literal_eval"}[kind]
	return fmt.Errorf("column %q holds chat messages written out as %s. "+
		"To send each cell as the user's message, pass --prompt '{{%[1]s}}' in place of --column. "+
		"To send it as a conversation, save the column as lists, as with pandas: "+
		`df[%[1]q] = df[%[1]q].map(%[3]s, na_action="ignore"); `+
		`df.to_json("chats.jsonl", orient="records", lines=True)`,
		column.Name(), kind, parse)
}

// listOfObjects finds the quote round the first name.
var listOfObjects = regexp.MustCompile(`^\s*\[\s*\{\s*(["'])`)

// chatNotation says in which notation a text spells a list of messages, or else "".
func chatNotation(text []byte) string {
	start := listOfObjects.FindSubmatch(text)
	if start == nil {
		return ""
	}
	quote := start[1]
	has := func(name string) bool { return bytes.Contains(text, slices.Concat(quote, []byte(name), quote)) }
	if has("role") && has("content") || has("from") && has("value") {
		return map[string]string{`"`: jsonChat, "'": pythonChat}[string(quote)]
	}
	return ""
}
