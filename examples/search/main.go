// Search embeds a table, unless an earlier run has, and prints the rows that are
// nearest to each query.
//
//	go run ./examples/search 'how fast does it boil'
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"

	"github.com/sluice/sluice"
)

var (
	name  = flag.String("model", "sentence-transformers/all-MiniLM-L6-v2", "an embedding model")
	table = flag.String("table", "examples/reviews.csv", `a table with the column "text"`)
	index = flag.String("index", "vectors.parquet", "where its embeddings are kept")
)

type document struct {
	Text      string    `parquet:"text"`
	Embedding []float32 `parquet:"embedding,list"`
}

func main() {
	flag.Parse()
	if err := run(context.Background(), flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, queries []string) error {
	model, err := sluice.Open(ctx, *name, sluice.Options{})
	if err != nil {
		return err
	}
	defer model.Close()

	// A job continues where it stopped, and does nothing once it has finished.
	job := sluice.Job{Inputs: []string{*table}, Column: "text", Truncate: true, Output: *index}
	if _, err := model.Run(ctx, job, sluice.Embedding{}); err != nil {
		return err
	}
	documents, err := parquet.ReadFile[document](*index)
	if err != nil {
		return err
	}
	// A row that failed has no embedding.
	documents = slices.DeleteFunc(documents, func(d document) bool { return len(d.Embedding) == 0 })

	for query, err := range sluice.Stream(ctx, model, sluice.Embedding{}, slices.Values(queries), sluice.Text) {
		if err := errors.Join(err, query.Err); err != nil {
			return err
		}
		similarity := func(d document) float64 { return cosine(d.Embedding, query.Output) }
		slices.SortFunc(documents, func(a, b document) int { return cmp.Compare(similarity(b), similarity(a)) })
		fmt.Println(query.Input)
		for _, d := range documents[:min(3, len(documents))] {
			fmt.Printf("  %.3f  %s\n", similarity(d), strings.ReplaceAll(d.Text, "\n", " "))
		}
	}
	return nil
}

func cosine(a, b []float32) float64 {
	var ab, aa, bb float64
	for i := range a {
		ab += float64(a[i] * b[i])
		aa += float64(a[i] * a[i])
		bb += float64(b[i] * b[i])
	}
	return ab / math.Sqrt(aa*bb)
}
