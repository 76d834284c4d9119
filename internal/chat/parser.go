package chat

import "slices"

// A program is a parsed template.
type program struct {
	body []statement
	// literals holds the template's own strings: the text between its tags, and the quoted ones inside them.
	literals []string
	// reads holds the names of the variables that the template reads.
	reads map[string]bool
	// bindings counts the places that give a variable its value.
	bindings int
	// formats holds the calls of a literal's format method, and constants the variables that are set to a literal.
	formats   []*expression
	constants map[string]value
}

// A parser reads tokens by Jinja2's grammar.
type parser struct {
	program
	tokens  []token
	nesting int
}

func parse(source string) program {
	p := &parser{tokens: lex(source), program: program{reads: map[string]bool{}, constants: map[string]value{}}}
	p.body, _ = p.statements(false)
	return p.program
}

func (p *parser) peek() token { return p.tokens[0] }

func (p *parser) next() token {
	t := p.peek()
	if t.kind != tokenEOF {
		p.tokens = p.tokens[1:]
	}
	return t
}

// at reports whether the next token is one of the keywords or operators.
func (p *parser) at(texts ...string) bool {
	t := p.peek()
	return (t.kind == tokenName || t.kind == tokenOperator) && slices.Contains(texts, t.text)
}

// accept takes the next token if it is the keyword or operator.
func (p *parser) accept(text string) bool {
	found := p.at(text)
	if found {
		p.next()
	}
	return found
}

func (p *parser) unexpected(want string) {
	if t := p.peek(); t.kind != tokenEOF {
		fail("line %d: found %.20q, want %s", t.line, t.text, want)
	}
	fail("the template ends before %s", want)
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.unexpected(text)
	}
}

func (p *parser) name() string {
	if p.peek().kind != tokenName {
		p.unexpected("a name")
	}
	if len(p.peek().text) > maxNameBytes {
		fail("line %d: a name is longer than %d bytes", p.peek().line, maxNameBytes)
	}
	return p.next().text
}

func (p *parser) endTag() {
	if p.peek().kind != tokenEnd {
		p.unexpected("the end of the tag")
	}
	p.next()
}

// commaList reads items up to and including closer.
func (p *parser) commaList(closer string, item func()) {
	for !p.accept(closer) {
		item()
		if !p.at(closer) {
			p.expect(",")
		}
	}
}

// nest bounds the parser's recursion.
func (p *parser) nest() (leave func()) {
	p.nesting++
	if p.nesting > maxDepth {
		fail("line %d: nested more than %d deep", p.peek().line, maxDepth)
	}
	return func() { p.nesting-- }
}
