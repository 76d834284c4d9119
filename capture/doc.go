// Package capture records the operations of a pass once, and replays them on later
// passes. A pass is hundreds of small operations, and on a GPU to launch them one by
// one can cost more than to run them. A replay never changes a result.
//
// An operation first runs eagerly, which warms it up. Each longest run of warm
// operations that the device can record then becomes a segment. The others are
// seams, which stay eager, each for a [Reason].
//
// A program makes a cache with [NewCache], and gives it to a runner of package execute
// with Runner.UseCache. [Cache.Counts] then says how often there was a replay or a seam,
// and Runner.Captured lists each segment and seam of a pass as a [Region]. The cache's
// other methods are the runner's to call.
//
// A [Cache] belongs to the goroutine that runs the waves, and others may read its
// counts only between them. It keeps nothing running, so a cancel has nothing to stop here.
package capture
