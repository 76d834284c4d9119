package main

import "math"

// Each of these holds a panel. Reductions keep their 16 lanes in y.
var x, y, z = span(0, 4), span(4, 4), span(8, 4)

// each runs body for every panel of the parameter n.
func (f frame) each(body func()) { while("loop", f.arg["n"], panel, body) }

// broadcast fills register r with a float32 parameter.
func (f frame) broadcast(name string, r int) vectors {
	emit("VDUP %v, V%d.S4", f.arg[name], r)
	return v(r)
}

func splat(value float32, to vectors) { splatBits(math.Float32bits(value), to) }

func splatBits(bits uint32, to vectors) {
	emit("MOVD $0x%08x, R15", bits)
	for _, r := range to {
		emit("VDUP R15, V%d.S4", r)
	}
}

func arithmetic() {
	pairwise := func(name string, op instruction) {
		f := text(name, "dst *float32, a *float32, b *float32, n int", "")
		f.each(func() {
			load(f.arg["a"], x)
			load(f.arg["b"], y)
			op.on(x, x, y)
			store(x, f.arg["dst"])
		})
		emit("RET")
	}
	pairwise("add", fadd)
	pairwise("mul", fmul)

	withScalar := func(name string, op instruction) {
		f := text(name, "dst *float32, a *float32, by float32, n int", "")
		by := f.broadcast("by", 4)
		f.each(func() {
			load(f.arg["a"], x)
			op.on(x, x, by)
			store(x, f.arg["dst"])
		})
		emit("RET")
	}
	withScalar("scale", fmul)
	withScalar("shift", fadd)

	f := text("rotate", "lo *float32, hi *float32, cos *float32, sin *float32, n int", "")
	f.each(func() {
		lo := z
		hi := span(12, 4)
		cos := span(16, 4)
		sin := span(20, 4)
		emit("VLD1 (%v), %v", f.arg["lo"], lo)
		emit("VLD1 (%v), %v", f.arg["hi"], hi)
		load(f.arg["cos"], cos)
		load(f.arg["sin"], sin)
		fmul.on(x, lo, cos)
		fmul.on(y, hi, cos)
		fmls.on(x, hi, sin)
		fmla.on(y, lo, sin)
		store(x, f.arg["lo"])
		store(y, f.arg["hi"])
	})
	emit("RET")

	f = text("silu", "dst *float32, a *float32, n int", "")
	exp, one := exponential()
	f.each(func() {
		load(f.arg["a"], y)
		fneg.on(x, y)
		exp()
		fadd.on(x, x, one)
		fdiv.on(x, y, x)
		store(x, f.arg["dst"])
	})
	emit("RET")
}

// gelu is explained in package kernel's gelu.go.
func gelu() {
	f := text("gelu", "dst *float32, a *float32, series *float32, n int", "")
	series := span(16, 7)
	zeros := v(23)
	temporary := []vectors{z, span(12, 4)}
	for _, r := range series {
		emit("VLD1R.P 4(%v), %v", f.arg["series"], v(r))
	}
	zero.on(zeros)
	f.each(func() {
		load(f.arg["a"], x)
		fabs.on(y, x)
		root := series[:1]
		for i, coefficient := range series[1:] {
			move(temporary[i%2], v(coefficient))
			fmla.on(temporary[i%2], root, y)
			root = temporary[i%2]
		}
		for range 4 {
			fmul.on(root, root, root)
		}
		fdiv.on(y, y, root)
		fmax.on(x, x, zeros)
		fsub.on(x, x, y)
		store(x, f.arg["dst"])
	})
	emit("RET")
}

func reductions() {
	add := func(acc, from vectors) { fadd.on(acc, acc, from) }
	// Unlike fmaxnm, this passes over a signalling NaN too, and picks between
	// zeros of either sign as amd64 does.
	keepGreater := func(acc, from vectors) {
		fcmgt.on(z[:len(acc)], from, acc)
		bit.on(acc, from, z)
	}

	f := text("sum", "a *float32, n int", "float32")
	zero.on(y)
	f.each(func() {
		load(f.arg["a"], x)
		add(y, x)
	})
	f.fold(add)

	f = text("sumSquares", "a *float32, n int", "float32")
	zero.on(y)
	f.each(func() {
		load(f.arg["a"], x)
		fmla.on(y, x, x)
	})
	f.fold(add)

	f = text("max", "a *float32, n int", "float32")
	splat(float32(math.Inf(-1)), y)
	f.each(func() {
		load(f.arg["a"], x)
		keepGreater(y, x)
	})
	f.fold(keepGreater)

	f = text("expSum", "dst *float32, a *float32, shift float32, by float32, n int", "float32")
	zero.on(y)
	shift, by := f.broadcast("shift", 14), f.broadcast("by", 15)
	exp, _ := exponential()
	f.each(func() {
		load(f.arg["a"], x)
		fsub.on(x, x, shift)
		fmul.on(x, x, by)
		exp()
		store(x, f.arg["dst"])
		add(y, x)
	})
	f.fold(add)
}

// fold halves the 16 lanes of y down to one, and returns it.
func (f frame) fold(into func(acc, from vectors)) {
	into(y[2:], y[:2])
	into(y[3:], y[2:3])
	ext(8).on(v(0), y[3:], y[3:])
	into(v(0), y[3:])
	ext(4).on(v(1), v(0), v(0))
	into(v(1), v(0))
	emit("FMOVS F1, ret+%d(FP)", f.result)
	emit("RET")
}

// exponential loads its constants into registers 16 to 28 and returns the code
// for x = e^x, which uses 8 to 13, and a register of ones. The method and its
// constants are those of the amd64 generator, which explains them.
func exponential() (exp func(), one vectors) {
	next := 16
	held := func(f float32) vectors {
		splat(f, v(next))
		next++
		return v(next - 1)
	}
	const ln2Hi = 355.0 / 512
	low, high, log2e := held(-88), held(88), held(math.Log2E)
	hi, lo, round := held(ln2Hi), held(math.Ln2-ln2Hi), held(3<<22+127)
	var series []vectors
	for _, factorial := range []float32{5040, 720, 120, 24, 6, 2} {
		series = append(series, held(1/factorial))
	}
	one = held(1)
	series = append(series, one, one)
	return func() {
		// The registers hold the temporaries of half a panel.
		for _, x := range []vectors{x[:2], x[2:]} {
			n := span(8, 2)
			temporary := []vectors{span(10, 2), span(12, 2)}
			fmax.on(x, x, low)
			fmin.on(x, x, high)
			move(n, round)
			fmla.on(n, x, log2e)
			fsub.on(temporary[0], n, round)
			fmls.on(x, temporary[0], hi)
			fmls.on(x, temporary[0], lo)
			// fmla overwrites its addend, so the sum goes to and fro.
			sum := series[0]
			for i, coefficient := range series[1:] {
				move(temporary[i%2], coefficient)
				fmla.on(temporary[i%2], sum, x)
				sum = temporary[i%2]
			}
			shl(23).on(n, n)
			fmul.on(x, sum, n)
		}
	}, one
}
