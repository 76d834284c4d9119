package cli

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice/sluice"
)

// parseTask splits a job's command line at each |.
func parseTask(t *testing.T, line string) (task sluice.Task, _ error) {
	keep := JobCommands(func(_ context.Context, call Call) error {
		task = call.Task
		return nil
	})
	parsed, err := Parser("sluice", &struct{}{}, keep).Parse(strings.Split(line+"|-m|model|-i|in|-o|out", "|"))
	if err != nil {
		return nil, err
	}
	parsed.BindTo(t.Context(), (*context.Context)(nil))
	err = parsed.Run()
	return task, err
}

func TestFlagsFillInATask(t *testing.T) {
	schema := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(schema, []byte("{}"), 0o666); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		line string
		want sluice.Task
	}{
		{"generate", sluice.Generation{TopP: 1}},
		{"generate|--schema|" + schema, sluice.Generation{TopP: 1, Schema: []byte("{}")}},
		{
			"generate|--max-tokens|7|--stop|a,b|--stop|c",
			sluice.Generation{MaxTokens: 7, TopP: 1, Stop: []string{"a,b", "c"}},
		},
		{"batch|--ignore-settings|a,b|--ignore-settings|c", sluice.Requests{IgnoreSettings: "a,b,c"}},
		{"classify", sluice.Classification{}},
		{`classify|--labels|old|--labels| a, b\,c`, sluice.Classification{Labels: []string{"a", "b,c"}}},
		{"classify|--labels| a, b|--raw", sluice.Classification{Labels: []string{" a", " b"}}},
	} {
		if got, err := parseTask(t, c.line); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v and the error %v, want %+v", c.line, got, err, c.want)
		}
	}
}

func TestAZeroThatWouldMeanUnsetIsRefused(t *testing.T) {
	for flag, want := range map[string]string{
		"--max-tokens":         "at least 1",
		"--top-p":              "leaves no token to draw",
		"--repetition-penalty": "pass 1 for none",
	} {
		if _, err := parseTask(t, "generate|"+flag+"|0"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s 0: got %v, want %q", flag, err, want)
		}
	}
}
