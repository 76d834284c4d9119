package gguf

import (
	"fmt"
	"math"
	"slices"
)

// A ggmlType stores each row as blocks of so many values in so many bytes.
type ggmlType struct {
	number        uint32
	name          string
	values, bytes int64
}

var ggmlTypes = []ggmlType{
	{0, "F32", 1, 4}, {1, "F16", 1, 2}, {30, "BF16", 1, 2}, {28, "F64", 1, 8}, {43, "F8_E4M3", 1, 1},
	{24, "I8", 1, 1}, {25, "I16", 1, 2}, {26, "I32", 1, 4}, {27, "I64", 1, 8},
	{2, "Q4_0", 32, 18}, {3, "Q4_1", 32, 20}, {6, "Q5_0", 32, 22}, {7, "Q5_1", 32, 24}, {8, "Q8_0", 32, 34},
	{41, "Q1_0", 128, 18}, {42, "Q2_0", 64, 18},
	{10, "Q2_K", 256, 84}, {11, "Q3_K", 256, 110}, {12, "Q4_K", 256, 144}, {13, "Q5_K", 256, 176},
	{14, "Q6_K", 256, 210}, {15, "Q8_K", 256, 292},
	{19, "IQ1_S", 256, 50}, {29, "IQ1_M", 256, 56}, {16, "IQ2_XXS", 256, 66}, {17, "IQ2_XS", 256, 74},
	{22, "IQ2_S", 256, 82}, {18, "IQ3_XXS", 256, 98}, {21, "IQ3_S", 256, 110}, {20, "IQ4_NL", 32, 18},
	{23, "IQ4_XS", 256, 136}, {34, "TQ1_0", 256, 54}, {35, "TQ2_0", 256, 66},
	{39, "MXFP4", 32, 17}, {40, "NVFP4", 64, 36},
}

func typeName(number uint32) string {
	if i := slices.IndexFunc(ggmlTypes, func(t ggmlType) bool { return t.number == number }); i >= 0 {
		return ggmlTypes[i].name
	}
	return fmt.Sprintf("ggml type %d", number)
}

// Size is the bytes that a tensor of a ggml type takes, or 0 for an unknown type.
func Size(name string, shape []int) (int64, error) {
	values, row := int64(1), int64(1)
	for _, n := range shape {
		if row = int64(n); n < 0 || n > 0 && values > math.MaxInt64/64/row {
			return 0, fmt.Errorf("shape %v is impossible", shape)
		}
		values *= row
	}
	i := slices.IndexFunc(ggmlTypes, func(t ggmlType) bool { return t.name == name })
	if i < 0 {
		return 0, nil
	}
	t := ggmlTypes[i]
	if row%t.values != 0 {
		return 0, fmt.Errorf("rows of %d values are not whole %s blocks of %d", row, name, t.values)
	}
	return values / t.values * t.bytes, nil
}
