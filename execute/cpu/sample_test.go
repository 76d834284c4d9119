package cpu

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
)

var samplings = []device.Sampling{
	{},
	{Temperature: 0.7},
	{Temperature: 1, TopK: 5},
	{Temperature: 1.3, TopP: 0.8},
	{Temperature: 0.9, TopK: 20, TopP: 0.6},
}

func eachSet(t *testing.T, f func(*testing.T, *rig)) {
	sets := KernelSets()
	if testing.Short() {
		sets = sets[:1]
	}
	for _, kernels := range sets {
		t.Run(kernels, func(t *testing.T) { f(t, newRig(t, kernels, 2, device.ByCallback)) })
	}
}

func samples(s device.Sampling, n int) []device.Sample {
	list := make([]device.Sample, n)
	for i := range list {
		list[i] = device.Sample{Sampling: s, Seed: 1, Row: int64(i)}
	}
	return list
}

// sampleLogits makes each choice from the same logits, which arrive in slices of the given width.
func (r *rig) sampleLogits(logits []float32, slice int, samples []device.Sample) []device.Choice {
	maxCandidates := samples[0].MaxCandidates(len(logits))
	chosen := make([]device.Choice, len(samples))
	in, choices := r.alloc(4*len(logits)), r.alloc(len(device.Bytes(chosen)))
	candidates := r.alloc(len(samples) * maxCandidates * device.SizeOf[device.Candidate]())
	r.Upload(in, device.Bytes(logits))
	r.SetWave(&device.Wave{Samples: samples})
	for first := 0; first < len(logits); first += slice {
		width := min(slice, len(logits)-first)
		check(r.t, r.Dispatch(&device.Op{
			Kind: device.SampleLogits,
			Rows: len(samples),
			A:    device.Tensor{Buffer: in.Slice(4*first, 4*width), Width: width, Stride: 0},
			Sampler: device.Sampler{
				First:         first,
				Vocabulary:    len(logits),
				Choices:       choices,
				Candidates:    candidates,
				MaxCandidates: maxCandidates,
			},
		}))
	}
	r.Download(device.Bytes(chosen), choices)
	check(r.t, r.Finish())
	return chosen
}

// A distribution is what transformers would sample from.
type distribution struct {
	Temperature float32
	TopK        int     `json:"top_k"`
	TopP        float32 `json:"top_p"`
	Probs       []float64
}

// reference returns transformers' distributions after one prompt, and the
// logits behind them, which the first gives because it cuts nothing off.
func reference(t *testing.T) (all []distribution, logits []float32) {
	text, err := os.ReadFile("../../testdata/models/gqa/expected.json")
	check(t, err)
	var file struct{ Distributions []distribution }
	check(t, json.Unmarshal(text, &file))
	for _, p := range file.Distributions[0].Probs {
		logits = append(logits, file.Distributions[0].Temperature*float32(math.Log(p)))
	}
	return file.Distributions, logits
}

// checkFrequencies applies Pearson's test, with the rare tokens in one class.
func checkFrequencies(t *testing.T, chosen []device.Choice, probs []float64) {
	t.Helper()
	counts := make([]float64, len(probs))
	for _, c := range chosen {
		counts[c.Token]++
		if probs[c.Token] == 0 {
			t.Fatalf("drew token %d, which is outside the support", c.Token)
		}
	}
	var statistic, classes, rareCount, rareMean float64
	class := func(count, mean float64) {
		statistic, classes = statistic+(count-mean)*(count-mean)/mean, classes+1
	}
	for token, p := range probs {
		switch mean := p * float64(len(chosen)); {
		case mean < 8:
			rareCount, rareMean = rareCount+counts[token], rareMean+mean
		case counts[token] == 0:
			t.Errorf("never drew token %d, whose probability is %v", token, p)
		default:
			class(counts[token], mean)
		}
	}
	if rareMean > 0 {
		class(rareCount, rareMean)
	}
	if limit := classes + 4*math.Sqrt(2*classes); statistic > limit {
		t.Errorf("χ² is %.1f over %v classes, above %.1f", statistic, classes, limit)
	}
}

func TestFrequenciesAreTransformers(t *testing.T) {
	all, logits := reference(t)
	eachSet(t, func(t *testing.T, r *rig) {
		for _, d := range all {
			s := device.Sampling{Temperature: d.Temperature, TopK: d.TopK, TopP: d.TopP}
			if s.TopP == 1 {
				s.TopP = 0
			}
			n := 10_000
			if s.MaxCandidates(len(logits)) > 0 {
				n = 4000 // these have few outcomes, and cost more
			}
			t.Run(fmt.Sprint(s), func(t *testing.T) {
				checkFrequencies(t, r.sampleLogits(logits, device.SampleTile, samples(s, n)), d.Probs)
			})
		}
	})
}

func TestSeedAndPositionEachGiveFreshSamples(t *testing.T) {
	all, logits := reference(t)
	r := newRig(t, KernelSets()[0], 2, device.ByCallback)
	bySeed, byPosition := make([]device.Sample, 10_000), make([]device.Sample, 10_000)
	for i := range bySeed {
		s := device.Sampling{Temperature: all[0].Temperature}
		bySeed[i] = device.Sample{Sampling: s, Seed: uint64(i)}
		byPosition[i] = device.Sample{Sampling: s, Position: i}
	}
	checkFrequencies(t, r.sampleLogits(logits, len(logits), bySeed), all[0].Probs)
	checkFrequencies(t, r.sampleLogits(logits, len(logits), byPosition), all[0].Probs)
}

