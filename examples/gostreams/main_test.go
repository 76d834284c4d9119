package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"go.uber.org/goleak"

	"github.com/sluice/sluice"
)

const tiny = "../../testdata/models/gqa"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheChainGivesAStreamsAnswers(t *testing.T) {
	model, err := sluice.Open(t.Context(), tiny, sluice.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	var prompts []string
	for i := range 40 {
		prompts = append(prompts, fmt.Sprintf("Count to %d.", i))
	}
	var want, got strings.Builder
	task := sluice.Generation{MaxTokens: 32}
	for a, err := range sluice.Stream(t.Context(), model, task, slices.Values(prompts), sluice.Text) {
		if err != nil || a.Err != nil {
			t.Fatal(err, a.Err)
		}
		fmt.Fprintf(&want, "%q\t%q\n", a.Input, a.Output.Text)
	}

	padded := strings.NewReader(strings.Join(prompts, " \n\t"))
	if err := run(t.Context(), tiny, padded, &got); err != nil || got.String() != want.String() {
		t.Errorf("got %v and\n%s\nand a stream gives\n%s", err, &got, &want)
	}
}

func TestACutStreamIsAnError(t *testing.T) {
	errCut := errors.New("the connection was cut")
	text := strings.Repeat("Hello.\n", 100)

	cutInput := io.MultiReader(strings.NewReader(text), iotest.ErrReader(errCut))
	if err := run(t.Context(), tiny, cutInput, io.Discard); !errors.Is(err, errCut) {
		t.Errorf("a source that fails gives %v", err)
	}

	reader, cutOutput := io.Pipe()
	reader.CloseWithError(errCut)
	if err := run(t.Context(), tiny, strings.NewReader(text), cutOutput); !errors.Is(err, errCut) {
		t.Errorf("a sink that fails gives %v", err)
	}
}
