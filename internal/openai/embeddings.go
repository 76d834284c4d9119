package openai

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// MostInputs bounds the texts in one request for embeddings, whose results are all in memory at once.
const MostInputs = 256

// An Input is text or, if IDs is not nil, token ids.
type Input struct {
	Text string
	IDs  []int32
}

func (r *Request) setForEmbeddings(name string, v jsontext.Value) (err error) {
	switch name {
	case "model":
		r.Model, err = text(v)
	case "input":
		err = r.setInputs(v)
	case "encoding_format":
		format, _ := text(v)
		r.base64 = format == "base64"
		if !r.base64 && format != "float" {
			err = want(`"float" or "base64"`)
		}
	case "add_special_tokens":
		err = only(v, []string{"true"})
	default:
		if !slices.Contains(bookkeeping, name) {
			err = only(v, nil)
		}
	}
	return err
}

func (r *Request) setInputs(v jsontext.Value) error {
	inputs := slices.Values([]jsontext.Value{v})
	for first := range elements(v) {
		if kind := first.Kind(); kind == '"' || kind == '[' {
			inputs = elements(v)
		}
		break
	}
	for element := range inputs {
		if len(r.Inputs) == MostInputs {
			return fmt.Errorf("cannot hold more than %d texts: spread them over several lines", MostInputs)
		}
		input, err := readInput(element)
		if err != nil {
			return err
		}
		r.Inputs = append(r.Inputs, input)
	}
	return nil
}

func readInput(v jsontext.Value) (in Input, err error) {
	if v.Kind() == '"' {
		in.Text, err = text(v)
		return in, err
	}
	for element := range elements(v) {
		id, err := integer(element, 0, math.MaxInt32)
		if err != nil {
			return in, fmt.Errorf("has a token id that %w", err)
		}
		in.IDs = append(in.IDs, int32(id))
	}
	if in.IDs == nil {
		return in, want("a string or a list of one or more token ids")
	}
	return in, nil
}

// Embeddings returns the JSON of the response to a request for them.
func (r *Request) Embeddings(model string, embeddings [][]float32, tokens int) []byte {
	type item struct {
		Object    string `json:"object"`
		Index     int    `json:"index"`
		Embedding any    `json:"embedding"`
	}
	var out struct {
		Object string `json:"object"`
		Data   []item `json:"data"`
		Model  string `json:"model"`
		Usage  struct {
			Prompt int `json:"prompt_tokens"`
			Total  int `json:"total_tokens"`
		} `json:"usage"`
	}
	out.Object = "list"
	out.Model = model
	out.Usage.Prompt = tokens
	out.Usage.Total = tokens
	for i, embedding := range embeddings {
		out.Data = append(out.Data, item{"embedding", i, embedding})
		if r.base64 {
			data, _ := binary.Append(nil, binary.LittleEndian, embedding) // A list of numbers cannot fail.
			out.Data[i].Embedding = base64.StdEncoding.EncodeToString(data)
		}
	}
	return appendJSON(nil, out)
}
