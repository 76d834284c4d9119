//go:build !unix

package access

import "io/fs"

// chown has nothing to do where a file takes its rights from its folder.
func chown(string, fs.FileInfo, fs.FileInfo) bool { return true }
