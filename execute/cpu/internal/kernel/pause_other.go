//go:build !amd64

package kernel

// Pause does nothing here. On amd64 it leaves a core to its other thread for a moment.
func Pause() {}
