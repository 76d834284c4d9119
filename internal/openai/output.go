package openai

import (
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

type outputLine struct {
	ID       string         `json:"id"`
	CustomID jsontext.Value `json:"custom_id"`
	Response struct {
		StatusCode int    `json:"status_code"`
		RequestID  string `json:"request_id"`
		Body       any    `json:"body"`
	} `json:"response"`
	Error *fault `json:"error"`
}

type fault struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

// AppendLine appends one line of the output file, with its line break: a success
// with body, which is from [Request.Body], if failure is nil. customID is raw
// JSON. A string or a number is repeated, and anything else becomes null.
//
// A failure is written twice. OpenAI reports a bad request in the response's body
// and vLLM in the line's error, and a reader may look in only one.
func AppendLine(dst []byte, id string, customID, body []byte, failure error) []byte {
	line := outputLine{ID: "batch_req_" + id}
	if v := jsontext.Value(customID); (v.Kind() == '"' || v.Kind() == '0') && v.IsValid() {
		line.CustomID = v
	}
	line.Response.RequestID = "req_" + id
	// The body may have been on disk since it was made.
	if failure == nil && !jsontext.Value(body).IsValid() {
		failure = errors.New("the stored response is damaged: run this request again")
	}
	if failure == nil {
		line.Response.StatusCode = 200
		line.Response.Body = jsontext.Value(body)
	} else {
		line.Error = &fault{Message: failure.Error(), Type: "invalid_request_error", Code: "invalid_request"}
		line.Response.StatusCode = 400
		line.Response.Body = map[string]*fault{"error": line.Error}
	}
	return append(appendJSON(dst, line), '\n')
}

// appendJSON writes U+FFFD for bytes that are not UTF-8.
func appendJSON(dst []byte, v any) []byte {
	out, err := json.Marshal(v, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic("openai: " + err.Error()) // This package's types always have a JSON form.
	}
	return append(dst, out...)
}
