package suite

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// A mixture is the shape of an Experts. Its widths are rounded up to whole blocks.
type mixture struct {
	gate, up, down format // The up projection has no matrix of its own if it has no type.
	hidden, inner  int
	biased         bool
	spoiled        bool // One FP8 code of each down projection is NaN.
	activation     device.Activation
	tokens, step   int // Every step-th token is compared with the reference.
}

// Each token visits two of so many experts. None visits the idle one.
const mixtureExperts, mixtureTop, idleExpert = 4, 2, 1

func expertChecks() (checks []Check) {
	add := func(name string, m mixture) {
		m.tokens, m.step = cmp.Or(m.tokens, 5), cmp.Or(m.step, 1)
		c := check("experts/"+name, m.try)
		c.bounds.Tokens = m.tokens
		checks = append(checks, c)
	}
	// Files mix types, and so do these: that keeps a type's long blocks to one of the two widths.
	for _, f := range formats(true) {
		add("gate/"+f.String(), mixture{gate: f, up: f, down: bf16, hidden: 160, inner: 40, activation: silu})
		add("down/"+f.String(), mixture{gate: bf16, up: bf16, down: f, hidden: 40, inner: 96, activation: silu})
	}
	plain := func(hidden, inner, tokens int, function device.Kind) mixture {
		m := mixture{gate: bf16, up: bf16, down: bf16, hidden: hidden, inner: inner, tokens: tokens}
		m.activation.Function = function
		m.step = ceilDiv(tokens, 30)
		return m
	}
	for _, o := range device.Operations {
		if o.Function {
			add(string(o.Kind), plain(24, 24, 5, o.Kind))
		}
	}
	fp4, q8 := format{Type: dtype.MXFP4}, format{Type: dtype.Q80}
	relu2 := device.Activation{Function: device.ReLU2}
	add("clamped", mixture{gate: bf16, down: bf16, hidden: 37, inner: 75, biased: true, activation: clamped})
	add("clamped/MXFP4", mixture{gate: fp4, down: fp4, hidden: 64, inner: 160, biased: true, activation: clamped})
	add("single", mixture{gate: bf16, down: bf16, hidden: 80, inner: 21, biased: true, activation: relu2})
	add("single/Q8_0", mixture{gate: q8, down: q8, hidden: 32, inner: 288, activation: relu2})
	add("unlike", mixture{gate: q8, up: bf16, down: bf16, hidden: 32, inner: 24, biased: true, activation: silu})
	add("nan", mixture{gate: bf16, down: scaledFormats[0], hidden: 8, inner: 64, activation: relu2, spoiled: true})
	add("wide", plain(264, 136, 220, device.SiLU))
	add("tall", plain(8, 72, 600, device.SiLU))
	return checks
}

func largeExpertChecks() (checks []Check) {
	for _, f := range []format{bf16, {Type: dtype.F16}, scaledFormats[0], {Type: dtype.MXFP4}, {Type: dtype.Q4K}} {
		m := mixture{gate: f, up: f, down: f, hidden: 2048, inner: 768, activation: silu, tokens: 4000, step: 333}
		checks = append(checks, check("large/experts/"+f.String(), m.try))
	}
	return checks
}

// A mixtureTrial is a mixture's experts and tokens.
type mixtureTrial struct {
	mixture
	*rig
	router      router
	projections [][3]projection
	experts     []device.Expert
	a, scores   [][]float64
}

func (m mixture) try(r *rig) {
	m.hidden, m.inner = whole(m.hidden, m.gate.Type), whole(m.inner, m.down.Type)
	t := &mixtureTrial{mixture: m, rig: r}
	t.router = router{Routing: device.Routing{Experts: mixtureExperts, Top: mixtureTop}, ranks: true}
	width := t.router.layOut(r, m.tokens)
	t.a = r.normal(m.tokens, m.hidden, 1/math.Sqrt(float64(m.hidden)))
	t.scores = r.normal(m.tokens, width, 1/math.Sqrt(float64(m.inner)))
	for _, row := range t.scores {
		row[t.router.RanksAt+idleExpert] = -100
	}
	for range mixtureExperts {
		t.addExpert()
	}
	fastest := [2]device.Operand{r.device.Operand(m.gate.Type), r.device.Operand(m.down.Type)}
	for _, operands := range slices.Compact([][2]device.Operand{{device.Float32, device.Float32}, fastest}) {
		t.tryIn(operands)
	}
}

