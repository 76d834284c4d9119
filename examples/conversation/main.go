// Conversation holds a conversation for each line of standard input, and prints it
// as a line of JSON. A line has the user's messages, between tabs. The model answers
// each in turn, and sees what was said before. Many conversations share each pass
// over the weights, whichever turn they have reached.
//
//	printf 'Name a river.\tWhere does it end?\n' | go run ./examples/conversation
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"io"
	"log"
	"os"
	"strings"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pipeline"
)

var (
	modelName   = flag.String("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "a language model")
	temperature = flag.Float64("temperature", 0, "0 for greedy answers, and more to sample them")
)

// A conversation is the item that goes round the loop.
type conversation struct {
	Messages []sluice.Message `json:"messages"`
	Error    string           `json:"error,omitempty"`
	unasked  []string
}

// say adds a message.
func (c *conversation) say(role, content string) {
	c.Messages = append(c.Messages, sluice.Message{Role: role, Content: content})
}

// ask adds the user's next message, and reports whether there was one.
func (c *conversation) ask() bool {
	if len(c.unasked) == 0 {
		return false
	}
	c.say("user", c.unasked[0])
	c.unasked = c.unasked[1:]
	return true
}

type (
	turn   = pipeline.Turn[*conversation]
	answer = sluice.Result[turn, sluice.Completion]
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	model, err := sluice.Open(ctx, *modelName, sluice.Options{})
	if err != nil {
		return err
	}
	defer model.Close()
	task := sluice.Generation{MaxTokens: 64, Temperature: *temperature}
	return converse(ctx, model, task, 1024, os.Stdin, os.Stdout)
}

// converse has up to limit conversations under way at once.
func converse(ctx context.Context, m *sluice.Model, task sluice.Generation, limit int, r io.Reader, w io.Writer) error {
	p := pipeline.New()
	openings := pipeline.Source(p, "read", 0, func(_ *pipeline.Stage, emit func(*conversation) error) error {
		lines := bufio.NewScanner(r)
		for lines.Scan() {
			c := &conversation{unasked: strings.Split(lines.Text(), "\t")}
			c.ask()
			if err := emit(c); err != nil {
				return err
			}
		}
		return lines.Err()
	})

	body := func(turns *pipeline.Chan[turn]) *pipeline.Chan[answer] {
		return sluice.Stage(p, m, task, turns, func(t turn) sluice.Prompt {
			return sluice.Prompt{Messages: t.Value.Messages}
		})
	}
	// A turn that fails, say for its length, leaves the loop without coming here.
	next := func(_ context.Context, a answer) (*conversation, bool, error) {
		c := a.Input.Value
		c.say("assistant", a.Output.Text)
		return c, c.ask(), nil
	}
	lastAnswers := pipeline.Loop(p, "converse", openings, limit, body, next)

	out := json.NewEncoder(w)
	pipeline.Sink(p, "print", lastAnswers, func(_ context.Context, a answer) error {
		c := a.Input.Value
		if a.Err != nil {
			c.Error = a.Err.Error()
		}
		return out.Encode(c)
	})
	return p.Run(ctx)
}
