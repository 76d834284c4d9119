package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice/sluice"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func openTiny(t *testing.T) *sluice.Model {
	t.Helper()
	model, err := sluice.Open(t.Context(), "../../testdata/models/gqa", sluice.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := model.Close(); err != nil {
			t.Error(err)
		}
	})
	return model
}

// transcripts runs the example on rows of the user's messages.
func transcripts(t *testing.T, model *sluice.Model, task sluice.Generation, limit int, rows [][]string) []conversation {
	t.Helper()
	var in, out bytes.Buffer
	for _, row := range rows {
		in.WriteString(strings.Join(row, "\t") + "\n")
	}
	if err := converse(t.Context(), model, task, limit, &in, &out); err != nil {
		t.Fatal(err)
	}
	var got []conversation
	for line := range bytes.Lines(out.Bytes()) {
		var c conversation
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		got = append(got, c)
	}
	if len(got) != len(rows) {
		t.Fatalf("got %d conversations for %d rows", len(got), len(rows))
	}
	return got
}

// turnByTurn holds the same conversations without a loop, with one stream for each round.
func turnByTurn(t *testing.T, model *sluice.Model, task sluice.Generation, rows [][]string) [][]sluice.Message {
	t.Helper()
	said := make([][]sluice.Message, len(rows))
	prompt := func(i int) sluice.Prompt { return sluice.Prompt{Messages: said[i]} }
	for round := 0; ; round++ {
		var open []int
		for i, row := range rows {
			if round < len(row) {
				said[i] = append(said[i], sluice.Message{Role: "user", Content: row[round]})
				open = append(open, i)
			}
		}
		if len(open) == 0 {
			return said
		}
		for r, err := range sluice.Stream(t.Context(), model, task, slices.Values(open), prompt) {
			if err != nil || r.Err != nil {
				t.Fatal(err, r.Err)
			}
			said[r.Input] = append(said[r.Input], sluice.Message{Role: "assistant", Content: r.Output.Text})
		}
	}
}

func TestThreeThousandConversations(t *testing.T) {
	model := openTiny(t)
	task := sluice.Generation{MaxTokens: 2}
	// The rows have three, two and one turns, so that they finish out of order.
	rows := make([][]string, 3000)
	for i := range rows {
		rows[i] = []string{fmt.Sprint(i), "so", "and"}[:3-i%3]
	}
	want := turnByTurn(t, model, task, rows)
	answers := map[string]bool{}
	for i, got := range transcripts(t, model, task, 1024, rows) {
		if got.Error != "" || len(got.Messages) != 2*len(rows[i]) || !slices.Equal(got.Messages, want[i]) {
			t.Fatalf("row %d is %+v, and turn by turn it is %+v", i, got, want[i])
		}
		answers[got.Messages[len(got.Messages)-1].Content] = true
	}
	if len(answers) < 10 {
		t.Errorf("there are only %d different last answers, too few to show a mix-up", len(answers))
	}
}

// The limit changes the order in which turns reach the model, and must change no draw.
func TestSampledConversationsDoNotDependOnTheLimit(t *testing.T) {
	model := openTiny(t)
	task := sluice.Generation{MaxTokens: 4, Temperature: 2, Seed: 7}
	rows := slices.Repeat([][]string{{"Hello.", "so", "and"}}, 24)
	want := transcripts(t, model, task, 2, rows)
	openings := map[string]bool{}
	for i, got := range transcripts(t, model, task, 100, rows) {
		if got.Error != "" || !slices.Equal(got.Messages, want[i].Messages) {
			t.Fatalf("row %d is %+v, and with another limit %+v", i, got, want[i])
		}
		openings[got.Messages[1].Content] = true
	}
	if len(openings) < len(rows)/2 {
		t.Errorf("%d equal rows have only %d different first answers", len(rows), len(openings))
	}
}

func TestAFailedTurnEndsItsConversationAlone(t *testing.T) {
	model := openTiny(t)
	tooLong := strings.Repeat("so and ", 1000)
	rows := [][]string{{"Hello.", tooLong, "and"}, {"Hello.", "so", "and"}}
	got := transcripts(t, model, sluice.Generation{MaxTokens: 2}, 2, rows)
	if got[0].Error == "" || len(got[0].Messages) != 3 {
		t.Errorf("too long a second turn gives %d messages and the error %q", len(got[0].Messages), got[0].Error)
	}
	if got[1].Error != "" || len(got[1].Messages) != 6 {
		t.Errorf("the row after it is %+v", got[1])
	}
}
