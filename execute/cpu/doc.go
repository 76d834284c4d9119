// Package cpu is the device that runs a lane on the host's processor. [New] opens one.
//
// A device holds nothing but its settings, so it needs no closing, and is safe for
// concurrent use. Each runner on it has a pool of workers, which lasts until the runner
// is closed. A cancel lets the running operation finish, and drops those after it.
//
// An operation is divided into tasks that share no output, so the number of
// workers, and which of them takes a task, cannot change a result.
package cpu
