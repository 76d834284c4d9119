// Package csv reads the rows of CSV and TSV files as people and programs write them.
//
// [Survey] finds a file's header, delimiter and quoting, refuses it if those are in doubt, and
// gives it a way to open its rows. Each reader of rows belongs to one goroutine, and starts none.
package csv
