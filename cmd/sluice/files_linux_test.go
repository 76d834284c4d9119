package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

const tokenizeText = "tokenize -m $tiny --raw --column text "

func TestAnInputIsNeverReplacedOrReadBack(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.check(os.Mkdir(filepath.Join(s.dir, "in"), 0o777))
	s.check(os.Symlink("in", filepath.Join(s.dir, "link")))
	s.write("in/a.jsonl", distinctRows(2))

	for _, flags := range []string{
		"-i in -o link/out.jsonl",
		"-i link -o in/out/",
		"-i in -o out.jsonl --report link/report.json",
		"-i in -o out.jsonl --trace link/trace.json",
	} {
		_, refusal := s.run(2, tokenizeText+flags)
		s.wantText(refusal, "is among the files of the input")
	}

	stdin, err := os.Open(filepath.Join(s.dir, "in/a.jsonl"))
	s.check(err)
	defer func() { _ = stdin.Close() }()
	cmd := s.command(tokenizeText + "-i - -o link/a.jsonl --overwrite")
	cmd.Stdin = stdin
	refusal, _ := cmd.CombinedOutput()
	s.wantText(string(refusal), "is among the files of the input -")
	if s.read("in/a.jsonl") != distinctRows(2) {
		t.Error("the input has been replaced")
	}
	s.wantFiles("in", "link", "rows.csv")
}

func TestTheSummaryCountsSkippedRowsAndFiles(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.check(os.Mkdir(filepath.Join(s.dir, "in"), 0o777))
	s.write("in/a.csv", "t,text\nx,a\n,\nz,c\n")
	s.write("in/_old.csv", "t,text\ny,b\n")
	s.write("in/notes.txt", "")
	_, summary := s.run(0, tokenizeText+"-i in -o out.jsonl --report report.json")
	s.wantText(summary, "wrote 2 rows", "skipped 1 row of the input", "skipped 2 files", "in/_old.csv")
	if r := s.report(); r.RowsSkipped != 1 || r.FilesSkipped != 2 {
		t.Errorf("the report has %d rows and %d files skipped", r.RowsSkipped, r.FilesSkipped)
	}
}

func TestOverwriteKeepsAnOutputPrivate(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for name, line := range map[string]string{
		"out.parquet": tokenizeText + "-i rows.csv --overwrite -o",
		"tiny.pack":   "pack -m $tiny --overwrite -o",
	} {
		path := filepath.Join(s.dir, name)
		for _, mode := range []fs.FileMode{0o600, 0o664} {
			s.write(name, "old")
			s.check(os.Chmod(path, mode))
			s.run(0, line, name)
			info, err := os.Stat(path)
			s.check(err)
			if info.Mode() != mode || s.read(name) == "old" {
				t.Errorf("%s has %d bytes and the mode %v, want %v", name, info.Size(), info.Mode(), mode)
			}
		}
	}
}
