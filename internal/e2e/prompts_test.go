package e2e

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
)

func TestTruncateShortensTheCellAndSaysSo(t *testing.T) {
	long := strings.Repeat("the gate opens ", 100)
	c := call{tiny, sluice.Options{MaxContext: 64}, jobOf(t, "short", long), sluice.Generation{MaxTokens: 8}}
	c.Column = ""
	c.Prompt = "Start: {{in}} END"
	c.Truncate = true
	c.mustRun(t)
	rows := results(t, c.Job)
	if rows[0].Truncated || !rows[1].Truncated || rows[1].PromptTokens > 56 || rows[1].PromptTokens < 54 ||
		!bytes.Contains(must(os.ReadFile(c.Output)), []byte(long)) {
		t.Errorf("got %+v", rows)
	}
	must(open(t, tiny, c.Options).Run(t.Context(), c.Job, sluice.Tokenization{}))
	rows = results(t, c.Job)
	if short, cut := rows[0].TokenIDs, rows[1].TokenIDs; !slices.Equal(short[:6], cut[:6]) ||
		!slices.Equal(short[len(short)-8:], cut[len(cut)-8:]) {
		t.Errorf("the template was cut: %v against %v", cut, short)
	}

	c.Job = jobOf(t, slices.Repeat([]int32{9}, 100), slices.Repeat([]int32{9}, 56))
	c.Truncate = true
	c.mustRun(t)
	if !results(t, c.Job)[0].Truncated || results(t, c.Job)[1].Truncated ||
		*results(t, c.Job)[0].Output != *results(t, c.Job)[1].Output {
		t.Errorf("got %+v", results(t, c.Job))
	}
}

func TestAColumnOfMessagesIsAConversation(t *testing.T) {
	type turn map[string]string
	m := open(t, tiny, sluice.Options{})
	messages := jobOf(t, []turn{{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hello"}}, nil)
	text := jobOf(t, "Hello")
	text.System = "Be brief"
	must(m.Run(t.Context(), messages, sluice.Tokenization{}))
	must(m.Run(t.Context(), text, sluice.Tokenization{}))
	got := results(t, messages)
	if !slices.Equal(got[0].TokenIDs, results(t, text)[0].TokenIDs) || !strings.Contains(got[1].Error, "line 2") {
		t.Errorf("got %+v", got)
	}
}
