package grammar

import (
	"math"
	"math/big"
)

// maxDigits is how many a number may have on each side of its point.
const maxDigits = 20

// numbers is the decimals from low to high, both in units of the last place.
type numbers struct {
	low, high *big.Int
	places    int
	// An exponent can give any magnitude, so only a sign whose numbers are all allowed may have one.
	anyNegative, anyPositive bool
}

var boundKeywords = [...]struct {
	keyword          string
	lower, exclusive bool
}{
	{keyword: "minimum", lower: true},
	{keyword: "exclusiveMinimum", lower: true, exclusive: true},
	{keyword: "maximum"},
	{keyword: "exclusiveMaximum", exclusive: true},
}

func readNumbers(s *value, p place, integer bool) (numbers, error) {
	n := numbers{low: big.NewInt(math.MinInt64), high: big.NewInt(math.MaxInt64)}
	if !integer {
		most := new(big.Int).Sub(powerOfTen(2*maxDigits), big.NewInt(1))
		n = numbers{low: new(big.Int).Neg(most), high: most, places: maxDigits, anyNegative: true, anyPositive: true}
	}
	for _, b := range boundKeywords {
		v := s.members[b.keyword]
		if v == nil {
			continue
		}
		switch bound := v.number(); {
		case bound == nil:
			return n, p.at(b.keyword).errorf("%s must be a number that fits float64", b.keyword)
		case b.lower:
			n = n.negated().below(bound.Neg(bound), b.exclusive).negated()
		default:
			n = n.below(bound, b.exclusive)
		}
	}
	if n.low.Cmp(n.high) > 0 {
		return n, p.errorf("the bounds allow no value: an integer must fit int64, "+
			"and a bounded number has at most %d digits on each side of its point", maxDigits)
	}
	return n, nil
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

func (n numbers) negated() numbers {
	return numbers{new(big.Int).Neg(n.high), new(big.Int).Neg(n.low), n.places, n.anyPositive, n.anyNegative}
}

// below returns those of the numbers that are within an upper bound.
func (n numbers) below(bound *big.Rat, exclusive bool) numbers {
	n.anyPositive = false
	n.anyNegative = n.anyNegative && bound.Sign() >= 0
	if exclusive && n.places > 0 {
		// A reader would round a decimal just under the bound to the bound itself.
		rounded, _ := bound.Float64()
		bound = new(big.Rat).SetFloat64(math.Nextafter(rounded, -math.MaxFloat64))
	}
	high := new(big.Int).Mul(bound.Num(), powerOfTen(n.places))
	if exclusive && n.places == 0 {
		high.Sub(high, big.NewInt(1))
	}
	high.Div(high, bound.Denom()) // Div rounds down.
	if high.Cmp(n.high) < 0 {
		n.high = high
	}
	return n
}
