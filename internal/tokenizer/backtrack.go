package tokenizer

import (
	"fmt"
	"math"

	"github.com/dlclark/regexp2/v2/syntax"
)

const (
	maxPatternBytes = 8 << 10
	// maxStackSlots fails a text, not the tokenizer. Each turn of a repeated
	// group takes a few slots, and a repeated character takes none.
	maxStackSlots = 1 << 22
	// unbounded stands for the length of a text in counting a pattern's ways.
	// maxWays allows one such factor and a few small ones, and not two.
	unbounded = 256
	maxWays   = 16 * unbounded
)

// checkPattern refuses a pattern that could backtrack for ever. A time limit on
// matching would make a row's result depend on the machine's load.
func checkPattern(pattern string) error {
	if len(pattern) > maxPatternBytes {
		return fmt.Errorf("pre-tokenizer pattern: it is over the limit of %d KiB", maxPatternBytes>>10)
	}
	tree, err := syntax.Parse(pattern, syntax.ParseOptions{RegexOptions: syntax.Multiline})
	if err != nil {
		return fmt.Errorf("pre-tokenizer pattern: %w", err)
	}
	if ways(tree.Root, false) > maxWays {
		return unsupported("pre-tokenizer pattern that may backtrack without end", pattern)
	}
	return nil
}

// ways bounds how many times over the matcher may go through n at one position.
// It comes back for another way only if something later may fail.
func ways(n *syntax.RegexNode, laterMayFail bool) float64 {
	counts := float64(min(n.N-n.M, unbounded-1) + 1) // A loop can repeat in this many ways.
	if repeatsCharacter(n) && laterMayFail {
		return counts
	}
	switch n.T {
	case syntax.NtLoop, syntax.NtLazyloop:
		laterMayFail = laterMayFail || n.M > 1
		// The required turns are taken even if they match nothing.
		turns := float64(max(n.M, 1))
		body := ways(n.Children[0], laterMayFail)
		if laterMayFail {
			return turns * counts * math.Pow(body, float64(n.N))
		}
		return body
	case syntax.NtConcatenate:
		product := 1.0
		for i := len(n.Children) - 1; i >= 0; i-- {
			product *= ways(n.Children[i], laterMayFail)
			laterMayFail = laterMayFail || !cannotFail(n.Children[i])
		}
		return product
	case syntax.NtAlternate:
		sum, most := 0.0, 1.0
		for _, child := range n.Children {
			w := ways(child, laterMayFail)
			sum = sum + w
			most = max(most, w)
		}
		if laterMayFail {
			return sum
		}
		return most
	case syntax.NtCapture, syntax.NtGroup, syntax.NtAtomic:
		// A balancing group, which has a second number, fails after its contents match.
		return ways(n.Children[0], laterMayFail || n.T == syntax.NtCapture && n.N != -1)
	case syntax.NtPosLook, syntax.NtNegLook: // What a look-around reads is read again.
		return ways(n.Children[0], true)
	case syntax.NtRef, syntax.NtBackRefCond, syntax.NtExprCond:
		return math.Inf(1)
	default:
	}
	return 1
}

// cannotFail may err towards false.
func cannotFail(n *syntax.RegexNode) bool {
	switch {
	case repeatsCharacter(n), n.T == syntax.NtLoop, n.T == syntax.NtLazyloop:
		return n.M == 0
	case n.T == syntax.NtAtomic:
		return cannotFail(n.Children[0])
	}
	return n.T == syntax.NtEmpty || n.T == syntax.NtUpdateBumpalong
}

func repeatsCharacter(n *syntax.RegexNode) bool {
	return n.IsOneloopFamily() || n.IsNotoneloopFamily() || n.IsSetloopFamily()
}
