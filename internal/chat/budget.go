package chat

// These limits are the same for every template and input.
const (
	maxSourceBytes = 1 << 20
	maxTokens      = 1 << 16
	maxNameBytes   = 1000
	// maxNames bounds the names that one statement binds.
	maxNames = 100
	// maxDepth bounds the nesting of statements, of brackets, of macro calls and of values.
	maxDepth = 100
	// maxHeight bounds an expression's tree, in which each operator of a chain is a level above the last.
	// With maxDepth, it bounds the evaluator's stack.
	maxHeight = 200
	// maxRange is the limit of Jinja2's sandbox.
	maxRange = 100_000
)

// The limits of one rendering grow with its input. A real template spends some
// hundred steps on a message and copies its text a few times; some also look at
// every other message for each.
const (
	baseSteps     = 1 << 20
	stepsPerValue = 1 << 10
	maxSteps      = 1 << 25
	baseBytes     = 16 << 20
	bytesPerValue = 2 << 10
	bytesPerInput = 32
)

// Each operation takes a step, and so does each item that it visits or makes.
const (
	// bytesPerStep is how much text can be looked through in a step.
	bytesPerStep = 256
	// glancesPerStep is how many constants can be read, or scopes searched for a variable, in a step.
	glancesPerStep = 8
	// maxClearedVariables is how many variables can be cleared in a step.
	maxClearedVariables = 64
)

// These are the bytes that a value is taken to need.
const (
	bytesPerItem     = 24
	bytesPerList     = 128
	bytesPerDict     = 512
	bytesPerEntry    = 96
	bytesPerFunction = 128
)

// A budget is what a rendering has left. Bytes are never given back, so they
// bound the time that copying takes as well as the memory.
type budget struct {
	steps, bytes int
	// depth and glances count up, for the methods descend and glance.
	depth, glances int
}

// An extent is the size of an input: its bytes, and the values in it.
type extent struct{ bytes, values int }

func newBudget(input extent) budget {
	return budget{
		steps: min(baseSteps+stepsPerValue*input.values+input.bytes, maxSteps),
		bytes: baseBytes + bytesPerValue*input.values + bytesPerInput*input.bytes,
	}
}

func (b *budget) work(steps int) {
	b.steps -= steps
	if b.steps < 0 {
		fail("it takes too many steps: it may be looping")
	}
}

// glance pays for work that is too small to be a step.
func (b *budget) glance() {
	b.glances++
	if b.glances%glancesPerStep == 0 {
		b.work(1)
	}
}

// afford fails unless count things of the given size can be paid for.
func (b *budget) afford(count, size int) {
	if size > 0 && count > b.bytes/size {
		fail("it takes too much memory: it may be looping")
	}
}

// allocate pays for one step that makes count things of the given size.
func (b *budget) allocate(count, size int) {
	b.work(1)
	b.afford(count, size)
	b.bytes -= count * size
}

// paid spends what it took to make v.
func (b *budget) paid(v value) value {
	switch v := v.(type) {
	case string:
		b.allocate(len(v), 1)
	case markup:
		b.allocate(len(v), 1)
	case *sequence:
		b.allocate(1, bytesPerList+len(v.items)*bytesPerItem)
	case *dict:
		b.allocate(1, bytesPerDict+len(v.keys)*bytesPerEntry)
	}
	return v
}

// descend bounds the recursion of macros, and of the operations that go through nested values.
func (b *budget) descend() (ascend func()) {
	b.work(1)
	b.depth++
	if b.depth > maxDepth {
		fail("macros or values are nested more than %d deep", maxDepth)
	}
	return func() { b.depth-- }
}
