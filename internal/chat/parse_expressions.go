package chat

import (
	"strconv"
	"strings"
)

// The methods of this file run from the loosest operators to the tightest.

// tuple reads one item, or several with commas and no brackets.
func (p *parser) tuple(item func() *expression) *expression {
	items := []*expression{item()}
	if !p.at(",") {
		return items[0]
	}
	for p.accept(",") && p.peek().kind != tokenEnd && !p.at(")") {
		items = append(items, item())
	}
	return newExpression(opTuple, "", items...)
}

func (p *parser) expression() *expression {
	defer p.nest()()
	e := p.or()
	for p.accept("if") {
		condition := p.or()
		otherwise := constant(nil)
		if p.accept("else") {
			otherwise = p.expression()
		}
		e = newExpression(opIf, "", condition, e, otherwise)
	}
	return e
}

// chain reads operands with any of the operators between them, which associate to the left.
func (p *parser) chain(op opcode, operand func() *expression, operators ...string) *expression {
	e := operand()
	for p.at(operators...) {
		e = newExpression(op, p.next().text, e, operand())
	}
	return e
}

func (p *parser) or() *expression  { return p.chain(opLogical, p.and, "or") }
func (p *parser) and() *expression { return p.chain(opLogical, p.not, "and") }

func (p *parser) not() *expression {
	if !p.accept("not") {
		return p.comparison()
	}
	defer p.nest()()
	return newExpression(opNot, "", p.not())
}

func (p *parser) comparison() *expression {
	operands := []*expression{p.sum()}
	var operators []string
	for p.at("==", "!=", "<", "<=", ">", ">=", "in", "not") {
		operator := p.next().text
		if operator == "not" {
			p.expect("in")
			operator = "not in"
		}
		operators = append(operators, operator)
		operands = append(operands, p.sum())
	}
	if operators == nil {
		return operands[0]
	}
	e := newExpression(opCompare, "", operands...)
	e.names = operators
	return e
}

func (p *parser) sum() *expression           { return p.chain(opBinary, p.concatenation, "+", "-") }
func (p *parser) concatenation() *expression { return p.chain(opBinary, p.product, "~") }
func (p *parser) product() *expression       { return p.chain(opBinary, p.power, "*", "/", "//", "%") }
func (p *parser) power() *expression         { return p.chain(opBinary, p.filtered, "**") }

// filtered reads an operand with its filters and tests.
func (p *parser) filtered() *expression {
	e := p.pipeline(p.signed())
	for p.accept("is") {
		e = p.pipeline(p.test(e))
	}
	return e
}

// pipeline reads the filters, if any, that follow e.
func (p *parser) pipeline(e *expression) *expression {
	for p.accept("|") {
		e = p.filter(e)
	}
	return e
}

func (p *parser) filter(subject *expression) *expression {
	return p.arguments(opFilter, p.name(), subject)
}

func (p *parser) test(subject *expression) *expression {
	negated := p.accept("not")
	name := p.name()
	var e *expression
	// A test may have one argument without brackets, as in "x is equalto 3".
	next := p.peek().kind
	startsValue := next == tokenName || next == tokenString || next == tokenNumber || p.at("[", "{")
	if startsValue && !p.at("else", "or", "and") {
		e = newExpression(opTest, name, subject, p.postfix())
	} else {
		e = p.arguments(opTest, name, subject)
	}
	if negated {
		return newExpression(opNot, "", e)
	}
	return e
}

// arguments reads the bracketed arguments, if any, of a call, a filter or a test.
func (p *parser) arguments(op opcode, name string, subject *expression) *expression {
	positional := []*expression{subject}
	var named []*expression
	var names []string
	if p.accept("(") {
		p.commaList(")", func() {
			if p.peek().kind == tokenName && p.tokens[1].text == "=" {
				names = append(names, p.name())
				p.expect("=")
				named = append(named, p.expression())
			} else {
				positional = append(positional, p.expression())
			}
		})
	}
	e := newExpression(op, name, append(positional, named...)...)
	e.names = names
	return e
}

func (p *parser) signed() *expression {
	if !p.at("-", "+") {
		return p.postfix()
	}
	defer p.nest()()
	return newExpression(opSign, p.next().text, p.signed())
}

// postfix reads a value with its attributes, subscripts and calls.
func (p *parser) postfix() *expression {
	e := p.primary()
	for {
		switch {
		case p.accept("."):
			e = p.attribute(e)
		case p.accept("["):
			e = p.subscript(e)
		case p.at("("):
			isFormat := e.op == opAttribute && e.name == "format" && e.operands[0].op == opConstant
			e = p.arguments(opCall, "", e)
			if isFormat {
				p.formats = append(p.formats, e)
			}
		default:
			return e
		}
	}
}

func (p *parser) attribute(e *expression) *expression {
	if p.peek().kind != tokenNumber {
		return newExpression(opAttribute, p.name(), e)
	}
	// The lexer takes the two indices of a.0.1 for one number.
	t := p.next()
	for index := range strings.SplitSeq(t.text, ".") {
		e = newExpression(opItem, "", e, numberLiteral(index, t.line))
	}
	return e
}

func (p *parser) subscript(e *expression) *expression {
	if p.at("]") {
		p.unexpected("an index")
	}
	bounds := []*expression{constant(none{}), constant(none{}), constant(none{})}
	colons := 0
	for ; ; colons++ {
		if !p.at(":", "]") {
			bounds[colons] = p.expression()
		}
		if colons == 2 || !p.accept(":") {
			break
		}
	}
	p.expect("]")
	if colons == 0 {
		return newExpression(opItem, "", e, bounds[0])
	}
	return newExpression(opSlice, "", e, bounds[0], bounds[1], bounds[2])
}

func (p *parser) primary() *expression {
	var items []*expression
	switch t := p.peek(); {
	case p.accept("true") || p.accept("True"):
		return constant(true)
	case p.accept("false") || p.accept("False"):
		return constant(false)
	case p.accept("none") || p.accept("None"):
		return constant(none{})
	case t.kind == tokenName:
		p.reads[t.text] = true
		return newExpression(opVariable, p.name())
	case t.kind == tokenNumber:
		return numberLiteral(p.next().text, t.line)
	case t.kind == tokenString:
		var s strings.Builder
		for p.peek().kind == tokenString {
			s.WriteString(unquote(p.next().text))
		}
		return p.literal(s.String())
	case p.accept("("):
		if p.accept(")") {
			return newExpression(opTuple, "")
		}
		e := p.tuple(p.expression)
		p.expect(")")
		return e
	case p.accept("["):
		p.commaList("]", func() { items = append(items, p.expression()) })
		return newExpression(opList, "", items...)
	case p.accept("{"):
		p.commaList("}", func() {
			key := p.expression()
			p.expect(":")
			items = append(items, key, p.expression())
		})
		return newExpression(opDict, "", items...)
	}
	p.unexpected("an expression")
	return nil
}

func (p *parser) literal(s string) *expression {
	p.literals = append(p.literals, s)
	return constant(s)
}

func numberLiteral(text string, line int) *expression {
	text = strings.ReplaceAll(text, "_", "")
	n, ok := parseNumber(text)
	if !ok {
		refuse("line %d: the number %.30s", line, text)
	}
	return constant(n)
}

// parseNumber reads a well-formed decimal number as an int or a float. It reports whether that fits in 64 bits.
func parseNumber(text string) (value, bool) {
	if strings.ContainsAny(text, ".eE") {
		x, err := strconv.ParseFloat(text, 64)
		return x, err == nil
	}
	n, err := strconv.Atoi(text)
	return n, err == nil
}
