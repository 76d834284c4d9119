package main

// conversions writes the kernels that change the type of a row.
func conversions() {
	even := vectors{x[0], x[2]}
	odd := vectors{x[1], x[3]}
	halves := y[:2]
	widen := func(stored string, low, high instruction) {
		f := text("widen"+stored, "dst *float32, src *byte, n int, ahead uintptr", "")
		f.each(func() {
			emit("PRFM (%v), PLDL1KEEP", f.arg["ahead"])
			emit("ADD $%d, %v", 2*panel, f.arg["ahead"])
			load(f.arg["src"], halves)
			low.on(even, halves)
			high.on(odd, halves)
			store(x, f.arg["dst"])
		})
		emit("RET")
	}
	widen("F16", fcvtl, fcvtl2)
	widen("BF16", shll, shll2)

	// This goes by way of F16, as the amd64 kernel does.
	f := text("widenFP8", "dst *float32, src *byte, n int, scale float32", "")
	carry, scale := y[2:], f.broadcast("scale", 16)
	splatBits(0x00800080, v(17))
	splatBits(0x40004000, v(18))
	splat(256, v(19))
	f.each(func() {
		load(f.arg["src"], z[:1])
		sshll7.on(halves[:1], z)
		sshll7High.on(halves[1:], z)
		addHalves.on(carry, halves, v(17))
		and.on(carry, carry, v(18))
		eor.on(halves, halves, carry)
		fcvtl.on(even, halves)
		fcvtl2.on(odd, halves)
		fmul.on(x, x, v(19))
		fmul.on(x, x, scale)
		store(x, f.arg["dst"])
	})
	emit("RET")

	f = text("narrowF16", "dst *byte, src *float32, n int", "")
	f.each(func() {
		load(f.arg["src"], x)
		fcvtn.on(halves, even)
		fcvtn2.on(halves, odd)
		store(halves, f.arg["dst"])
	})
	emit("RET")
}
