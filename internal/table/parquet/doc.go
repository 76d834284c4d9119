// Package parquet reads the rows of Parquet files value by value, in memory that is known
// beforehand and that no number in a damaged file can raise.
//
// [Survey] reads a file's footer, and gives the file a way to open its rows. Each reader of
// rows belongs to one goroutine, and starts none.
package parquet
