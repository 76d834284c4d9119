package gguf

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/dtype"
	"github.com/sluice/sluice/internal/parsecost"
	"github.com/sluice/sluice/internal/tokenizer"
)

var le = binary.LittleEndian

// A sample is a file from the gguf package, to be spoilt.
type sample []byte

func fixture(t testing.TB, name string) sample {
	t.Helper()
	data, err := os.ReadFile("../../../testdata/gguf/" + name + ".gguf")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func (s sample) file() File {
	return File{"x.gguf", int64(len(s)), func(offset, length int64) io.Reader {
		return io.NewSectionReader(bytes.NewReader(s), offset, length)
	}}
}

func (s sample) open() (*Model, error) { return Open([]File{s.file()}, nil) }

func encode(values ...any) (b []byte) {
	for _, v := range values {
		if s, ok := v.(string); ok {
			b = append(le.AppendUint64(b, uint64(len(s))), s...)
		} else {
			b, _ = binary.Append(b, le, v)
		}
	}
	return b
}

// put overwrites what lies skip bytes after a name.
func (s sample) put(name string, skip int, values ...any) sample {
	s = slices.Clone(s)
	copy(s[bytes.Index(s, encode(name))+len(encode(name))+skip:], encode(values...))
	return s
}

// without spoils a name.
func (s sample) without(name string) sample {
	return bytes.Replace(s, encode(name), encode("_"+name[1:]), 1)
}

// with sets a key, and adds another that keeps the data aligned.
func (s sample) with(key string, k kind, values ...any) sample {
	s = s.without(key)
	entries := encode(slices.Concat([]any{key, k}, values, []any{"pad " + key, kindString})...)
	entries = append(entries, encode(strings.Repeat(" ", -(len(entries)+8)&31))...)
	return slices.Concat(s[:16], encode(le.Uint64(s[16:])+2), entries, s[24:])
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	llama := fixture(t, "llama")
	mixtral := fixture(t, "mixtral")
	gemma := fixture(t, "gemma3")
	start := func(values ...any) sample { return append(sample(Magic), encode(values...)...) }
	const norm, huge = "output_norm.weight", uint64(1) << 62
	for _, test := range []struct {
		file sample
		want string
	}{
		{nil, "truncated"},
		{sample("version https://git-lfs"), "git lfs pull"},
		{sample("ggjt and more"), "not a GGUF file"},
		{start(uint32(1)), "version 1"},
		{start(uint32(3 << 24)), "big-endian"},
		{start(uint32(3), huge, huge), "limit of 262144 tensors"},
		{start(uint32(3), uint64(0), huge), "metadata keys"},
		{start(uint32(3), uint64(0), uint64(1), huge), "over the limit of 256"},
		{start(uint32(3), uint64(0), uint64(2), "a", kindBool, true, "a", kindBool, true), `"a": it appears twice`},
		{llama[:2000], "truncated"},
		{llama[:len(llama)-40], "truncated"},
		{llama.with("a", kindString, 2*huge), `"a": truncated`},
		{llama.with("a", kindArray, kindInt64, huge), `"a": truncated`},
		{llama.with("a", kindArray, kindArray, uint64(1)), "values of type 9"},
		{llama.with("a", 13), "unknown type 13"},
		{llama.with("general.alignment", kindUint32, uint32(0)), "power of two"},
		{llama.put(norm, 0, uint32(5)), "5 axes"},
		{llama.put(norm, 4, huge), "impossible"},
		{llama.put(norm, 12, uint32(12)), "not whole Q4_K blocks"},
		{llama.put(norm, 16, uint64(1)), "not a multiple of 32"},
		{llama.put(norm, 16, uint64(32)), "overlaps"},
		{llama.put(norm, 16, huge), "truncated"},
		{bytes.Replace(llama, []byte("blk.1.attn_q"), []byte("blk.0.attn_q"), 1), "appears twice"},
		{llama.without(norm), `tensor "_utput_norm.weight" is not supported`},
		{mixtral.put("blk.0.ffn_up_exps.weight", 4, uint64(0), uint64(1), uint64(1<<30)), "limit of 262144 tensors"},
		{fixture(t, "split-00002-of-00003"), "must end in -00002-of-00003.gguf"},

		{llama.with("general.architecture", kindString, "mamba"), `"mamba" is not supported, only llama, qwen2`},
		{llama.with("general.type", kindString, "adapter"), "an adapter"},
		{llama.without("llama.block_count"), "lacks llama.block_count"},
		{llama.with("llama.block_count", kindString, "2"), "must be an integer, and is a string"},
		{llama.with("llama.attention.head_count", kindInt8, int8(-1)), "is -1, and must be positive"},
		{llama.with("llama.attention.causal", kindBool, false), "not causal"},
		{llama.with("llama.pooling_type", kindUint32, uint32(4)), "llama.pooling_type 4 is not supported"},
		{llama.with("llama.attention.value_length", kindUint32, uint32(4)), "value_length"},
		{llama.with("llama.rope.dimension_count", kindUint32, uint32(4)), "must be 2 F32 values"},
		{llama.with("llama.rope.scaling.type", kindString, "yarn"), "together with tensors"},
		{mixtral.with("llama.rope.scaling.type", kindString, "new"), `"new" RoPE scaling`},
		{gemma.with("gemma3.block_count", kindUint64, huge), "over the limit"},

		{llama.with("tokenizer.ggml.pre", kindString, "viking"), `pre-tokenizer "viking"`},
		{llama.without("tokenizer.ggml.pre"), `pre-tokenizer "default"`},
		{llama.with("tokenizer.ggml.model", kindString, "t5"), `tokenizer model "t5"`},
		{llama.with("tokenizer.ggml.normalizer.lowercase", kindBool, true), "lowercase is not supported"},
		{llama.with("prism.hadamard.version", kindUint32, uint32(1)), "Hadamard transform"},
		{fixture(t, "gemma4").with("gemma4.block_count", kindUint32, uint32(5)), "has 4 values, for 5 layers"},
		{llama.without("tokenizer.ggml.merges"), "lacks tokenizer.ggml.merges"},
		{llama.without("tokenizer.ggml.bos_token_id"), "does not say which"},
		{llama.put(tokensKey, 24, uint8(0xff)), "not UTF-8"},
		{mixtral.with("tokenizer.ggml.scores", kindArray, kindFloat32, uint64(0)), "a score"},
	} {
		if _, err := test.file.open(); err == nil || !strings.Contains(err.Error(), test.want) ||
			!strings.HasPrefix(err.Error(), "x.gguf: ") {
			t.Errorf("got error %v, want one with the file's name and %q", err, test.want)
		}
	}
}

func TestMetadataChangesTheFiles(t *testing.T) {
	mixtral, gemma := fixture(t, "mixtral"), fixture(t, "gemma3")
	for _, test := range []struct {
		file       sample
		name, want string
	}{
		{mixtral.with("tokenizer.ggml.eom_token_id", kindUint32, uint32(9)), "config.json", `"eos_token_id":[2,9]`},
		{
			mixtral.with("llama.rope.dimension_count", kindUint32, uint32(6)),
			"config.json",
			`"partial_rotary_factor":0.75`,
		},
		{mixtral.with("tokenizer.ggml.add_bos_token", kindBool, false), "tokenizer.json", `"single":[{"Sequence"`},
		{mixtral.with("tokenizer.ggml.model", kindString, "no_vocab"), "config.json", `"vocab_size":480`},
		{gemma.with("gemma3.pooling_type", kindUint32, uint32(2)), "1_Pooling/config.json", `"cls"`},
		{gemma.with("gemma3.pooling_type", kindUint32, uint32(3)), "1_Pooling/config.json", `"lasttoken"`},
		{gemma.with("gemma3.block_count", kindUint32, uint32(62)), "config.json", `"query_pre_attn_scalar":16`},
		{
			fixture(t, "gemma4").with("tokenizer.ggml.suppress_tokens", kindArray, kindInt32, uint64(1), int32(7)),
			"config.json",
			`"suppress_tokens":[7]`,
		},
	} {
		m, err := test.file.open()
		if err != nil {
			t.Fatal(err)
		}
		if text, err := fs.ReadFile(m.Files, test.name); !bytes.Contains(text, []byte(test.want)) {
			t.Errorf("%s lacks %s (error %v)", test.name, test.want, err)
		}
	}
}

func TestJoinedTensorsComeApartAndSpareLayersGo(t *testing.T) {
	s := fixture(t, "qwen35").with("qwen35.nextn_predict_layers", kindUint32, uint32(1))
	source := &source{shards: []File{s.file()}, byName: map[string]int{}}
	if err := source.addShard(0); err != nil {
		t.Fatal(err)
	}
	a, err := source.architecture()
	if err != nil {
		t.Fatal(err)
	}
	joined := Tensor{Name: "blk.0.ssm_beta_alpha.weight", Type: "F32", Shape: []int{8, 32}, Offset: 64, Bytes: 1024}
	got, err := a.rename([]Tensor{joined, {Name: "blk.3.nextn.enorm.weight"}}, nil)
	const name = "[{model.layers.0.linear_attn.in_proj_b.weight F32 [4 32] 0 64 512} " +
		"{model.layers.0.linear_attn.in_proj_a.weight F32 [4 32] 0 576 512}]"
	if err != nil || fmt.Sprint(got) != name || a.Config["num_hidden_layers"] != 3.0 {
		t.Errorf("got %v, %v layers and the error %v", got, a.Config["num_hidden_layers"], err)
	}
	joined.Shape[0]++
	if _, err := a.rename([]Tensor{joined}, nil); err == nil {
		t.Error("a joined tensor may have a row too many")
	}
}

func TestOtherTypesAreListedByName(t *testing.T) {
	for number, want := range map[uint32]string{20: "IQ4_NL", 99: "ggml type 99"} {
		m, err := fixture(t, "llama").put("output_norm.weight", 12, number).open()
		if err != nil ||
			!slices.ContainsFunc(
				m.Tensors,
				func(t Tensor) bool { return t.Name == "model.norm.weight" && t.Type == want },
			) {
			t.Errorf("no tensor of type %s (error %v)", want, err)
		}
	}
}

// The patterns must get past the tokenizer's limits on syntax and backtracking.
func TestEveryPreTokenizerLoads(t *testing.T) {
	for _, style := range byteLevelStyles {
		m, err := fixture(t, "llama").with("tokenizer.ggml.pre", kindString, strings.Fields(style.names)[0]).open()
		if err == nil {
			_, err = tokenizer.Load(m.Files)
		}
		if err != nil {
			t.Errorf("%s: %v", style.names, err)
		}
	}
}

// FuzzOpen demands that what opens has its tensors inside the file, and small
// files that are as long as they claim and are JSON.
func FuzzOpen(f *testing.F) {
	const size = 1 << 18 // what the fuzzer does not supply is filler, so that it works on the header
	for name := range strings.FieldsSeq("llama mixtral qwen2 qwen35moe gemma3 gemma4 gpt-oss phi3 gpt2 embedder") {
		s := fixture(f, name)
		_, tensors, _ := parse(s.file(), nil)
		f.Add([]byte(s[:tensors[0].Offset+64]))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s := sample(slices.Concat(data, make([]byte, size))[:size])
		m, err := s.open()
		if err != nil {
			return
		}
		for _, x := range m.Tensors {
			if want, err := dtype.Bytes(
				dtype.Type(x.Type),
				x.Shape,
			); err != nil || x.Bytes != want || x.Offset < 0 ||
				x.Offset+x.Bytes > size {
				t.Errorf("impossible tensor %+v", x)
			}
		}
		for _, leaf := range m.Files {
			text, err := fs.ReadFile(m.Files, leaf.Path)
			if err != nil || int64(len(text)) != leaf.Size ||
				strings.HasSuffix(leaf.Path, ".json") && !json.Valid(text) {
				t.Errorf("%s has %d of %d bytes, or is not JSON (error %v)", leaf.Path, len(text), leaf.Size, err)
			}
		}
	})
}

func TestAHeaderIsCountedBeforeItIsRead(t *testing.T) {
	mixtral := fixture(t, "mixtral")
	for name, file := range map[string]sample{
		"tensors":  slices.Concat(mixtral[:8], encode(uint64(maxTensors)), mixtral[16:]),
		"template": mixtral.with(templateKey, kindString, strings.Repeat("a", 1<<20)),
	} {
		if _, err := Open(
			[]File{file.file()},
			&parsecost.Counter{Limit: 1 << 20},
		); !errors.Is(
			err,
			parsecost.ErrOverBudget,
		) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	parsed := parsecost.Counter{Limit: 1 << 20}
	m, err := Open([]File{mixtral.file()}, &parsed)
	if err != nil || parsed.Held < int64(len(m.Tensors))*entryHeap {
		t.Errorf("got %v, with %d bytes counted", err, parsed.Held)
	}
}
