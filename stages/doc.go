// Package stages joins the parts of a job into a [pipeline.Pipeline]:
//
//	weights   request ─▶ load ─▶ decompress ─▶ upload ─┐
//	             ▲                                     │
//	             └────────── slot credits ◀─────┐      │
//	engine                        schedule ⇄ execute ◀─┘
//	                                  ⇅
//	rows      read ─▶ … ─▶ submit ─▶ queue ─▶ decode ─▶ sink ─▶ commit
//	           ▲                                         │
//	           └────────────── room for rows ◀───────────┘
//
// The weights and the engine are one pipeline, and each caller's rows another. They
// meet in a [Queue], so that a caller can stall or stop without harm to the others.
//
// It is wiring: the work is in the packages that it calls. Each function adds
// stages to a pipeline that has not started, and the pipeline's rules for
// failure and cancellation hold. What a stage was lent, such as a reader, a
// store or a sink, stays the caller's to close after the run.
//
// Programs use it through the root package.
package stages
