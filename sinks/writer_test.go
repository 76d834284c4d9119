package sinks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/table"
)

func optionsFor(path string) Options {
	o := Options{Columns: oneString, Identity: map[string]any{"model": "a", "seed": 1 << 60}, RowNumber: true}
	if endsInSeparator(path) {
		o.PartRows = 2
	}
	return o
}

func record(number int64) Record {
	return Record{Number: number, Values: []any{fmt.Sprint("answer ", number)}}
}

func wantedLines(rows int64) (lines []string) {
	for row := range rows {
		lines = append(lines, fmt.Sprintf(`%d "answer %d" null`, row, row))
	}
	return lines
}

// program writes the rows before end that are not yet saved. Then it finishes, or only commits.
func program(path string, o Options, end int64, finish bool) (err error) {
	ctx := context.Background()
	w, err := open(ctx, unsynced{}, path, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	for row := w.Next(); row < end; row++ {
		if err := w.Write(record(row)); err != nil {
			return err
		}
	}
	if finish {
		return w.Finish(ctx)
	}
	return w.Commit(ctx)
}

// filesIn returns the content of every file below root.
func filesIn(t *testing.T, root string) map[string]string {
	t.Helper()
	files := map[string]string{}
	check(t, fs.WalkDir(os.DirFS(root), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(root, name))
		files[name] = string(data)
		return err
	}))
	return files
}

func openWriter(t *testing.T, path string, o Options) *Writer {
	t.Helper()
	w, err := open(t.Context(), unsynced{}, path, o)
	check(t, err)
	t.Cleanup(func() { check(t, w.Close()) })
	return w
}

func TestWriterConformance(t *testing.T) {
	for name, test := range map[string]func(*testing.T, string){
		"own columns": testOwnColumns, "filtered table": testFilteredTable, "no records": testNoRecords,
		"sent again": testRecordsSentAgain, "bad records": testBadRecords, "other options": testOtherOptions,
		"a job's output": testAJobAndAWriter, "bad options": testBadOptions,
	} {
		for _, output := range everyOutput {
			t.Run(name+" "+output, func(t *testing.T) { test(t, t.TempDir()+"/"+output) })
		}
	}
}

func testOwnColumns(t *testing.T, path string) {
	w := openWriter(t, path, Options{Columns: []Field{{Name: "id", Kind: Int64}, {Name: "any", Kind: JSON}}})
	indented := []any{int64(-1 << 62), json.RawMessage(" {\n\"a\": [1, \"b\"]}\n")}
	check(t, errors.Join(
		w.Write(Record{Number: 5, Values: indented}),
		w.Write(Record{Number: 1 << 50, Err: errors.New("no answer")}),
		w.Write(Record{Number: 1 << 62, Values: []any{nil, json.RawMessage("2")}}),
		w.Finish(t.Context()),
		w.Close(),
	))
	wantLines(
		t,
		path,
		"id any error",
		`-4611686018427387904 {"a":[1,"b"]} null`,
		`null null "no answer"`,
		"null 2 null",
	)
	wantAbsent(t, WorkPath(path, ""))
	if indented[1].(json.RawMessage)[0] != ' ' {
		t.Error("the caller's values were changed")
	}
}

func testFilteredTable(t *testing.T, path string) {
	o := optionsFor(path)
	o.Table = openTable(t, input(t, "in.csv", "id,text\na,0\nb,1\nc,2\nd,3\ne,4\nf,5\n"))
	o.Keep = []string{"id"}
	w := openWriter(t, path, o)
	check(t, errors.Join(w.Write(record(1)), w.Close())) // Close saves it.

	w = openWriter(t, path, o)
	if w.Next() != 2 || w.Finished() {
		t.Errorf("the next row is %d, and finished is %v", w.Next(), w.Finished())
	}
	for number, want := range []bool{true, true, false} {
		if done, err := w.Done(int64(number)); done != want || err != nil {
			t.Errorf("row %d is done: %v, %v", number, done, err)
		}
	}
	wantError(t, w.Write(record(6)), "the number 6, and the rows' numbers go from 0 to 5")
	check(t, errors.Join(w.Write(record(3)), w.Write(record(4)), w.Finish(t.Context()), w.Close()))
	wantLines(t, path, "id row output error", `"b" 1 "answer 1" null`, `"d" 3 "answer 3" null`, `"e" 4 "answer 4" null`)

	// The last row was left out, and is not to be looked at again.
	w = openWriter(t, path, o)
	if w.Next() != 6 || !w.Finished() {
		t.Errorf("the next row is %d, and finished is %v", w.Next(), w.Finished())
	}
}

