package main

import (
	"database/sql"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice"
)

const tiny = "../../testdata/models/gqa"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestEachRowIsSummarisedOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "reviews.db")
	done := func() (rows int64) {
		err := run(t.Context(), tiny, path, sluice.Options{Stats: func(s sluice.Stats) { rows = s.Rows }})
		if err != nil {
			t.Fatal(err)
		}
		return rows
	}
	first := done()
	db := must(sql.Open("sqlite", path))
	defer func() { _ = db.Close() }()
	must(db.Exec(`INSERT INTO reviews (text) VALUES (?)`, strings.Repeat("too long ", 1000)))
	must(
		db.Exec(
			`WITH n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 100) ` +
				`INSERT INTO reviews (text) SELECT 'Review ' || i FROM n`,
		),
	)
	if second, third := done(), done(); first != 2 || second != 101 || third != 0 {
		t.Errorf("three runs did %d, %d and %d rows", first, second, third)
	}

	model := must(sluice.Open(t.Context(), tiny, sluice.Options{}))
	defer model.Close()
	for _, id := range []int{1, 3, 50, 103} {
		var text, summary, failure string
		row := db.QueryRow(`SELECT text, ifnull(summary, ''), ifnull(error, '') FROM reviews WHERE id = ?`, id)
		if err := row.Scan(&text, &summary, &failure); err != nil {
			t.Fatal(err)
		}
		alone := slices.Values([]string{strings.Replace(template, "{{text}}", text, 1)})
		for want, err := range sluice.Stream(t.Context(), model, sluice.Generation{MaxTokens: 32}, alone, sluice.Text) {
			if err != nil || summary != want.Output.Text || strings.Contains(failure, "--max-context") != (id == 3) {
				t.Errorf("row %d has %q and the error %q; alone it gives %+v, %v",
					id, summary, failure, want.Output, err)
			}
		}
	}
}
