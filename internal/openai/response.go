package openai

import (
	"bytes"
	"unicode/utf8"
)

// minLogprob is OpenAI's stand-in for the logarithm of zero, which JSON cannot spell.
const minLogprob = -9999

// A Result is what the model made of a request.
type Result struct {
	Text                       string
	Stopped                    bool // An end token or a stop string ended the text, and not the limit on tokens.
	PromptTokens, OutputTokens int
	// Thinks says that the model is one that thinks, so a chat's response has Reasoning and its count of tokens.
	Thinks          bool
	Reasoning       string
	ReasoningTokens int
	// If the request has Logprobs, these give each output token's bytes and log probability.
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
	// Reasoning is a *string, so that it can be absent or null.
	Reasoning any `json:"reasoning,omitzero"`
}

type tokenUsage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`

	Details map[string]int `json:"completion_tokens_details,omitzero"`
}

// Body returns the JSON of the chat.completion or text_completion object.
// created is in Unix seconds.
func (r *Request) Body(id, model string, created int64, result Result) []byte {
	c := completion{
		Created: created,
		Model:   model,
		Usage:   tokenUsage{Prompt: result.PromptTokens, Completion: result.OutputTokens},
	}
	c.Usage.Total = result.PromptTokens + result.OutputTokens
	sole := &c.Choices[0]
	sole.FinishReason = "length"
	if result.Stopped {
		sole.FinishReason = "stop"
	}
	logprobs := completionLogprobs
	if r.Chat {
		c.ID = "chatcmpl-" + id
		c.Object = "chat.completion"
		logprobs = chatLogprobs
		sole.Message = &message{Role: "assistant", Content: result.Text}
	} else {
		c.ID = "cmpl-" + id
		c.Object = "text_completion"
		sole.Text = &result.Text
	}
	if r.Chat && result.Thinks {
		var reasoning *string
		if result.Reasoning != "" {
			reasoning = &result.Reasoning
		}
		sole.Message.Reasoning = reasoning
		c.Usage.Details = map[string]int{"reasoning_tokens": result.ReasoningTokens}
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
		Bytes   []int   `json:"bytes"` // A []byte would be written as base64.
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
		Top      []map[string]float32 `json:"top_logprobs"` // The chosen token is always among these.
		Offsets  []int                `json:"text_offset"`
	}{Offsets: offsets(result.Tokens, result.Text)}
	for i, spelled := range result.Tokens {
		token := string(spelled)
		logprob := finite(result.Logprobs[i])
		out.Tokens = append(out.Tokens, token)
		out.Logprobs = append(out.Logprobs, logprob)
		out.Top = append(out.Top, map[string]float32{token: logprob})
	}
	return out
}

// offsets gives the character of text in which each token starts. The text is
// the tokens' bytes less what a stop string cut off, and may have fewer U+FFFD
// than they have broken bytes, so only the characters found in both are counted.
func offsets(tokens [][]byte, text string) []int {
	out := make([]int, len(tokens))
	joined := bytes.Join(tokens, nil)
	start, at, characters := 0, 0, 0
	for i, token := range tokens {
		for at < start {
			r, size := utf8.DecodeRune(joined[at:])
			if at+size > start {
				break
			}
			at += size
			if next, size := utf8.DecodeRuneInString(text); size > 0 && next == r {
				text = text[size:]
				characters++
			}
		}
		out[i] = characters
		start += len(token)
	}
	return out
}

func finite(logprob float32) float32 {
	if logprob > minLogprob {
		return min(logprob, 0)
	}
	return minLogprob
}
