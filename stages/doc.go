// Package stages takes rows through a model, and defines the tasks that it can do with them.
//
//	ReadTable ─▶ Render ─▶ Tokenize ─▶ Decode ─▶ a sink
//	               ▲                     ⇅         │
//	               │                   Queue       │
//	               │                     ⇅         │
//	               │                  Schedule ⇄ execute.Run
//	               └──────── room for rows ◀───────┘
//
// A [Task] says what is done with each row, and gives a [Spec] for one [Model]. A [Client] is one
// caller's rows under that spec. Clients join a [Queue], from which [Schedule] makes waves, so
// several callers can share the passes of one model. The program examples/compose makes all these calls.
//
// # Stages
//
// Each function that takes a pipeline adds stages to one that has not started, and the rules of
// package pipeline hold for them. A client's stages may be in another pipeline than [Schedule] is.
// The client can then stall, fail or be cancelled without harm to the others. What a stage was
// lent, such as a table, stays the caller's to close after the run.
//
// # Rows
//
// Every input becomes one [Row]. A row that fails has a [RowError], and later stages pass it on
// untouched. A row holds room in its queue, and its input, until it is released.
//
// # Concurrency
//
// A Model, a Format and a Queue are safe for concurrent use. A Spec serves one Client, and a Client one run.
package stages
