package main

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/prefetch"
)

const tiny = "../../testdata/models/gqa"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func archive(t *testing.T, method uint16) string {
	var data bytes.Buffer
	w := zip.NewWriter(&data)
	for _, entry := range must(os.ReadDir(tiny)) {
		member := must(w.CreateHeader(&zip.FileHeader{Name: entry.Name(), Method: method}))
		must(member.Write(must(os.ReadFile(filepath.Join(tiny, entry.Name())))))
	}
	path := filepath.Join(t.TempDir(), "model.zip")
	if err := errors.Join(w.Close(), os.WriteFile(path, data.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestWeightsFromAnArchiveGiveTheAnswersOfTransformers(t *testing.T) {
	var transformers struct {
		Cases []struct {
			Text   string
			Output string `json:"output_text"`
		} `json:"text_cases"`
	}
	if err := json.Unmarshal(must(os.ReadFile(tiny+"/expected.json")), &transformers); err != nil {
		t.Fatal(err)
	}
	var prompts []string
	var want string
	for _, c := range transformers.Cases[:5] { // These have the chat template and no system message.
		prompts = append(prompts, c.Text)
		want += fmt.Sprintf("%q\n", c.Output)
	}
	path := archive(t, zip.Store)
	streamed := must(prefetch.NewPolicy(prefetch.WithHostBudget(0)))
	for _, policy := range []prefetch.Policy{{}, streamed} {
		var got strings.Builder
		err := run(t.Context(), path, sluice.Options{Precision: sluice.Float32, Policy: policy}, prompts, &got)
		if err != nil || got.String() != want {
			t.Errorf("got %v and\n%s\nand transformers gives\n%s", err, &got, want)
		}
	}
}

func TestACompressedArchiveIsRefused(t *testing.T) {
	err := run(t.Context(), archive(t, zip.Deflate), sluice.Options{}, []string{"x"}, t.Output())
	if err == nil || !strings.Contains(err.Error(), "zip -0") {
		t.Error(err)
	}
}
