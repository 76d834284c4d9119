// Package prefetch decides where a model's weights stay, and brings the others to the
// device just before it needs them.
//
// A lane's weights are cut into units, which every pass uses in the same order. A unit is
// pinned on the device, cached in host memory, or streamed from disk. One that is not pinned
// passes through a slot on each pass, and the number of slots is the lookahead.
//
// # Plans
//
// [Choose] turns [Demands], which are a lane, a budget and optionally a [Policy], into a
// [Plan] by arithmetic alone. A plan can be stored as JSON, and [Adopt] binds it to a lane
// again. [Start] allocates a plan's memory as a [Store] and an [execute.Runner].
//
// # Stages
//
// Four functions add the stages to a pipeline. All four are needed, in this order:
//
//	Request     "preload" reads the weights that stay, and "request" then sends a Ticket
//	            for each other unit as a slot comes free.
//	Load        "load" reads a ticket's unit into its slot.
//	Decompress  "decompress" unpacks it, if the checkpoint is a pack.
//	Upload      "upload" takes it to the device. "embeddings", "experts" and "spill" read
//	            what a pass asks for as it runs.
//
// The result is the feed of [execute.Run], whose last wave ends all these stages. A stage
// of your own may stand between any two of the functions: see [Ticket]. One that keeps
// tickets back holds their slots, and when it holds them all, the run waits for it.
//
// # Concurrency and cancellation
//
// A Policy is a value, and a plan is not changed once it is returned, except by
// [Plan.ListTensors]. Add a store's stages from one goroutine, to one pipeline. The store's
// figures may be read from any goroutine at any time before [Store.Close].
//
// A cancel or a failure stops every stage. What was on its way is dropped, and its slot
// comes back. The store and the runner can then only be closed.
package prefetch
