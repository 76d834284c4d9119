// Package execute compiles a model for a device, and runs waves of tokens through it.
// It does not decide where weights are kept, or which tokens go together. Packages
// prefetch and stages do that, or a program can do it for itself.
//
// # From a checkpoint to a token
//
//  1. Package cpu or cuda opens a [Device].
//  2. [Compile] turns a step file, which describes a model family in Starlark, into a
//     [Lane] for one checkpoint, device and precision.
//  3. [Lane.Cut] divides the lane's matrices into units, which are read and lent
//     together. The result is a [Pass].
//  4. [Pass.NewRunner] allocates the memory for waves of some [Shape].
//     [Pass.Needs] says beforehand how much that is.
//  5. [Runner.Run] takes a [Wave] through the pass, and returns a [Choice] for each
//     [Sample] in it. It asks [Weights] for each unit as it needs it.
//
// [Run] does the last step as a stage of a pipeline.
//
// Nothing reads a weight before step 4. Each way in which a model can fail to compile
// has an error type of its own, such as [UnboundError], for use with [errors.As].
//
// With one checkpoint, precision and device, a token's result does not depend on the
// size of the units, on the shape, or on what else is in its wave.
//
// # Concurrency and cancellation
//
// A Device is safe for concurrent use. So are a Lane and a Pass, which never change.
// A [Runner] belongs to one goroutine, except where a method says otherwise.
//
// [Runner.Abort], or a cancel of the pipeline that has [Run], stops a wave in the middle
// of its pass. Every [Lease] is still given back, and the runner can then only be closed.
package execute
