//go:build amd64.v3

package cpu

// Architecture is not amd64 from GOAMD64=v3 on, where Go fuses its own multiplications and additions.
const Architecture = "amd64v3"
