//go:build unix && !linux

package filehash

import "os"

// askServer does nothing, since only Linux has a call to refresh a network file's attributes.
func askServer(*os.File) {}
