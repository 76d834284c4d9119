package chat

// statements reads up to one of the closing keywords, which it takes and returns.
func (p *parser) statements(inLoop bool, closers ...string) (body []statement, closer string) {
	defer p.nest()()
	for {
		switch t := p.next(); {
		case t.kind == tokenEOF:
			if len(closers) > 0 {
				p.unexpected(closers[len(closers)-1])
			}
			return body, ""
		case t.kind == tokenText:
			body = append(body, printStatement{p.literal(t.text)})
		case t.kind == tokenPrint:
			body = append(body, printStatement{p.tuple(p.expression)})
			p.endTag()
		case p.at(closers...):
			return body, p.next().text
		default:
			body = append(body, p.statement(inLoop))
			p.endTag()
		}
	}
}

// statement reads from a statement's keyword up to the end of its last tag.
func (p *parser) statement(inLoop bool) statement {
	line := p.peek().line
	keyword := p.name()
	switch keyword {
	case "if":
		return p.ifStatement(inLoop)
	case "for":
		return p.forStatement()
	case "set":
		return p.setStatement()
	case "macro":
		return p.macroStatement()
	case "generation":
		return printStatement{p.block(blockText, "endgeneration")}
	case "filter":
		return filterStatement{p.block(p.pipeline(p.filter(blockText)), "endfilter")}
	case "break", "continue":
		if !inLoop {
			refuse("line %d: %s anywhere but directly in a loop", line, keyword)
		}
		return jump(keyword)
	}
	refuse("line %d: the statement %q", line, keyword)
	return nil
}

// block reads a body with a scope of its own. Its value is that of result, in which blockText is the body's output.
func (p *parser) block(result *expression, closer string) *expression {
	p.endTag()
	block := newExpression(opBlock, "", result)
	block.body, _ = p.statements(false, closer)
	return block
}

func (p *parser) ifStatement(inLoop bool) statement {
	var branches ifStatement
	for keyword := "if"; keyword != "endif"; {
		b := branch{condition: constant(true)}
		closers := []string{"endif"}
		if keyword != "else" {
			b.condition = p.tuple(p.or)
			closers = []string{"elif", "else", "endif"}
		}
		p.endTag()
		b.body, keyword = p.statements(inLoop, closers...)
		branches = append(branches, b)
	}
	return branches
}

// bindName reads a name that a statement gives a value to, and adds it to the statement's other names.
func (p *parser) bindName(names []string) []string {
	if len(names) == maxNames {
		fail("line %d: more than %d names", p.peek().line, maxNames)
	}
	p.bindings++
	return append(names, p.name())
}

// targets reads "a", "a, b" or "(a, b)".
func (p *parser) targets() []string {
	parenthesized := p.accept("(")
	names := p.bindName(nil)
	for p.accept(",") {
		names = p.bindName(names)
	}
	if parenthesized {
		p.expect(")")
	}
	return names
}

func (p *parser) setStatement() statement {
	set := &setStatement{targets: p.targets()}
	if len(set.targets) == 1 && p.accept(".") {
		set.attribute = p.name()
		p.bindings-- // An attribute is no part of a scope.
	}
	if p.accept("=") {
		set.value = p.tuple(p.expression)
	} else {
		set.value = p.block(p.pipeline(blockText), "endset")
	}
	if set.value.op == opConstant {
		p.constants[set.targets[0]] = set.value.constant
	}
	return set
}

func (p *parser) forStatement() statement {
	f := &forStatement{targets: p.targets()}
	p.expect("in")
	f.items = p.tuple(p.or)
	if p.accept("if") {
		f.condition = p.expression()
	}
	p.endTag()
	var closer string
	f.body, closer = p.statements(true, "else", "endfor")
	if closer == "else" {
		f.otherwise = []statement{printStatement{p.block(blockText, "endfor")}}
	}
	return f
}

func (p *parser) macroStatement() statement {
	m := &macroStatement{name: p.name()}
	p.expect("(")
	p.commaList(")", func() {
		m.params = p.bindName(m.params)
		fallback := constant(nil)
		if p.accept("=") {
			fallback = p.expression()
		}
		m.defaults = append(m.defaults, fallback)
	})
	p.endTag()
	m.body, _ = p.statements(false, "endmacro")
	return m
}
