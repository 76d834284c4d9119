package execute

import "github.com/sluice/sluice/internal/device"

// A Device has memory and runs operations. The packages cpu and cuda open one.
type Device = device.Device

// A Wave is the tokens of one pass, without padding.
type Wave = device.Wave

// A Sample asks for the choice of one token, or for the log-probabilities of given ones.
type Sample = device.Sample

// A Choice is the result of a [Sample].
type Choice = device.Choice
