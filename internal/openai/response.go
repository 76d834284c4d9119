package openai

import (
	"bytes"
	"unicode/utf8"
)

// unlikely is OpenAI's stand-in for the logarithm of zero, which JSON cannot spell.
const unlikely = -9999

// A Result is what the model made of a request.
type Result struct {
	Text                       string
	Stopped                    bool // by an end token or a stop string, not by the limit on tokens
	PromptTokens, OutputTokens int
	// Each output token's bytes and log probability, if the request has Logprobs.
	Tokens   [][]byte
	Logprobs []float32
}

type completion struct {
	ID      string     `json:"id"`
	Object  string     `json:"object"`
	Created int64      `json:"created"`
	Model   string     `json:"model"`
	Choices [1]choice  `json:"choices"`
	Usage   tokenUsage `json:"usage"`
}

type choice struct {
	Index        int      `json:"index"`
	Message      *message `json:"message,omitzero"`
	Text         *string  `json:"text,omitzero"`
	Logprobs     any      `json:"logprobs"`
	FinishReason string   `json:"finish_reason"`
}

type message struct {
	Role    string  `json:"role"`
	Content string  `json:"content"`
	Refusal *string `json:"refusal"`
}

type tokenUsage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`
}

// Body returns the JSON of the chat.completion or text_completion object.
// created is in Unix seconds.
func (r *Request) Body(id, model string, created int64, result Result) []byte {
	c := completion{
		Created: created, Model: model,
		Usage: tokenUsage{result.PromptTokens, result.OutputTokens, result.PromptTokens + result.OutputTokens},
	}
	sole := &c.Choices[0]
	sole.FinishReason = "length"
	if result.Stopped {
		sole.FinishReason = "stop"
	}
	logprobs := completionLogprobs
	if r.Chat {
		c.ID, c.Object, logprobs = "chatcmpl-"+id, "chat.completion", chatLogprobs
		sole.Message = &message{Role: "assistant", Content: result.Text}
	} else {
		c.ID, c.Object, sole.Text = "cmpl-"+id, "text_completion", &result.Text
	}
	if r.Logprobs {
		sole.Logprobs = logprobs(result)
	}
	return appendJSON(nil, c)
}

func chatLogprobs(result Result) any {
	type entry struct {
		Token   string  `json:"token"`
		Logprob float32 `json:"logprob"`
		Bytes   []int   `json:"bytes"` // a []byte would be written as base64
		Top     []entry `json:"top_logprobs"`
	}
	var out struct {
		Content []entry  `json:"content"`
		Refusal *[]entry `json:"refusal"`
	}
	for i, token := range result.Tokens {
		e := entry{Token: string(token), Logprob: finite(result.Logprobs[i]), Bytes: make([]int, len(token))}
		for j, b := range token {
			e.Bytes[j] = int(b)
		}
		out.Content = append(out.Content, e)
	}
	return out
}

func completionLogprobs(result Result) any {
	out := struct {
		Tokens   []string             `json:"tokens"`
		Logprobs []float32            `json:"token_logprobs"`
		Top      []map[string]float32 `json:"top_logprobs"` // always includes the chosen token
		Offsets  []int                `json:"text_offset"`
	}{Offsets: offsets(result.Tokens, result.Text)}
	for i, spelled := range result.Tokens {
		token, logprob := string(spelled), finite(result.Logprobs[i])
		out.Tokens, out.Logprobs = append(out.Tokens, token), append(out.Logprobs, logprob)
		out.Top = append(out.Top, map[string]float32{token: logprob})
	}
	return out
}

// offsets gives the character of text in which each token starts. The text is
// the tokens' bytes less what a stop string cut off, and may have fewer U+FFFD
// than they have broken bytes, so only the characters found in both are counted.
func offsets(tokens [][]byte, text string) []int {
	out, joined := make([]int, len(tokens)), bytes.Join(tokens, nil)
	start, at, characters := 0, 0, 0
	for i, token := range tokens {
		for at < start {
			r, size := utf8.DecodeRune(joined[at:])
			if at+size > start {
				break
			}
			at += size
			if next, size := utf8.DecodeRuneInString(text); size > 0 && next == r {
				text, characters = text[size:], characters+1
			}
		}
		out[i], start = characters, start+len(token)
	}
	return out
}

func finite(logprob float32) float32 {
	if logprob > unlikely {
		return min(logprob, 0)
	}
	return unlikely
}
