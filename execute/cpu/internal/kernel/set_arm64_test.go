package kernel

import "testing"

func TestInt8GivesTheRecordedBitsWithoutDotProducts(t *testing.T) { digestInt8(t, int8NEON(false)) }
