// Package engine keeps models loaded within a budget, for the jobs, streams and stages that call on them.
//
// A [Model] is an open checkpoint. Each use of it is a [Call], which runs on one of the model's lanes.
// The calls on a lane share a queue and a load: the weights in memory, and the pipeline of prefetch,
// schedule and execute stages that takes their rows through them. A [Budget] divides its memory
// among the loads, and has them planned again when a call comes that they do not suit.
//
// A Model and a Budget are safe for concurrent use. A Call belongs to one goroutine. Cancelling
// a call ends its own waits, and stops a loading only if no other call is waiting for that.
package engine
