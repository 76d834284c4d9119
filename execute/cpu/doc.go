// Package cpu is the device that runs a lane on the host's processor. [New] opens one.
//
// A device holds nothing but its settings, so it needs no closing, and is safe for
// concurrent use. Each runner on it has a pool of workers, which lasts until the runner
// is closed. A cancel lets the running phase finish, and drops those after it.
//
// A phase is operations that the workers can do without waiting for each other. It is divided
// into tasks that share no output, so the number of workers, and which of them takes a task,
// cannot change a result.
package cpu
