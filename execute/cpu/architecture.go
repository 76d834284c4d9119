//go:build !amd64.v3

package cpu

import "runtime"

// Architecture names the code that Go compiles, as far as that decides the bits of a result.
const Architecture = runtime.GOARCH
