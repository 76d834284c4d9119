package openai

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/internal/decoding"
)

const (
	// Outside these, a temperature or its inverse overflows the kernels' float32.
	minTemperature = 1e-6
	maxTemperature = 1e6
	// Every output token is searched for every stop string.
	maxStops = 256
)

// bookkeeping lists the parameters that have no bearing on the result, whatever they hold.
var bookkeeping = []string{
	"cache_salt", "metadata", "priority", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
	"request_id", "safety_identifier", "service_tier", "session_id", "user",
}

// idle gives, for a parameter that is not supported, the values that ask for
// nothing, as canonical JSON. Client libraries write these unasked.
var idle = map[string][]string{
	"add_generation_prompt":         {`true`},
	"bad_words":                     {`[]`},
	"best_of":                       {`1`},
	"continue_final_message":        {`false`},
	"documents":                     {`[]`},
	"echo":                          {`false`},
	"frequency_penalty":             {`0`},
	"function_call":                 {`"none"`, `"auto"`},
	"functions":                     {`[]`},
	"include_reasoning":             {`true`},
	"include_stop_str_in_output":    {`false`},
	"length_penalty":                {`1`},
	"logit_bias":                    {`{}`},
	"min_p":                         {`0`},
	"min_tokens":                    {`0`},
	"modalities":                    {`["text"]`},
	"n":                             {`1`},
	"parallel_tool_calls":           {`true`, `false`},
	"presence_penalty":              {`0`},
	"response_format":               {`{"type":"text"}`},
	"return_token_ids":              {`false`},
	"return_tokens_as_token_ids":    {`false`},
	"skip_special_tokens":           {`true`},
	"spaces_between_special_tokens": {`true`},
	"stop_token_ids":                {`[]`},
	"store":                         {`false`},
	"stream":                        {`false`},
	"stream_options":                {`{}`},
	"suffix":                        {`""`},
	"tool_choice":                   {`"none"`, `"auto"`},
	"tools":                         {`[]`},
	"top_logprobs":                  {`0`},
	"use_beam_search":               {`false`},
}

// unsupported lists the other parameters of OpenAI and vLLM. An error names only those
// that are known, since any other key may be the user's own text.
var unsupported = []string{
	"allowed_token_ids", "audio", "chat_template", "dimensions", "guided_choice", "guided_grammar", "guided_json",
	"guided_regex", "prediction", "prompt_logprobs", "structured_outputs",
	"truncate_prompt_tokens", "verbosity", "web_search_options",
}

var errUnsupported = errors.New("is not supported: remove it")

// describe returns what an error of [Request.set] says of a parameter.
func describe(name string, err error) string {
	if errors.Is(err, errUnsupported) && idle[name] == nil && !slices.Contains(unsupported, name) {
		return "a parameter is not known for this url: remove it"
	}
	return fmt.Sprintf("parameter %q %v", name, err)
}

// set takes a parameter that is not null. Its error reads on from the parameter's name.
func (r *Request) set(name string, v jsontext.Value) (err error) {
	switch name {
	case "model":
		r.Model, err = text(v)
	case "messages":
		r.Messages, err = r.forChat(v, '[', "a list")
	case "chat_template_kwargs":
		r.TemplateArgs, err = r.forChat(v, '{', "an object")
	case "reasoning_effort":
		r.reasoningEffort, err = r.forChat(v, '"', "a string")
	case "prompt":
		err = r.setPrompt(v)
	case "max_tokens", "max_completion_tokens":
		err = r.setMaxTokens(v)
	case "temperature":
		t, ok := number(v)
		r.Temperature = math.Abs(t)
		if !ok || t != 0 && (t < minTemperature || t > maxTemperature) {
			err = want("0 or a number from 1e-6 to 1e6")
		}
	case "top_p":
		p, ok := number(v)
		r.TopP = p
		if !ok || p <= 0 || p > 1 {
			err = want("a number above 0 and up to 1")
		}
	case "top_k":
		var k int64
		k, err = integer(v, -1, math.MaxInt32)
		r.TopK = int(max(k, 0))
	case "repetition_penalty":
		p, ok := number(v)
		r.RepetitionPenalty = p
		if !ok || p < decoding.MinPenalty || p > decoding.MaxPenalty {
			err = want("a number from 1e-6 to 1e6")
		}
	case "seed":
		err = r.setSeed(v)
	case "stop":
		err = r.setStop(v)
	case "ignore_eos":
		r.IgnoreEOS, err = boolean(v)
	case "logprobs":
		err = r.setLogprobs(v)
	case "add_special_tokens": // A chat template writes its own special tokens.
		err = only(v, []string{strconv.FormatBool(!r.Chat)})
	default:
		if !slices.Contains(bookkeeping, name) {
			err = only(v, idle[name])
		}
	}
	return err
}

