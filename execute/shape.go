package execute

// A Precision is the arithmetic that a lane runs in. Weights are always read as
// they are stored, and sums are always float32.
type Precision string

// The precisions.
const (
	// Auto keeps a 16-bit checkpoint's KV cache in 16 bits, and the inputs of its
	// products too where the device is faster for that.
	Auto    Precision = "auto"
	Float32 Precision = "f32" // Float32 keeps everything in float32.
	// BFloat16 is Auto, but also rounds float32 and float16 weights, and the KV cache,
	// to bf16 where the device is faster for that.
	BFloat16 Precision = "bf16"
	Int8     Precision = "int8" // Int8 is Auto, with both sides of each product rounded to 8 bits.
)

// Precisions lists them all.
var Precisions = []Precision{Auto, Float32, BFloat16, Int8}

// A Shape sizes the buffers of a job. The live counts of a wave may be smaller.
type Shape struct {
	Tokens     int `json:"tokens"`           // A wave has at most this many tokens.
	Sequences  int `json:"sequences"`        // At most this many of them need logits.
	Chunk      int `json:"chunk"`            // A span has at most this many tokens. It is a power of two.
	Candidates int `json:"candidates"`       // Top-k and top-p sampling hold this many tokens for each sample.
	Probes     int `json:"probes,omitempty"` // A sample asks for at most this many more log-probabilities.
	Recorded   int `json:"recorded"`         // Recordings hold at most this many operations. With 0, all are eager.
	// Adjustments is the most tokens whose logits one sample penalises, biases or bans.
	// Only a discrete device needs memory for them, so only there is it a limit.
	Adjustments int `json:"adjustments,omitempty"`
}

// A Role is what a tensor is to a step.
type Role string

// The roles.
const (
	Input      Role = "input"
	Parameter  Role = "parameter"
	Activation Role = "activation"
	State      Role = "state"
	Output     Role = "output"
)

// A Speed says what a weight costs on a device, in seconds: a product of n rows
// takes PerPass + n × PerToken for each weight.
type Speed struct {
	PerPass  float64 `json:"per_pass"`
	PerToken float64 `json:"per_token"`
}

// A Use is memory set aside for one purpose.
type Use struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

// Total is the sum of some uses.
func Total(uses []Use) (bytes int64) {
	for _, u := range uses {
		bytes += u.Bytes
	}
	return bytes
}
