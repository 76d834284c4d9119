// Package sinks writes rows to a Parquet file, a JSON Lines file or a folder of Parquet
// parts, so that a program that is killed and run again continues where it stopped.
//
// [Open] returns a [Writer] for a program's own records. [Write] is the pipeline stage
// that feeds a channel to a Writer, or to any other [Sink], and commits now and then.
// A [Publisher] puts the finished files somewhere other than the local file system.
// Those are all that most programs need. [Claim], [Output] and [Piece] are the lower
// layer, which Sluice's jobs use: there every row of a table gets a result, in any order.
//
// # How rows are kept
//
// A row's values go first to a journal in a local work folder, OUTPUT.sluice/. The output
// is assembled from the journal and from a second reading of the input table, if there is
// one: a file at the end, or a folder's parts at every commit. Its columns are the kept
// ones of the table, the row's number if that is asked for, the values, and then "error".
// A file appears whole or not at all, and its bytes do not depend on when the program
// committed or how often it was killed.
//
// Each file has a receipt, which says what wrote it and which rows it has. A Parquet
// file has that in its footer, and a JSON Lines file in a hidden file beside it.
//
// # Concurrency and cancellation
//
// The methods of a Writer may be called from any goroutine. A lock on the work folder
// keeps a second writer out. Only the stages that Write adds have goroutines.
//
// A cancel can cut short the making of the output's files, but never the saving of rows
// in the journal. The next run makes the files that are missing.
package sinks
