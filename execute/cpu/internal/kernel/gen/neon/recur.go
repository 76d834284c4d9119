package main

// decay writes the update of a recurrence's state, which package kernel's recur.go explains.
func decay() {
	const params = "dst *float32, src *float32, key *float32, value *float32, by float32, rows int, n int"
	f := text("decay", params+", ahead uintptr", "")
	by, key := f.broadcast("by", 8), v(9)
	const value, columns = gp(10), gp(11)
	while("row", f.arg["rows"], 1, func() {
		emit("VLD1R.P 4(%v), %v", f.arg["key"], key)
		emit("MOVD %v, %v", f.arg["value"], value)
		emit("MOVD %v, %v", f.arg["n"], columns)
		while("column", columns, panel, func() {
			emit("PRFM (%v), PLDL2KEEP", f.arg["ahead"])
			emit("ADD $%d, %v", 4*panel, f.arg["ahead"])
			load(f.arg["src"], x)
			load(value, y)
			fmul.on(x, x, by)
			fmla.on(x, y, key)
			store(x, f.arg["dst"])
		})
	})
	emit("RET")
}

// gates writes the functions that open and bound a gate.
func gates() {
	f := text("sigmoid", "dst *float32, a *float32, n int", "")
	exp, one := exponential()
	f.each(func() {
		load(f.arg["a"], x)
		fneg.on(x, x)
		exp()
		fadd.on(x, x, one)
		fdiv.on(x, one, x)
		store(x, f.arg["dst"])
	})
	emit("RET")

	f = text("clamp", "dst *float32, a *float32, low float32, high float32, n int", "")
	low, high := f.broadcast("low", 8), f.broadcast("high", 9)
	f.each(func() {
		// Unlike fmax and fmin, comparisons pick between zeros of either sign as amd64 does.
		load(f.arg["a"], x)
		fcmgt.on(y, low, x)
		bit.on(x, low, y)
		fcmgt.on(y, x, high)
		bit.on(x, high, y)
		store(x, f.arg["dst"])
	})
	emit("RET")
}
