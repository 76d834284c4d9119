package main

const packParams = "dst *float32, src *byte, stride int, k int, ahead uintptr, step int"

// pack writes the kernel that turns 16 stored rows of k values into a float32
// panel of k rows of 16. A 16-bit type is transposed as it is, at half the
// shuffles, and widen then gives each register's low and high column.
//
// Four rows are read a whole cache line at a time. Sixteen rows that lie a
// power of two apart would evict each other's lines before they were used up.
func pack(stored string, widen []instruction) {
	f := text("pack"+stored, packParams, "")
	const row, out, left gp = 6, 7, 8
	const line = 64
	size := 4
	if widen != nil {
		size = 2
	}
	while("columns", f.arg["k"], line/size, func() {
		emit("MOVD %v, %v", f.arg["src"], row)
		emit("MOVD %v, %v", f.arg["dst"], out)
		emit("MOVD $%d, %v", panel, left)
		while("rows", left, lanes, func() {
			for r := range lanes {
				f.prefetch()
				emit("VLD1 (%v), %v", row, span(4*r, 4))
				emit("ADD %v, %v", f.arg["stride"], row)
			}
			column := 0
			put := func(r int) {
				emit("FMOVQ F%d, %d(%v)", r, column*panel*4, out)
				column++
			}
			for part := range line / 16 {
				for _, r := range transpose(vectors{part, part + 4, part + 8, part + 12}, size) {
					if widen == nil {
						put(r)
					}
					for i, half := range widen {
						half.on(v(24+i), v(r))
						put(24 + i)
					}
				}
			}
			emit("ADD $%d, %v", lanes*4, out)
		})
		emit("ADD $%d, %v", line, f.arg["src"])
		emit("ADD $%d, %v", line/size*panel*4, f.arg["dst"])
	})
	emit("RET")
}

// transpose returns registers that hold the columns of four rows, in order. It uses 16 to 23.
func transpose(rows vectors, size int) vectors {
	pairs, columns := span(16, 4), span(20, 4)
	for half := range 2 {
		zip(half, size).on(pairs[2*half:][:2], vectors{rows[0], rows[2]}, vectors{rows[1], rows[3]})
	}
	for half := range 2 {
		to := vectors{columns[half], columns[2+half]}
		zip(half, 2*size).on(to, vectors{pairs[0], pairs[2]}, vectors{pairs[1], pairs[3]})
	}
	return columns
}
