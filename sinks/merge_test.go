package sinks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/sinks/internal/disk"
)

// shardsOf runs a job over the rows between each two of cuts, and returns the files.
func shardsOf(
	t *testing.T,
	source, name string,
	cuts []int64,
	result func(row int64) (string, error),
) (pieces []Piece) {
	for i, end := range cuts[1:] {
		first := cuts[i]
		root := t.TempDir()
		r, err := table.Open(
			t.Context(),
			[]string{source},
			table.Options{Span: func(int64) (int64, int64) { return first, end }},
		)
		check(t, err)
		o, err := claim(t.Context(), unsynced{}, root+"/"+name, ClaimOptions{}, storyGroup)
		check(t, err)
		_, _, err = o.Prepare(t.Context(), Layout{Source: r, Rows: end - first, Results: oneString}, false, nil)
		check(t, errors.Join(err, o.Begin(t.Context(), fmt.Appendf(nil, `"%d to %d"`, first, end))))
		for row := first; row < end; row++ {
			text, failure := result(row)
			check(t, o.Write(row, []any{text}, failure))
		}
		_, err = o.Finish(t.Context())
		check(t, errors.Join(err, o.Close(), r.Close()))
		paths, err := table.Files(t.Context(), root)
		check(t, err)
		for _, path := range paths {
			p, _, err := ReadPiece(t.Context(), path)
			check(t, err)
			pieces = append(pieces, p)
		}
	}
	return pieces
}

func merge(system disk.FS, path string, pieces []Piece, record string, overwrite bool) (err error) {
	ctx := context.Background()
	o, err := claim(ctx, system, path, ClaimOptions{}, storyGroup)
	if err != nil {
		return err
	}
	_, finished, err := o.PrepareMerge(ctx, pieces, overwrite, sameAs(record))
	if err == nil && !finished {
		_, err = o.Merge(ctx, pieces, []byte(record), func(Tally) {})
	}
	return errors.Join(err, o.Close())
}

func TestMergedTypesAndLargeRowsKeepTheirBytes(t *testing.T) {
	sources, _ := filepath.Glob("../internal/table/testdata/[dps][uopy][^g]*.parquet")
	if len(sources) < 7 {
		t.Fatalf("found only %q", sources)
	}
	for i, source := range sources {
		rows := min(openTable(t, source).Total(), 12)
		result := func(row int64) (string, error) {
			if i == 0 && row == 1 && !testing.Short() {
				return strings.Repeat("x", table.MaxRowBytes+1), nil
			}
			return fmt.Sprint(row), nil
		}
		whole, path := shardsOf(
			t,
			source,
			"out.parquet",
			[]int64{0, rows},
			result,
		), filepath.Join(
			t.TempDir(),
			"out.parquet",
		)
		check(
			t,
			merge(
				unsynced{},
				path,
				shardsOf(t, source, "out.parquet", []int64{0, rows / 2, rows}, result),
				fmt.Sprintf(`"0 to %d"`, rows),
				false,
			),
		)
		got, err1 := os.ReadFile(path)
		want, err2 := os.ReadFile(whole[0].Path)
		check(t, errors.Join(err1, err2))
		if string(got) != string(want) {
			t.Errorf("%s: the merged file has %d bytes, and differs from one job's %d", source, len(got), len(want))
		}
	}
}

func TestAShardThatChangesStopsTheMerge(t *testing.T) {
	pieces := shardsOf(
		t,
		input(t, "in.csv", "id\n0\n1\n"),
		"out.jsonl",
		[]int64{0, 1, 2},
		func(int64) (string, error) { return "", nil },
	)
	// The file keeps its size and its time. It is written until the clock has ticked.
	info, err := os.Stat(pieces[1].Path)
	check(t, err)
	for edited := info; edited.ModTime().Equal(info.ModTime()); {
		check(t, os.WriteFile(pieces[1].Path, make([]byte, info.Size()), 0o666))
		edited, err = os.Stat(pieces[1].Path)
		check(t, err)
	}
	check(t, os.Chtimes(pieces[1].Path, info.ModTime(), info.ModTime()))
	path := filepath.Join(t.TempDir(), "out.jsonl")
	wantError(t, merge(unsynced{}, path, pieces, "1", false), "it changed during the merge")
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

// A job that is paused keeps its lock and its open files.
func TestAJobWhoseWorkspaceIsGoneCannotChangeTheOutput(t *testing.T) {
	l := layoutOf(t, input(t, "in.csv", "id\n0\n1\n"), oneString...)
	for _, name := range []string{"out.parquet", "out.jsonl", "out/"} {
		for _, begun := range []bool{false, true} {
			root := t.TempDir()
			path := root + "/" + name
			paused, next := filepath.Join(root, "paused"), filepath.Join(root, "next")
			start := func(work string) (*Output, Tally) {
				o, err := Claim(t.Context(), path, ClaimOptions{WorkDir: work})
				check(t, err)
				done, _, err := o.Prepare(t.Context(), l, true, sameAs("1"))
				check(t, err)
				return o, done
			}
			old, _ := start(paused)
			var saved int64
			if begun {
				check(
					t,
					errors.Join(
						old.Begin(t.Context(), []byte("1")),
						old.Write(0, []any{"new"}, nil),
						old.Commit(t.Context()),
					),
				)
				saved = 1
			}
			check(t, errors.Join(os.Mkdir(next, 0o777), CopyWork(next, paused), os.Rename(paused, paused+".gone")))
			o, done := start(next)
			check(t, o.Begin(t.Context(), []byte("1")))
			finish(t, o, "new")
			if done.Rows != saved {
				t.Errorf("%s: the next job began with %d rows, want %d", name, done.Rows, saved)
			}

			var err error
			if begun {
				check(t, old.Write(1, []any{"stale"}, nil))
				_, err = old.Finish(t.Context())
			} else {
				err = old.Begin(t.Context(), []byte("1"))
			}
			check(t, old.Close())
			if !errors.Is(err, os.ErrNotExist) {
				t.Errorf("%s: the paused job went on, with the error %v", name, err)
			}
			wantLines(t, path, "id output error", `"0" "new" null`, `"1" "new" null`)
		}
	}
}
