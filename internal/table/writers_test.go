package table

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/table/rawjson"
)

// A csvWriter imitates a program that writes tables.
type csvWriter struct {
	name      string
	delimiter string
	quotes    string // This is the right value of --quotes.
	// floor is the percentage of the random tables that must be read without the flag.
	floor int
}

var csvWriters = []csvWriter{
	{"pandas comma", ",", "double", 95},
	{"pandas tab", "\t", "double", 60},
	{"pandas-quote-all comma", ",", "double", 90},
	{"pandas-windows comma", ",", "double", 95},
	{"spark comma", ",", "backslash", 25},
	{"spark tab", "\t", "backslash", 15},
	{"spark-quote-all comma", ",", "backslash", 20},
	{"write.csv comma", ",", "double", 95},
	{"write.table space", " ", "backslash", 35},
	{"write.table tab", "\t", "backslash", 40},
	{"write.table-no-row-names comma", ",", "backslash", 35},
	{"join tab", "\t", "none", 75},
}

func (w csvWriter) program() string {
	program, _, _ := strings.Cut(w.name, " ")
	return program
}

func (w csvWriter) hasRowNames() bool {
	return w.program() == "write.csv" || w.program() == "write.table"
}

// cell writes one cell. R takes the column "id" for numbers, which it does not quote.
func (w csvWriter) cell(text string, number, alone bool) string {
	quoted := func(escapes ...string) string { return `"` + strings.NewReplacer(escapes...).Replace(text) + `"` }
	has := func(special string) bool { return strings.ContainsAny(text, w.delimiter+special) }
	switch program := w.program(); {
	case program == "pandas" && (has("\"\n") || alone && text == ""),
		program == "pandas-windows" && (has("\"\r\n") || alone && text == ""),
		program == "pandas-quote-all",
		program == "write.csv" && !number:
		return quoted(`"`, `""`)
	case program == "spark" && (has("\"\r\n") || text == ""), program == "spark-quote-all":
		return quoted(`"`, `\"`, `\`, `\\`)
	case strings.HasPrefix(program, "write.table") && !number:
		return quoted(`"`, `\"`)
	}
	return text
}

func (w csvWriter) write(names []string, rows [][]string) string {
	var file strings.Builder
	for i, row := range slices.Concat([][]string{names}, rows) {
		var cells []string
		if i > 0 && w.hasRowNames() {
			cells = append(cells, strconv.Quote(strconv.Itoa(i)))
		} else if w.program() == "write.csv" {
			cells = append(cells, `""`)
		}
		for at, text := range row {
			cells = append(cells, w.cell(text, i > 0 && names[at] == "id", len(row) == 1))
		}
		file.WriteString(strings.Join(cells, w.delimiter))
		if w.program() == "pandas-windows" {
			file.WriteString("\r")
		}
		file.WriteString("\n")
	}
	return file.String()
}

// writable returns a cell without what the program loses, whatever reads its file.
// TestRandomJoinedTablesWithTabsAndLineBreaks has the cells that a join breaks.
func (w csvWriter) writable(text string, last bool) string {
	if w.program() == "join" {
		text = strings.NewReplacer("\t", "", "\n", "").Replace(text)
	}
	// An unquoted carriage return at the end of a row is half of a Windows line ending.
	if last && strings.HasSuffix(w.cell(text, false, false), "\r") {
		text = strings.TrimRight(text, "\r")
	}
	return text
}

// expected returns what show should give for a table, and how many blank rows it has.
func (w csvWriter) expected(names []string, rows [][]string) (shown string, blank int64) {
	if w.hasRowNames() {
		names = slices.Concat([]string{"column_1"}, names)
	}
	lines := []string{strings.Join(names, "|")}
	for i, row := range rows {
		if w.hasRowNames() {
			row = slices.Concat([]string{strconv.Itoa(i + 1)}, row)
		}
		loneQuoted := len(row) == 1 && w.cell(row[0], false, true) != row[0]
		if strings.TrimSpace(strings.Join(row, "")) == "" && !loneQuoted {
			blank++
			continue
		}
		var cells []string
		for _, text := range row {
			cells = append(cells, string(rawjson.AppendString(nil, []byte(text))))
		}
		lines = append(lines, strings.Join(cells, " "))
	}
	return strings.Join(lines, " / "), blank
}

// check reads a table as w writes it, and fails the test if that gives other rows. It returns the refusal, if any.
func (w csvWriter) check(t *testing.T, dir string, names []string, rows [][]string, quotes string) error {
	t.Helper()
	file := "a.csv"
	if w.delimiter == "\t" {
		file = "a.tsv"
	}
	content := w.write(names, rows)
	r, err := Open(t.Context(), []string{write(t, dir, file, content)}, Options{Want: wantText, Quotes: quotes})
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	read, err := drain(t, r)
	want, blank := w.expected(names, rows)
	if got := show(r.Schema(), read); got != want || r.BlankRows() != blank || err != nil {
		t.Fatalf(
			"%q with --quotes %q:\ngot  %s, %d blank, %v\nwant %s, %d blank",
			content,
			quotes,
			got,
			r.BlankRows(),
			err,
			want,
			blank,
		)
	}
	return nil
}

// realFiles is what scripts/fixtures/writers.py wrote.
type realFiles struct {
	Names   []string
	Rows    [][]string
	Files   map[string]string
	Layouts map[string]string
}

func readRealFiles(t *testing.T) (real realFiles) {
	t.Helper()
	text, err := os.ReadFile("testdata/writers.json")
	if err == nil {
		err = json.Unmarshal(text, &real)
	}
	if err != nil {
		t.Fatal(err)
	}
	return real
}

func TestImitationsWriteWhatTheRealProgramsDo(t *testing.T) {
	real := readRealFiles(t)
	for _, w := range csvWriters {
		if got := w.write(real.Names, real.Rows); got != real.Files[w.name] && w.program() != "join" {
			t.Errorf("%s:\ngot  %q\nwant %q", w.name, got, real.Files[w.name])
		}
	}
}

func randomTable(random *rand.Rand, writable func(text string, last bool) string) (names []string, rows [][]string) {
	layouts := [][]string{{"text"}, {"id", "text"}, {"text", "id"}, {"text", "note"}, {"id", "text", "note"}}
	names = layouts[random.IntN(len(layouts))]
	// Each table has only some of the awkward pieces, since one that has them all is seldom ambiguous.
	pieces := []string{"a", "word", "é"}
	for _, piece := range []string{`"`, `"`, `\`, `\`, ",", ";", "\t", "\n", "\r", "\r\n", " "} {
		if random.IntN(2) == 0 {
			pieces = append(pieces, piece)
		}
	}
	for i := range 1 + random.IntN(6) {
		row := make([]string, len(names))
		for at, name := range names {
			for range random.IntN(5) {
				row[at] += pieces[random.IntN(len(pieces))]
			}
			row[at] = writable(row[at], at == len(names)-1)
			if name == "id" {
				row[at] = strconv.Itoa(i)
			}
		}
		rows = append(rows, row)
	}
	return names, rows
}

func TestRandomTablesGiveTheSameRowsOrARefusal(t *testing.T) {
	if testing.Short() {
		t.Skip("it is heavy, and starts no goroutine")
	}
	const tables = 200
	for i, w := range csvWriters {
		t.Run(w.name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(12, uint64(i)))
			dir := t.TempDir()
			accepted := 0
			for range tables {
				names, rows := randomTable(random, w.writable)
				if err := w.check(t, dir, names, rows, ""); err == nil {
					accepted++
				} else if !strings.Contains(err.Error(), "--quotes") {
					t.Fatalf("%q: the refusal does not name the flag: %v", w.write(names, rows), err)
				}
				err := w.check(t, dir, names, rows, w.quotes)
				if err != nil && !isBothSparksAndRs(w, names, rows) {
					t.Fatalf("%q with --quotes %s: %v", w.write(names, rows), w.quotes, err)
				}
			}
			t.Logf("%d of %d tables need no flag", accepted, tables)
			if accepted*100 < tables*w.floor {
				t.Errorf("that is under %d%%", w.floor)
			}
		})
	}
}

// A join writes tabs and line breaks as they are, so its file shows only lines. The refusal of a short line
// keeps the row beside it from being cut unseen. With --quotes none, every line that does not fit is an error row.
func TestRandomJoinedTablesWithTabsAndLineBreaks(t *testing.T) {
	if testing.Short() {
		t.Skip("it is heavy, and starts no goroutine")
	}
	join := csvWriter{name: "join tab", delimiter: "\t"}
	random := rand.New(rand.NewPCG(12, 0))
	dir := t.TempDir()
	lineEnding := regexp.MustCompile(`\r+\n`)
	outcomes := map[string]int{}
	const tables = 1500
	for range tables {
		names, rows := randomTable(random, func(text string, _ bool) string { return text })
		content := lineEnding.ReplaceAllString(join.write(names, rows), "\r\n")
		path := write(t, dir, "a.tsv", content)
		want, short := joinedLines(content, len(names))
		fits := !slices.ContainsFunc(
			want,
			func(row []string) bool { return row == nil || strings.Contains(row[0], "\t") },
		)
		for _, quotes := range []string{"", "none"} {
			got, err := readCells(t, path, quotes)
			switch {
			case err != nil && quotes == "" && strings.Contains(err.Error(), "--quotes"):
				outcomes["refused"]++
			case err != nil && strings.Contains(err.Error(), "one cell more"):
				outcomes["refused"]++
			case err == nil && reflect.DeepEqual(got, want) && (!short || quotes == "none"):
				outcomes["read with --quotes="+quotes]++
			case err == nil && quotes == "" && !fits && isQuotedTable(content, len(names)):
				outcomes["the same bytes as a quoted table"]++
			default:
				t.Errorf("%q with --quotes %q:\ngot  %q, %v\nwant %q", content, quotes, got, err, want)
			}
		}
	}
	t.Log(outcomes)
	if outcomes["read with --quotes="] < tables/2 || outcomes["the same bytes as a quoted table"] > tables/100 {
		t.Errorf("too few tables are read as lines: %v", outcomes)
	}
}

// joinedLines returns the cells of each line under the header, with nil for an error row.
func joinedLines(content string, width int) (rows [][]string, short bool) {
	fewest := math.MaxInt
	for _, line := range strings.Split(strings.ReplaceAll(content, "\r\n", "\n"), "\n")[1:] {
		cells := strings.Split(line, "\t")
		switch {
		case strings.TrimSpace(line) == "":
			continue
		case width == 1:
			cells = []string{line}
		case len(cells) < width:
			short = true
		}
		if len(cells) >= width && strings.TrimSpace(strings.Join(cells[width:], "")) == "" {
			fewest = min(fewest, len(cells))
		} else {
			cells = nil
		}
		rows = append(rows, cells)
	}
	// Some programs end every row with a delimiter, so blank cells that all the good rows have are no fault.
	for i, cells := range rows {
		rows[i] = nil
		if len(cells) == fewest {
			rows[i] = cells[:width]
		}
	}
	return rows, short
}

// readCells returns the cells of each row, with nil for an error row.
func readCells(t *testing.T, path, quotes string) (cells [][]string, _ error) {
	t.Helper()
	r, err := Open(t.Context(), []string{path}, Options{Want: wantText, Quotes: quotes})
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	rows, err := drain(t, r)
	for _, row := range rows {
		var texts []string
		for _, c := range r.Schema().Columns() {
			cell := rawCell(t, c, row)
			texts = append(texts, string(cell))
		}
		if row.Err != nil {
			texts = nil
		}
		cells = append(cells, texts)
	}
	return cells, err
}

// isQuotedTable reports whether each row of content has so many cells, quoted as RFC 4180 has it.
// If its lines are no table, only a program that quotes can be seen in those bytes.
func isQuotedTable(content string, width int) bool {
	const cell = `("([^"]|"")*"|[^"\t\n]*)`
	return regexp.MustCompile(
		fmt.Sprintf(`^((%s(\t%s){%d}|(\s|"\s*")*)[\r\n])*$`, cell, cell, width-1),
	).MatchString(
		content,
	)
}

// isBothSparksAndRs reports whether no flag can settle a table: its names are quoted, it has no row
// names, and its backslashes come in pairs or before a quote.
func isBothSparksAndRs(w csvWriter, names []string, rows [][]string) bool {
	if w.program() != "spark-quote-all" && w.program() != "write.table-no-row-names" {
		return false
	}
	content := w.write(names, rows)
	return strings.Contains(content, `\\`) &&
		!strings.Contains(strings.NewReplacer(`\\`, "", `\"`, "").Replace(content), `\`)
}

// Escapes and the quotes that settle them fall on either side of the window's edge.
func TestLongTablesOfEachWriter(t *testing.T) {
	if testing.Short() {
		t.Skip("it is heavy, and starts no goroutine")
	}
	real := readRealFiles(t)
	for _, w := range csvWriters {
		var rows [][]string
		for i := range 5000 {
			row := real.Rows[i%len(real.Rows)]
			rows = append(rows, []string{strconv.Itoa(i), w.writable(row[1], false), w.writable(row[2], true)})
		}
		if err := w.check(
			t,
			t.TempDir(),
			real.Names,
			rows,
			w.quotes,
		); err != nil &&
			!isBothSparksAndRs(w, real.Names, rows) {
			t.Errorf("%s: %v", w.name, err)
		}
	}
}
