package gguf

import (
	"fmt"

	"github.com/sluice/sluice/internal/dtype"
)

// ggmlTypes names the types that a file gives by number.
var ggmlTypes = map[uint32]dtype.Type{
	0: dtype.F32, 1: dtype.F16, 30: dtype.BF16, 28: "F64", 43: "F8_E4M3",
	24: "I8", 25: "I16", 26: "I32", 27: "I64",
	2: dtype.Q40, 3: "Q4_1", 6: dtype.Q50, 7: "Q5_1", 8: dtype.Q80, 41: "Q1_0", 42: "Q2_0",
	10: "Q2_K", 11: "Q3_K", 12: dtype.Q4K, 13: dtype.Q5K, 14: dtype.Q6K, 15: "Q8_K",
	19: "IQ1_S", 29: "IQ1_M", 16: "IQ2_XXS", 17: "IQ2_XS", 22: "IQ2_S",
	18: "IQ3_XXS", 21: "IQ3_S", 20: "IQ4_NL", 23: "IQ4_XS",
	34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4", 40: "NVFP4",
}

func typeName(number uint32) string {
	if name, ok := ggmlTypes[number]; ok {
		return string(name)
	}
	return fmt.Sprintf("ggml type %d", number)
}
