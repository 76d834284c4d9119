package bench

// A shape is what a made-up checkpoint holds.
type shape interface {
	config() map[string]any
	// tensors lists the weights in the order of use.
	tensors() []tensor
}

var shapes = []struct {
	name string
	shape
}{
	{"135m", llama{576, 30, 9, 3, 1536, 49152, 8192, true, 0, 0}},
	{"360m", llama{960, 32, 15, 5, 2560, 49152, 8192, true, 0, 0}},
	{"hybrid-0.8b", hybrid{1024, 24, 8, 2, 16, 16, 3584, 248320, true, 0, 0, false}},
	{"1b", llama{2048, 16, 32, 8, 8192, 128256, 131072, true, 0, 0}},
	{"moe", llama{2048, 16, 32, 4, 768, 49152, 8192, true, 32, 4}},
	{"8b", llama{4096, 32, 32, 8, 14336, 128256, 131072, false, 0, 0}},
	{"14b", llama{4096, 60, 32, 8, 14336, 128256, 131072, false, 0, 0}},
	{"hybrid-35b", hybrid{2048, 40, 16, 2, 16, 32, 512, 248320, false, 256, 8, true}},
}

// Shapes names the shapes that [Synth] can write, smallest first: those of SmolLM2-135M and -360M,
// Qwen3.5-0.8B and Llama-3.2-1B, a mixture of 32 experts, Llama-3.1-8B, that with 60 layers, and
// Qwen3.6-35B-A3B in FP8.
func Shapes() []string {
	var names []string
	for _, m := range shapes {
		names = append(names, m.name)
	}
	return names
}

// A tensor is random values with a deviation or, if that is 0, copies of a constant.
type tensor struct {
	name  string
	shape []int
	distribution
	constant float64
}

func (t tensor) values() int64 {
	n := int64(1)
	for _, size := range t.shape {
		n *= int64(size)
	}
	return n
}

func (t tensor) bytes() int64 {
	if t.fp8 {
		return t.values()
	}
	return 2 * t.values()
}

// safetensorsType is the name of the tensor's type in a file's header.
func (t tensor) safetensorsType() string {
	if t.fp8 {
		return "F8_E4M3"
	}
	return "BF16"
}