func testNoRecords(t *testing.T, path string) {
	check(t, program(path, optionsFor(path), 0, false))
	wantAbsent(t, path)
	check(t, program(path, optionsFor(path), 0, true))
	if IsJSONL(path) {
		wantContent(t, path, "")
	} else {
		wantLines(t, path, "row output error")
	}
	if !openWriter(t, path, optionsFor(path)).Finished() {
		t.Error("it is not finished")
	}
}

func testRecordsSentAgain(t *testing.T, path string) {
	check(t, program(path, optionsFor(path), 3, false))
	sendAll := func() *Writer {
		w := openWriter(t, path, optionsFor(path))
		for row := range int64(5) {
			check(t, w.Write(record(row)))
		}
		check(t, errors.Join(w.Commit(t.Context()), w.Finish(t.Context())))
		return w
	}
	check(t, sendAll().Close())
	wantLines(t, path, append([]string{"row output error"}, wantedLines(5)...)...)

	before, err := os.Stat(firstFile(path))
	check(t, err)
	w := sendAll()
	wantError(t, w.Write(record(5)), "it is finished, and cannot take row 5")
	check(t, w.Close())
	if after, _ := os.Stat(firstFile(path)); !os.SameFile(before, after) {
		t.Error("a finished output was written again")
	}
	wantAbsent(t, WorkPath(path, ""))

	again := optionsFor(path)
	again.Overwrite = true
	check(t, program(path, again, 1, true))
	wantLines(t, path, "row output error", wantedLines(1)[0])
}

func testBadRecords(t *testing.T, path string) {
	w := openWriter(t, path, Options{Columns: []Field{{Name: "n", Kind: JSON, Type: table.TypeOf("1")}}})
	of := func(number int64, value any) Record { return Record{Number: number, Values: []any{value}} }
	check(t, w.Write(of(2, json.RawMessage("2"))))
	for message, r := range map[string]Record{
		"row 2 came after row 2":         of(2, nil),
		"row 1 came after row 2":         of(1, nil),
		"has the number -1":              of(-1, nil),
		"takes json.RawMessage, not int": of(9, 1),
		"is not valid JSON":              of(9, json.RawMessage("{")),
		"does not fit the type":          of(9, json.RawMessage("[]")),
		"0 results for 1 columns":        {Number: 9},
	} {
		wantError(t, w.Write(r), message)
	}
	check(t, errors.Join(w.Write(of(3, json.RawMessage("3"))), w.Finish(t.Context()), w.Close()))
	wantLines(t, path, "n error", "2 null", "3 null")
	wantError(t, w.Write(of(4, nil)), "closed")
}

func testOtherOptions(t *testing.T, path string) {
	same := optionsFor(path)
	same.Table = openTable(t, input(t, "in.csv", "id\na\nb\nc\n"))
	other := openTable(t, input(t, "in.csv", "id\na\nb\nd\n"))
	edits := map[string]func(*Options){
		`: Identity.seed was 1152921504606846976 and is now 1152921504606846977.`: func(o *Options) {
			o.Identity = map[string]any{"seed": 1<<60 + 1, "model": "a"}
		},
		`Columns was ["row int64",`:          func(o *Options) { o.RowNumber = false },
		`is now ["row int64","output bool"]`: func(o *Options) { o.Columns = []Field{{Name: "output", Kind: Bool}} },
		`Keep was ["id"] and is now null`:    func(o *Options) { o.Keep = []string{} },
		"the input Table has changed":        func(o *Options) { o.Table = other },
	}
	if endsInSeparator(path) {
		edits["PartRows was 2 and is now 1"] = func(o *Options) { o.PartRows = 1 }
	}
	root := filepath.Dir(filepath.Clean(path))
	for _, finish := range []bool{false, true} {
		check(t, program(path, same, 3, finish))
		before := filesIn(t, root)
		for message, edit := range edits {
			o := same
			edit(&o)
			_, err := Open(t.Context(), path, o)
			wantError(t, err, message)
			if !errors.Is(err, fs.ErrExist) || !maps.Equal(before, filesIn(t, root)) {
				t.Errorf("%v is not fs.ErrExist, or files were changed", err)
			}
		}
	}
	same.Table = other
	same.Overwrite = true
	check(t, program(path, same, 3, true))
	wantLines(t, path, "id row output error", `"a" 0 "answer 0" null`, `"b" 1 "answer 1" null`, `"d" 2 "answer 2" null`)
}

