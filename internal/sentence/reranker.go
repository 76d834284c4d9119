package sentence

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/layout"
)

// A Reranker is how a cross-encoder's logit becomes a pair's score.
type Reranker struct {
	Model
	Sigmoid bool // Without it, the score is the logit itself.
}

// LoadReranker reads a cross-encoder's files.
func LoadReranker(s Source) (*Reranker, error) {
	m, err := s.load(reranker)
	if err != nil {
		return nil, err
	}
	r := &Reranker{Model: m}
	if s.Legacy {
		r.Input = Input{}
	} else if err := r.readModules(s); err != nil {
		return nil, err
	}
	nested, _ := s.Config["sentence_transformers"].(map[string]any)
	recent, _ := nested["activation_fn"].(string)
	old, _ := s.Config["sbert_ce_default_activation_function"].(string)
	name := cmp.Or(r.own.Activation, recent, old, "torch.nn.Sigmoid")
	r.Sigmoid = strings.HasSuffix("."+name, ".Sigmoid")
	known := r.Sigmoid || strings.HasSuffix("."+name, ".Identity")
	if !known || !strings.HasPrefix(name, "torch.") && !s.Legacy {
		return nil, fmt.Errorf("the cross-encoder's activation %.80q is not supported", name)
	}
	return r, nil
}

func (r *Reranker) readModules(s Source) (err error) {
	for i, m := range r.modules {
		if i > 0 || !m.is("Transformer", s) || m.Path != "" {
			return fmt.Errorf("%s: the module %.80q in %.80q is not supported there: a reranker is one Transformer",
				layout.Modules, m.Type, m.Path)
		}
	}
	r.Input.Prompt, err = r.prompt("")
	return err
}