// addExpert uploads a random expert.
func (t *mixtureTrial) addExpert() {
	var w [3]projection
	w[0] = t.projection(t.gate, t.inner*rowsPerColumn(t.activation), t.hidden, t.biased)
	if t.up.Type != "" {
		w[1] = t.projection(t.up, t.inner, t.hidden, t.biased)
	}
	w[2] = t.projection(t.down, t.hidden, t.inner, t.biased)
	if t.spoiled {
		w[2].data[t.inner+5] = 0xff
		w[2].values[1][5] = math.NaN()
	}
	e := device.Expert{Number: len(t.experts)}
	for i, p := range w {
		if p.matrix != nil {
			e.Weights[i], e.Biases[i] = p.place(t.rig, 0, p.n, 0)
		}
	}
	t.projections = append(t.projections, w)
	t.experts = append(t.experts, e)
}

// tryIn takes all the experts in one launch, then in several, and then replays the one for fewer tokens.
func (t *mixtureTrial) tryIn(operands [2]device.Operand) {
	a, scores, out := filled(operands[0], t.a), filled(device.Float32, t.scores), blank(device.Float32, t.hidden)
	routes := t.tokens * mixtureTop
	routing := device.Op{
		Kind: device.ChooseExperts, Rows: t.tokens, Covers: device.TokenRows,
		A: t.tensor(scores, t.tokens), Routing: &t.router.Routing,
	}
	op := routing
	op.Kind, op.Activation = device.Experts, t.activation
	op.Out = t.tensor(out, t.tokens)
	op.A = t.tensor(a, t.tokens)
	op.B = t.tensor(blank(operands[0], t.hidden), routes)
	op.C = t.tensor(blank(operands[1], t.inner), routes)
	op.D = t.tensor(out, routes)

	t.dispatch.SetWave(&device.Wave{Tokens: make([]int32, t.tokens)})
	recording := t.record([]device.Op{routing, t.withExperts(op, t.experts)})
	together := t.results(out, op.Out.Buffer, t.tokens, false)
	t.verify(&op, together)

	t.dispatch.Upload(op.Out.Buffer, poison(op.Out.Size))
	t.launch(t.withExperts(op, t.experts[:idleExpert]), t.withExperts(op, t.experts[idleExpert+1:]))
	if !slices.EqualFunc(together, t.results(out, op.Out.Buffer, t.tokens, false), bytes.Equal) {
		fail("in %s, the experts give other bits in one launch than in two", operands)
	}

	const few = 2
	t.dispatch.SetWave(&device.Wave{Tokens: make([]int32, few)})
	t.dispatch.Upload(op.Out.Buffer, poison(op.Out.Size))
	t.dispatch.Upload(op.A.Buffer, a.image(t.tokens, a.rows[t.tokens-few:]))
	t.dispatch.Upload(routing.A.Buffer, scores.image(t.tokens, scores.rows[t.tokens-few:]))
	t.dispatch.Replay(recording)
	if !slices.EqualFunc(together[t.tokens-few:], t.results(out, op.Out.Buffer, few, false), bytes.Equal) {
		fail("in %s, the experts give other bits in a small wave", operands)
	}
}

// withExperts gives op some experts, and their table.
func (t *mixtureTrial) withExperts(op device.Op, experts []device.Expert) device.Op {
	op.Experts = &experts
	op.Table = t.upload(device.Bytes(each(len(experts), func(i int) device.ExpertEntry { return experts[i].Entry() })))
	// These only show the types and sizes of the experts' matrices.
	for i, w := range []device.Matrix{experts[0].Weights[0], experts[0].Weights[2]} {
		w.Buffer, w.Scales.Buffer = device.Buffer{}, device.Buffer{}
		op.Weights[i] = w
	}
	return op
}

// verify compares a launch of all the experts with the reference. An activation may round either way, so
// the down projection is checked on the ones that the device left in its scratch.
func (t *mixtureTrial) verify(op *device.Op, results [][]byte) {
	tolerance := 1e-5 + 2e-8*float64(max(t.hidden, t.inner)) // This is as for any product.
	visits := t.router.verify(t.rig, t.scores)
	inner, out := blank(op.C.Type, t.inner), blank(device.Float32, t.hidden)
	activations := t.results(inner, op.C.Buffer, len(visits), false)
	for token := 0; token < t.tokens; token += t.step {
		x := rounded(t.a[token:token+1], op.A.Type.Stored())[0]
		want := make([]float64, t.hidden)
		for _, visit := range visits[token*mixtureTop:][:mixtureTop] {
			w := t.projections[visit.Expert]
			got := inner.values(activations[visit.Route])[:t.inner]
			activated := activate(t.activation, w[0].apply(x, op.A.Type), w[1].apply(x, op.A.Type))
			compare(fmt.Sprintf("%s activation of token %d", op.C.Type, token), got, activated, tolerance, op.C.Type)
			for c, result := range w[2].apply(got, op.C.Type) {
				want[c] += float64(visit.Weight) * result
			}
		}
		what := fmt.Sprintf("%s token %d", op.C.Type, token)
		compare(what, out.values(results[token]), want, tolerance, device.Float32)
	}
}
