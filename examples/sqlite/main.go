// Sqlite summarises the rows of a SQLite table that have no summary yet, so a run
// that is stopped can be run again. A new database gets a few rows to start with.
//
//	cd examples/sqlite && go run . reviews.db
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"log"
	"log/slog"
	"os"
	"os/signal"

	_ "modernc.org/sqlite"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pipeline"
)

const (
	schema = `
		PRAGMA journal_mode = WAL;
		CREATE TABLE IF NOT EXISTS reviews (id INTEGER PRIMARY KEY, text TEXT NOT NULL, summary TEXT, error TEXT);
		INSERT INTO reviews (text) SELECT * FROM (VALUES
			('The kettle boils a litre in three minutes, but its lid rattles.'),
			('The soles began to peel after six weeks of easy runs.')
		) WHERE NOT EXISTS (SELECT * FROM reviews);`
	template = "Summarise in one line: {{text}}"
)

type review struct {
	id   int64
	text string
}

type summary = sluice.Result[review, sluice.Completion]

func main() {
	name := flag.String("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "a language model")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("pass the path of a database")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, *name, flag.Arg(0), sluice.Options{Logger: slog.Default()}); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, name, path string, o sluice.Options) (err error) {
	db, err := sql.Open("sqlite", path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return err
	}
	model, err := sluice.Open(ctx, name, o)
	if err != nil {
		return err
	}
	defer model.Close()

	p := pipeline.New()
	reviews := pipeline.Source(p, "select", 0, func(s *pipeline.Stage, emit func(review) error) error {
		return unsummarised(s.Context(), db, emit)
	})
	summaries := sluice.Stage(p, model, sluice.Generation{MaxTokens: 32}, reviews, func(r review) sluice.Prompt {
		return sluice.Prompt{Text: r.text, Template: template}
	})
	pipeline.Sink(p, "update", summaries, func(ctx context.Context, s summary) (err error) {
		if s.Err != nil {
			_, err = db.ExecContext(ctx, `UPDATE reviews SET error = ? WHERE id = ?`, s.Err.Error(), s.Input.id)
		} else {
			_, err = db.ExecContext(ctx, `UPDATE reviews SET summary = ? WHERE id = ?`, s.Output.Text, s.Input.id)
		}
		return err
	})
	return p.Run(ctx)
}

// unsummarised reads only as fast as emit takes rows. In WAL mode, the updates do not wait for it.
func unsummarised(ctx context.Context, db *sql.DB, emit func(review) error) (err error) {
	const query = `SELECT id, text FROM reviews WHERE summary IS NULL AND error IS NULL ORDER BY id`
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rows.Close()) }()
	for rows.Next() {
		var r review
		if err := rows.Scan(&r.id, &r.text); err != nil {
			return err
		}
		if err := emit(r); err != nil {
			return err
		}
	}
	return rows.Err()
}
