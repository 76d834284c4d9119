package cpu

import (
	"math"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

var (
	lowest     = float32(math.Inf(-1))
	lowestWord = slices.Repeat([]float32{lowest}, 64)
)

func planPick(p *processor, key device.Key) plan {
	chosen := planRows(p, key)
	chosen.scratch = device.SampleTile
	return chosen
}

// A picker chooses one row's token from logits that arrive a tile at a time.
type picker struct {
	*device.Choice
	*device.Sample
	set        *kernel.Set
	vocabulary int
	candidates []device.Candidate // empty unless top-k or top-p applies
	weights    []float32          // scratch for a tile
	probed     []float32
	ahead      []device.Adjustment // those of the tokens that are still to be folded
}

func pick(l *launch, task int, scratch []float32) {
	from := &l.Sampler
	choices := device.View[device.Choice](from.Choices.Host())
	candidates := device.View[device.Candidate](from.Candidates.Host())
	for row, end := share(l.Rows, rowTasks(l), task); row < end; row++ {
		draw := &l.Wave.Samples[row]
		p := picker{&choices[row], draw, l.set, from.Vocabulary, candidates[row*from.MaxCandidates:][:draw.MaxCandidates(from.Vocabulary)], scratch, nil, nil}
		done, _ := device.FindAdjustment(draw.Adjustments, int32(from.First))
		p.ahead = draw.Adjustments[done:]
		if len(draw.Probes) > 0 {
			p.probed = rowsOf(from.Probed).Row(row, len(draw.Probes))
		}
		if from.First == 0 {
			*p.Choice = device.Choice{Logit: lowest, Max: lowest, Best: lowest, Floor: -math.MaxFloat32}
			for i := range p.probed {
				p.probed[i] = lowest
			}
		}
		logits := l.a.Row(row, l.A.Width)
		for i := 0; i < len(logits); i += device.SampleTile {
			p.fold(from.First+i, logits[i:min(i+device.SampleTile, len(logits))])
		}
		if from.First+len(logits) == from.Vocabulary {
			p.finish()
		}
	}
}

// fold takes in the logits of the tokens from first on.
func (p *picker) fold(first int, logits []float32) {
	top := p.set.Max(logits)
	weights := p.weights[:len(logits)]
	// Max passes over NaN and e^-∞ is an ordinary zero, so neither would show a
	// fault. A logit whose square overflows is as good as infinite, and a target
	// that the head leaves out has no logit at all.
	if !(p.set.SumSquares(logits) <= math.MaxFloat32) || p.Forced && int(p.Target) >= p.vocabulary {
		p.Sum = math.NaN()
		return
	}
	if top > p.Max {
		p.Max, p.Sum = top, p.Sum*math.Exp(float64(p.Max-top))
	}
	p.Sum += float64(p.set.ExpSum(weights, logits, p.Max, 1))
	for i, token := range p.Probes {
		if at := int(token) - first; at >= 0 && at < len(logits) {
			p.probed[i] = logits[at]
		}
	}
	if p.Forced {
		if i := int(p.Target) - first; i >= 0 && i < len(logits) {
			p.Token = p.Target
			p.Logit = logits[i]
		}
		return
	}
	if p.adjust(first, logits) {
		top = p.set.Max(logits)
	}
	if p.Mask != nil {
		top = p.mask(first, logits)
	}
	if top == lowest {
		return
	}
	if top > p.Best {
		if p.Temperature > 0 {
			p.ScaledSum *= math.Exp(float64(p.Best-top) / float64(p.Temperature))
		} else {
			p.Token = int32(first + slices.Index(logits, top))
			p.Logit = top
		}
		p.Best = top
	}
	if p.Temperature == 0 {
		return
	}
	heated := float64(p.set.ExpSum(weights, logits, p.Best, min(1/p.Temperature, math.MaxFloat32)))
	p.ScaledSum += heated
	if len(p.candidates) > 0 {
		p.keep(first, logits, top)
		return
	}
	// A reservoir of one: the tile takes over with its share of the weight so far.
	target := p.uniform(first) * p.ScaledSum
	for i := 0; i < len(logits) && target < heated && target >= 0; i++ {
		if weights[i] > 0 {
			p.Token = int32(first + i)
			p.Logit = logits[i]
			target -= float64(weights[i])
		}
	}
}

// adjust applies the adjustments that fall in a tile, and reports whether there were any.
func (p *picker) adjust(first int, logits []float32) (changed bool) {
	for len(p.ahead) > 0 && int(p.ahead[0].Token) < first+len(logits) {
		a := &p.ahead[0]
		p.ahead = p.ahead[1:]
		// An earlier tile that was not finite leaves its adjustments behind.
		if at := int(a.Token) - first; at >= 0 {
			a.Original = logits[at]
			logits[at] = a.Apply(a.Original)
			changed = true
		}
	}
	return changed
}

// mask lowers the logits of the tokens that may not be chosen, and returns the largest of the rest.
func (p *picker) mask(first int, logits []float32) float32 {
	for at := 0; at < len(logits); at += 64 {
		var allowed uint64
		if word := (first + at) / 64; word < len(p.Mask) {
			allowed = p.Mask[word]
		}
		if allowed == 0 { // as most words are, outside a string
			copy(logits[at:], lowestWord)
			continue
		}
		for rest := ^allowed; rest != 0 && at+bits.TrailingZeros64(rest) < len(logits); rest &= rest - 1 {
			logits[at+bits.TrailingZeros64(rest)] = lowest
		}
	}
	return p.set.Max(logits)
}

// keep lists the tokens that top-k and top-p may still allow.
func (p *picker) keep(first int, logits []float32, top float32) {
	if p.TopK == 0 {
		// Tokens this unlikely sum to less than 1 - TopP, even if every token is one.
		p.Floor = p.Best + p.Temperature*float32(math.Log(float64(1-p.TopP)/float64(p.vocabulary)))
	}
	if top < p.Floor {
		return
	}
	for i, logit := range logits {
		if logit >= p.Floor {
			if int(p.Kept) == len(p.candidates) {
				p.Floor = p.rank()[p.TopK-1].Logit
			}
			p.candidates[p.Kept] = device.Candidate{Token: int32(first + i), Logit: logit}
			p.Kept++
		}
	}
}

// rank sorts the candidates, likeliest first, and drops those past the top k.
func (p *picker) rank() []device.Candidate {
	slices.SortFunc(p.candidates[:p.Kept], func(a, b device.Candidate) int {
		switch {
		case a.Logit > b.Logit:
			return -1
		case a.Logit < b.Logit:
			return 1
		}
		return int(a.Token - b.Token)
	})
	if p.TopK > 0 {
		p.Kept = int32(min(int(p.Kept), p.TopK))
	}
	return p.candidates[:p.Kept]
}

func (p *picker) finish() {
	if len(p.candidates) > 0 {
		p.drawCandidate()
	}
	if at, adjusted := device.FindAdjustment(p.Adjustments, p.Token); adjusted && p.Logit > lowest {
		p.Logit = p.Adjustments[at].Original
	}
	logSum := math.Log(p.Sum)
	p.Logprob = float32(float64(p.Logit-p.Max) - logSum)
	for i, logit := range p.probed {
		p.probed[i] = float32(float64(logit-p.Max) - logSum)
	}
}

// drawCandidate applies temperature, then top-k, then top-p, as transformers does.
func (p *picker) drawCandidate() {
	// The last floor is the highest, and makes the list much shorter to sort.
	p.drop(func(c device.Candidate) bool { return c.Logit < p.Floor })
	if p.TopK == 0 {
		p.dropTail()
	}
	ranked := p.rank()
	// reach goes down the list until the weights pass a target.
	reach := func(target float64) (count int, sum float64) {
		for ; count < len(ranked) && sum <= target; count++ {
			sum += math.Exp(-p.depth(ranked[count]))
		}
		return count, sum
	}
	total := p.ScaledSum
	if p.TopK > 0 {
		_, total = reach(math.Inf(1))
	}
	if p.TopP > 0 {
		_, total = reach(float64(p.TopP) * total)
	}
	if count, _ := reach(p.uniform(0) * total); count > 0 {
		p.Token, p.Logit = ranked[count-1].Token, ranked[count-1].Logit
	}
}

func (p *picker) drop(unwanted func(device.Candidate) bool) {
	p.Kept = int32(len(slices.DeleteFunc(p.candidates[:p.Kept], unwanted)))
}

// depth is how far a candidate is below the likeliest, at the draw's temperature.
func (p *picker) depth(c device.Candidate) float64 {
	return float64((p.Best - c.Logit) / p.Temperature)
}

// dropTail finds from a histogram roughly where top-p will stop. The floor lets
// thousands of tokens through, and sorting them all could rival the model's own cost.
func (p *picker) dropTail() {
	var weights [64]float64
	band := func(c device.Candidate) int { return int(min(4*p.depth(c), float64(len(weights)-1))) }
	for _, c := range p.candidates[:p.Kept] {
		weights[band(c)] += math.Exp(-p.depth(c))
	}
	bands := 0
	for sum := 0.0; bands < len(weights) && sum <= float64(p.TopP)*p.ScaledSum; bands++ {
		sum += weights[bands]
	}
	p.drop(func(c device.Candidate) bool { return band(c) >= bands })
}

// uniform returns the draw's random number in [0, 1) for a counter.
func (p *picker) uniform(counter int) float64 {
	key := [...]uint64{p.Seed, uint64(p.Row), uint64(p.Position), uint64(counter)}
	return float64(xxh3.Hash(device.Bytes(key[:]))>>11) / (1 << 53)
}