func testAJobAndAWriter(t *testing.T, path string) {
	stopAfterOne(t, begin(t, path, twoRows(t), "{}", false), "job")
	wantError(t, program(path, optionsFor(path), 1, true), "it is the work of a job")
	finish(t, begin(t, path, twoRows(t), "{}", false), "job")
	wantError(t, program(path, optionsFor(path), 1, true), "it is the work of a job")
	writeFirst(t, path, "theirs")
	wantError(t, program(path, optionsFor(path), 1, true), "is another program's")
	wantContent(t, firstFile(path), "theirs")
}

func testBadOptions(t *testing.T, path string) {
	rows := openTable(t, input(t, "in.csv", "id,Output\n1,2\n"))
	bad := map[string]Options{
		"there is no Table":                     {Keep: []string{"id"}},
		"Options.Keep: ":                        {Table: rows, Keep: []string{"text"}},
		"leave the table's out of Options.Keep": {Table: rows, Columns: oneString},
		"Options.Identity cannot be stored":     {Identity: func() {}},
		"has no name":                           {Columns: []Field{{}}},
		`two result columns are named "error"`:  {Columns: []Field{{Name: "error"}}},
		"cannot be negative":                    {PartRows: -1},
	}
	if !endsInSeparator(path) {
		bad["PartRows is for a folder"] = Options{PartRows: 1}
	}
	for message, o := range bad {
		_, err := Open(t.Context(), path, o)
		wantError(t, err, message)
	}
	wantAbsent(t, path)
	wantAbsent(t, WorkPath(path, ""))
}

func TestMissingPartsAreRefused(t *testing.T) {
	for message, missing := range map[string][]int{"lacks a part": {0}, "held rows 2 to 3": {1, 2}} {
		path := t.TempDir() + "/out/"
		o := optionsFor(path)
		check(t, program(path, o, 5, false))
		for _, part := range missing {
			check(t, os.Remove(path+partName(part)))
		}
		wantError(t, program(path, o, 7, true), message)
		o.Overwrite = true
		check(t, program(path, o, 7, true))
		wantLines(t, path, append([]string{"row output error"}, wantedLines(7)...)...)
	}
}

func TestPartsAreListedByNumber(t *testing.T) {
	b := newBucket()
	b.files["out/"+partName(100_000)] = nil
	b.files["out/"+partName(99_999)] = nil
	files, err := destination{path: "out/", publisher: b, folder: true}.files(t.Context())
	check(t, err)
	if got := strings.Join(files, " "); got != "out/part-99999.parquet out/part-100000.parquet" {
		t.Errorf("got %s", got)
	}
}

func TestASpanOfATableIsAnotherInput(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.jsonl")
	rows := input(t, "in.csv", "id\na\nb\nc\n")
	upTo := func(end int64) Options {
		span := func(int64) (int64, int64) { return 0, end }
		reader, err := table.Open(t.Context(), []string{rows}, table.Options{Span: span})
		check(t, err)
		t.Cleanup(func() { check(t, reader.Close()) })
		o := optionsFor(path)
		o.Table = reader
		return o
	}
	w := openWriter(t, path, upTo(2))
	wantError(t, w.Write(record(2)), "go from 0 to 1")
	check(t, errors.Join(w.Write(record(1)), w.Finish(t.Context()), w.Close()))
	_, err := Open(t.Context(), path, upTo(3))
	wantError(t, err, "Table has changed")
}

func TestWorkThatLacksALateRowIsNotContinued(t *testing.T) {
	for _, name := range []string{"out.jsonl", "parts/"} {
		path := t.TempDir() + "/" + name
		o := optionsFor(path)
		w := openWriter(t, path, o)
		check(t, errors.Join(w.Write(record(0)), w.Write(record(2)), w.Commit(t.Context())))
		wantError(t, w.Write(record(1)), "row 1 came after row 2")
		check(t, w.Close())

		_, err := Open(t.Context(), path, o)
		wantError(t, err, "lacks row 1")
		o.Overwrite = true
		check(t, program(path, o, 3, true))
		wantLines(t, path, append([]string{"row output error"}, wantedLines(3)...)...)
	}
}