// manyLogits rise on the whole, so that the maximum and the top k keep changing.
func manyLogits() []float32 {
	random := rand.New(rand.NewPCG(5, 6))
	logits := make([]float32, 5003)
	for i := range logits {
		logits[i] = float32(random.NormFloat64()) + float32(i)/1000
	}
	return logits
}

func TestSamplingIgnoresCutsAndBatchMates(t *testing.T) {
	logits, sum := manyLogits(), 0.0
	for _, x := range logits {
		sum += math.Exp(float64(x))
	}
	eachSet(t, func(t *testing.T, r *rig) {
		for _, s := range samplings {
			list := samples(s, 12)
			want := r.sampleLogits(logits, len(logits), list)
			for tiles := 1; tiles <= 7; tiles += 3 {
				got := r.sampleLogits(logits, tiles*device.SampleTile, list[tiles:])
				if !slices.Equal(got, want[tiles:]) {
					t.Errorf("%+v in slices of %d tiles:\ngot  %v\nwant %v", s, tiles, got, want[tiles:])
				}
			}
			for _, c := range want {
				if logprob := float64(logits[c.Token]) - math.Log(sum); !(math.Abs(float64(c.Logprob)-logprob) < 1e-5) {
					t.Fatalf("%+v: token %d has the log-probability %v, want %v", s, c.Token, c.Logprob, logprob)
				}
			}
		}
	})
}

func TestAForcedSampleGivesItsTargetsProbability(t *testing.T) {
	logits, sum := manyLogits(), 0.0
	for _, x := range logits {
		sum += math.Exp(float64(x))
	}
	var list []device.Sample
	for _, target := range []int32{0, device.SampleTile - 1, device.SampleTile, 5002} {
		list = append(list, device.Sample{Forced: true, Target: target})
	}
	eachSet(t, func(t *testing.T, r *rig) {
		for i, c := range r.sampleLogits(logits, 2*device.SampleTile, list) {
			want := float64(logits[list[i].Target]) - math.Log(sum)
			if c.Token != list[i].Target || !(math.Abs(float64(c.Logprob)-want) < 1e-5) {
				t.Errorf("%+v gave %+v, want the log-probability %v", list[i], c, want)
			}
		}
		c := r.sampleLogits(logits, len(logits), []device.Sample{{Forced: true, Target: 5003}})[0]
		if !math.IsNaN(float64(c.Logprob)) {
			t.Errorf("a target past the vocabulary gave %+v", c)
		}
	})
}

func TestTopKOfManyTiles(t *testing.T) {
	logits := manyLogits()
	floor := slices.Sorted(slices.Values(logits))[len(logits)-30]
	probs := make([]float64, len(logits))
	sum := 0.0
	for i, x := range logits {
		if x >= floor {
			probs[i] = math.Exp(float64(x))
			sum += probs[i]
		}
	}
	for i := range probs {
		probs[i] /= sum
	}
	r := newRig(t, KernelSets()[0], 2, device.ByCallback)
	checkFrequencies(t, r.sampleLogits(logits, 2048, samples(device.Sampling{Temperature: 1, TopK: 30}, 1500)), probs)
}

func TestLimitsOfSamplingAreGreedy(t *testing.T) {
	logits := manyLogits()
	best := int32(slices.Index(logits, slices.Max(logits)))
	eachSet(t, func(t *testing.T, r *rig) {
		for _, s := range []device.Sampling{
			{},
			{TopK: 9, TopP: 0.9},
			{Temperature: 5, TopK: 1},
			{Temperature: 5, TopP: 1e-9},
			{Temperature: 1e-6},
			{Temperature: 1e-42},
			{Temperature: 1e-42, TopP: 0.9},
			{Temperature: 1e-42, TopK: math.MaxInt},
		} {
			for _, c := range r.sampleLogits(logits, 1024, samples(s, 5)) {
				if c.Token != best {
					t.Errorf("%+v: got token %d, want %d", s, c.Token, best)
				}
			}
		}
		tied := make([]float32, 1000)
		tied[300], tied[301], tied[900] = 1, 1, 1
		if got := r.sampleLogits(tied, 512, samples(device.Sampling{}, 1))[0].Token; got != 300 {
			t.Errorf("got token %d, want the first of a tie, as torch.argmax gives", got)
		}
	})
}

func TestLogitThatIsNotFiniteGivesNaN(t *testing.T) {
	const n = 523
	eachSet(t, func(t *testing.T, r *rig) {
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
			for _, at := range [][2]int{{0, 1}, {300, 301}, {n - 1, n}, {0, device.SampleTile}, {0, n}} {
				logits := manyLogits()[:n]
				for i := at[0]; i < at[1]; i++ {
					logits[i] = float32(bad)
				}
				for _, s := range samplings {
					c := r.sampleLogits(logits, 512, samples(s, 1))[0]
					if !math.IsNaN(float64(c.Logprob)) || c.Token < 0 || c.Token >= n {
						t.Errorf("%v at %v, %+v: got %+v", bad, at, s, c)
					}
				}
			}
		}
	})
}