// only refuses every value but those allowed.
func only(v jsontext.Value, allowed []string) error {
	if allowed == nil {
		return errUnsupported
	}
	if canonical := v.Clone(); canonical.Canonicalize() == nil && slices.Contains(allowed, string(canonical)) {
		return nil
	}
	return fmt.Errorf("is not supported with this value: remove it, or pass %s", allowed[0])
}

func (r *Request) forChat(v jsontext.Value, kind jsontext.Kind, called string) ([]byte, error) {
	switch {
	case !r.Chat:
		return nil, fmt.Errorf("needs the url %s", chatURL)
	case v.Kind() != kind:
		return nil, want(called)
	}
	return bytes.Clone(v), nil
}

// templateArgs adds reasoning_effort to the chat template's variables, as vLLM does.
func (r *Request) templateArgs() []byte {
	if r.reasoningEffort == nil {
		return r.TemplateArgs
	}
	const name = "reasoning_effort"
	args := fmt.Appendf(nil, "{%q:%s", name, r.reasoningEffort)
	if r.TemplateArgs != nil {
		for other, v := range members(jsontext.Value(r.TemplateArgs)) {
			if other != name {
				args = append(appendJSON(append(args, ','), other), ':')
				args = append(args, v...)
			}
		}
	}
	return append(args, '}')
}

func (r *Request) setPrompt(v jsontext.Value) (err error) {
	if r.Chat {
		return fmt.Errorf("needs the url %s", completionURL)
	}
	v, err = solePrompt(v)
	if err != nil {
		return err
	}
	input, err := readInput(v)
	r.Prompt = input.Text
	r.PromptIDs = input.IDs
	return err
}

// solePrompt unwraps a list of one prompt. Any other prompt comes back as it is.
func solePrompt(v jsontext.Value) (jsontext.Value, error) {
	prompt := v
	found := false
	for element := range elements(v) {
		if kind := element.Kind(); kind != '"' && kind != '[' {
			return v, nil
		}
		if found {
			return nil, errors.New("is not supported as a list of several prompts: give each a line of its own")
		}
		prompt = element
		found = true
	}
	return prompt, nil
}

func (r *Request) setMaxTokens(v jsontext.Value) error {
	n, err := integer(v, 1, math.MaxInt32)
	if err != nil {
		return err
	}
	if r.MaxTokens != 0 && r.MaxTokens != int(n) {
		return errors.New("differs from the line's other limit: keep one of max_tokens and max_completion_tokens")
	}
	r.MaxTokens = int(n)
	return nil
}

func (r *Request) setSeed(v jsontext.Value) error {
	seed, err := strconv.ParseUint(string(v), 10, 64)
	if err != nil {
		signed, err := integer(v, math.MinInt64, math.MaxInt64)
		if err != nil {
			return want("an integer of up to 64 bits")
		}
		seed = uint64(signed)
	}
	r.Seed = &seed
	return nil
}

func (r *Request) setStop(v jsontext.Value) error {
	stops := elements(v)
	if v.Kind() != '[' {
		stops = slices.Values([]jsontext.Value{v})
	}
	for element := range stops {
		switch stop, err := text(element); {
		case err != nil:
			return want("a string or a list of strings")
		case stop == "":
			return errors.New("cannot hold an empty string")
		case len(r.Stop) == maxStops:
			return fmt.Errorf("cannot hold more than %d strings", maxStops)
		default:
			r.Stop = append(r.Stop, stop)
		}
	}
	return nil
}

func (r *Request) setLogprobs(v jsontext.Value) (err error) {
	if r.Chat {
		r.Logprobs, err = boolean(v)
		return err
	}
	// Here it counts the alternatives to list beside each chosen token.
	switch n, ok := number(v); {
	case ok && n == 0:
		r.Logprobs = true
		return nil
	case ok && n > 0:
		return errors.New("is not supported above 0: pass 0, which gives the chosen tokens without alternatives")
	}
	return want("0 or null for " + completionURL)
}
