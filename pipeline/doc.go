// Package pipeline runs typed stages, each on its own goroutines, joined by
// bounded channels. It owns their starting and stopping, the order of items,
// the cleaning up after a failure, and the account of where each stage's time
// went. In steady state it allocates nothing per item, except to ask one that
// is not a pointer for its failure or number, to release it, or to put it on an
// untyped channel.
//
// Add stages to a [Pipeline] with [Source], [Map], [Filter], [Reorder] and
// [Sink], or with [Pipeline.Go] for any other shape, then call [Pipeline.Run]
// once. A cycle of bounded channels can deadlock, so use [Loop] to send items
// through the same stages again. The rules below hold for every stage.
//
// # Ending
//
// A run ends when every stage has returned. The stages above close
// their output when they succeed. A free-form stage calls [Chan.Close] itself,
// and only when it has succeeded: a deferred Close would also run on failure,
// and tell the next stage that a cut stream is whole. A stage that succeeds
// must have read its input to the end, or the stage before it waits for ever.
//
// # Failure and cancellation
//
// The first error, panic or cancellation of Run's context cancels every
// stage's context. From then on [Chan.Send], [Chan.Recv] and [Credits.Acquire]
// return that cause at once, even where they would not have to wait, and a
// stage should return it. Whatever else a stage waits for, it must also watch
// [Stage.Context].
//
// A bad row need not fail the run. It can travel on in its place as a [Failer],
// which later stages recognise with [FailureOf].
//
// # Ownership
//
// An item has one owner at a time. Sending gives it away, whether or not the
// send succeeds, and receiving takes it. The function given to Map or Sink
// owns its input only if it returns nil. The pipeline calls Release, exactly
// once, on each [Releaser] that it drops:
//
//   - the item of a send that fails;
//   - the input of a function, such as Map's, that returns an error or panics;
//   - an item that Filter does not keep;
//   - items left inside Map, Reorder or Loop, or in a channel, when the run ends.
//
// Release may be called from any goroutine, and must not block. An item that
// wraps another, as a [Turn] does, passes the call on with [Release].
//
// # Time
//
// At each moment a stage is starved (waiting for input), blocked (waiting for
// room in its output or for credits) or busy (anything else). In a slow
// pipeline, the stages before the culprit are blocked and those after it are
// starved. [Pipeline.Stats] has the totals, and [Pipeline.Watch] each change.
//
// # go-streams
//
// [NewSource], [NewFlow] and [NewSink] make stages into a Source, a Flow and a
// Sink of github.com/reugn/go-streams, without importing it. A [Chain] runs them
// and keeps their error. To join a pipeline that you run yourself to untyped
// channels, use [NewInlet] and [NewOutlet].
//
// # Concurrency
//
// Build a pipeline from one goroutine, before Run. Stats and the methods of
// [Stage], [Chan], [Credits] and [Chain] are safe for concurrent use, except that
// Close must come after every Send on its channel has returned.
package pipeline
