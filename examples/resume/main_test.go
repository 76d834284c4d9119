package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
)

const (
	tiny      = "../../testdata/models/gqa"
	tableRows = 1500
)

// TestMain lets the test binary be the program, so that there is a process to kill.
func TestMain(m *testing.M) {
	if os.Getenv("RESUME_EXAMPLE") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type review struct {
	ID    int64   `parquet:"id"`
	Stars int64   `parquet:"stars"`
	Text  *string `parquet:"text,optional"`
}

type written struct {
	review
	Reply *string `parquet:"reply,optional"`
	Tone  *string `parquet:"tone,optional"`
	Error *string `parquet:"error,optional"`
}

func program(table, output string, more ...string) (*exec.Cmd, *bytes.Buffer) {
	args := []string{"-i", table, "-o", output, "-writer", tiny, "-judge", tiny, "-labels", "a e o"}
	command := exec.Command(must(os.Executable()), append(args, more...)...)
	command.Env = append(os.Environ(), "RESUME_EXAMPLE=1")
	log := new(bytes.Buffer)
	command.Stderr = log
	return command, log
}

// finish runs the program to its end, and returns the row that it went on from.
func finish(t *testing.T, table, output string) int {
	t.Helper()
	command, log := program(table, output)
	if err := command.Run(); err != nil {
		t.Fatalf("%v: %s", err, log)
	}
	return must(strconv.Atoi(regexp.MustCompile(`from row (\d+)`).FindStringSubmatch(log.String())[1]))
}

// killAfterProgress kills the program once its journal has grown by some rows.
func killAfterProgress(t *testing.T, table, output string) {
	t.Helper()
	journalSize := func() int64 {
		info, err := os.Stat(filepath.Join(output+".sluice", "journal"))
		if err != nil {
			return 0
		}
		return info.Size()
	}
	enough := journalSize() + 4<<10
	command, log := program(table, output, "-commit-every", "5ms")
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }()
	for journalSize() < enough {
		select {
		case err := <-ended:
			t.Fatalf("it ended before it could be killed: %v: %s", err, log)
		case <-time.After(time.Millisecond):
		}
	}
	_ = command.Process.Kill()
	<-ended
}

func TestKilledAndRunAgainItWritesTheSameBytes(t *testing.T) {
	dir := t.TempDir()
	table := filepath.Join(dir, "reviews.parquet")
	reviews := make([]review, tableRows)
	for i := range reviews {
		reviews[i] = review{ID: int64(i), Stars: int64(1 + i%5), Text: new(fmt.Sprint("review ", i))}
	}
	reviews[6].Text = nil
	reviews[11].Text = new(strings.Repeat("zq ", 600))
	if err := parquet.WriteFile(table, reviews); err != nil {
		t.Fatal(err)
	}

	unbroken := filepath.Join(dir, "unbroken.parquet")
	finish(t, table, unbroken)
	rows := must(parquet.ReadFile[written](unbroken))
	if len(rows) != tableRows*mostStars/5 {
		t.Fatalf("%d rows passed the filter", len(rows))
	}
	for i, row := range rows {
		fails := row.ID == 6 || row.ID == 11
		if row.ID != int64(i/mostStars*5+i%mostStars) || (row.Error != nil) != fails || (row.Tone == nil) != fails {
			t.Fatalf("row %d is %+v", i, row)
		}
	}

	resumed := filepath.Join(dir, "resumed.parquet")
	killAfterProgress(t, table, resumed)
	killAfterProgress(t, table, resumed)
	if other, log := program(table, resumed, "-labels", "a e"); other.Run() == nil {
		t.Errorf("a run with other labels continued the work: %s", log)
	}
	if from := finish(t, table, resumed); from == 0 || from == tableRows {
		t.Errorf("it went on from row %d", from)
	}
	if !bytes.Equal(must(os.ReadFile(resumed)), must(os.ReadFile(unbroken))) {
		t.Error("the output differs from an unbroken run's")
	}
	if from := finish(t, table, resumed); from != tableRows {
		t.Errorf("once finished, it went on from row %d", from)
	}
}
