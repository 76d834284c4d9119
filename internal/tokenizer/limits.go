package tokenizer

import (
	"bytes"
	"fmt"
)

// Limits on a tokenizer's files, whose own sizes the loader bounds.
const (
	maxIDs        = 1 << 22 // This is sixteen times the largest vocabulary in common use.
	maxMerges     = 1 << 23
	maxTokenBytes = 1<<16 - 1
	maxVocabBytes = 1 << 28
	maxPieceBytes = 1 << 10 // A text is compared with a Unigram token at every position.
	maxWordChars  = 1 << 10 // WordPiece may be asked to cut up a word this long.

	maxMembers         = 64       // This bounds the members of tokenizer.json, and of its model.
	maxValueBytes      = 32 << 20 // This bounds a member other than the vocabulary and merges.
	maxValues          = 1 << 21  // This bounds a config or the added tokens, of which speech models have 65,536.
	maxComponentValues = 1 << 14

	maxAddedBytes    = 1 << 10 // A text is compared with an added token at every position.
	maxAllAddedBytes = 8 << 20
	maxNamed         = 1 << 10 // Each named token is a variable of the chat template.
	maxAffixes       = 256
	maxSteps         = 32 // This bounds the normalizer, and the pre-tokenizer.
	maxGrowth        = 64 // Each of those two may make a text this many times as long.
)

// checkValues refuses JSON that may hold more than most values. It counts the
// marks that come before one, even in strings, which is quick and never too few.
func checkValues(text []byte, most int) error {
	if bytes.Count(text, []byte(","))+bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > most {
		return fmt.Errorf("it is over the limit of %d values", most)
	}
	return nil
}

// checkLimits refuses what is small in the files and large when it is applied.
func (s *spec) checkLimits() error {
	if len(s.named) > maxNamed {
		return fmt.Errorf("%s: it names more than %d tokens", configName, maxNamed)
	}
	total := 0
	for _, a := range s.added {
		total += len(a.Content)
		if len(a.Content) > maxAddedBytes || total > maxAllAddedBytes {
			return fmt.Errorf("%s or %s: added token %.40q is over the limit of %d KiB for one or %d MiB for all",
				fileName, configName, a.Content, maxAddedBytes>>10, maxAllAddedBytes>>20)
		}
	}
	for i, part := range []*component{s.normalizer, s.preTokenizer} {
		steps := part.flatten()
		growth := 1.0
		for _, c := range steps {
			growth *= c.growth()
		}
		if len(steps) > maxSteps || growth > maxGrowth {
			return fmt.Errorf("%s: the %s has more than %d steps, or can make a text more than %d times as long",
				fileName, []string{"normalizer", "pre-tokenizer"}[i], maxSteps, maxGrowth)
		}
	}
	return nil
}

// growth is the most bytes that a step makes of one.
func (c *component) growth() float64 {
	switch c.Type {
	case "NFC", "NFD", "BertNormalizer":
		return 3
	case "NFKC", "NFKD":
		return 11
	case "Lowercase":
		return 1.5
	case "Precompiled":
		m, _ := splitCharsmap(c.Charsmap) // One that is damaged is refused later.
		return float64(max(1, m.longestText()))
	case "Prepend":
		return float64(1 + len(c.Prepend))
	case "Replace":
		least := max(1, len(c.Pattern.String), leastRun(c.Pattern.Regex))
		return max(1, float64(len(c.Content))/float64(least))
	case "Metaspace":
		return float64(1 + len(c.Replacement))
	case "ByteLevel": // It puts a space in front, and makes two bytes of each.
		return 4
	}
	return 1
}
