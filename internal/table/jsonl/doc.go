// Package jsonl reads rows that are JSON objects: one to a line, in an array, or indented.
// It also infers the Parquet types of JSON values.
//
// [Fields.Survey] reads a file through, and gives it a way to open its rows. Each reader of rows
// belongs to one goroutine, and starts none.
package jsonl
