// Package job runs a task over a table's files, into an output that survives a crash.
//
// A job opens its input, compares its record with that of any earlier run, surveys its rows, joins
// the model's engine, and then runs the stages from read to commit. [Merge] joins the outputs of shards.
//
// Jobs may run concurrently, each with an output of its own. One that is cancelled keeps its finished rows.
package job
