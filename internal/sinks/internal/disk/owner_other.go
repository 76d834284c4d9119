//go:build !unix

package disk

import "io/fs"

// Chown has nothing to do where a file takes its rights from its folder.
func Chown(string, fs.FileInfo, fs.FileInfo) bool { return true }
