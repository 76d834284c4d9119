// Package notes carries what Arrow, pandas and Hugging Face's datasets say about the columns
// of Parquet files, beyond their Parquet types, from a table's inputs to its output.
//
// One goroutine gathers the notes while a table is opened. After that, any may read them.
package notes
