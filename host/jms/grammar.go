package jms

import "unicode/utf8"

// The rules of the selector language, from the loosest binding to the tightest.

func (p *parser) or() expression  { return p.connected("OR", true, p.and) }
func (p *parser) and() expression { return p.connected("AND", false, p.negation) }

// connected reads conditions joined by a keyword. One that comes out as decisive settles the whole.
func (p *parser) connected(keyword string, decisive bool, parse func() expression) expression {
	first := parse()
	if !p.at(keyword) {
		return first
	}
	terms := []expression{p.require(boolean, first)}
	for p.accept(keyword) {
		terms = append(terms, p.require(boolean, parse()))
	}
	return expression{boolean, first.start, func(lookup lookupFunc) operand {
		result := truthOf(!decisive)
		for i := 0; i < len(terms) && !result.is(decisive); i++ {
			result = connect(decisive, result, terms[i].evaluate(lookup))
		}
		return result
	}}
}

func (p *parser) negation() expression {
	if !p.accept("NOT") {
		return p.predicate()
	}
	return negateIf(true, p.require(boolean, p.nested(p.negation)))
}

func negateIf(negated bool, e expression) expression {
	if !negated {
		return e
	}
	return expression{boolean, e.start, func(lookup lookupFunc) operand { return not(e.evaluate(lookup)) }}
}

func (p *parser) predicate() expression {
	left := p.sum()
	switch {
	case p.at("=", "<>", "<", "<=", ">", ">="):
		return p.comparison(left)
	case p.accept("IS"):
		negated := p.accept("NOT")
		p.expect("NULL")
		return expression{boolean, left.start, func(lookup lookupFunc) operand {
			return truthOf((left.evaluate(lookup).kind == unknown) != negated)
		}}
	}
	negated := p.accept("NOT")
	switch {
	case p.accept("BETWEEN"):
		return p.between(p.require(integer, left), negated)
	case p.accept("IN"):
		return negateIf(negated, p.in(p.require(text, left)))
	case p.accept("LIKE"):
		return negateIf(negated, p.like(p.require(text, left)))
	case negated:
		p.unexpected("BETWEEN, IN or LIKE")
	}
	return left
}

func (p *parser) comparison(left expression) expression {
	operator := p.advance().symbol
	right := p.sum()
	if operator != "=" && operator != "<>" {
		p.require(integer, left)
		p.require(integer, right)
	}
	return expression{boolean, left.start, func(lookup lookupFunc) operand {
		return compare(operator, left.evaluate(lookup), right.evaluate(lookup))
	}}
}

// between does not simply negate: JMS defines NOT BETWEEN as below OR above, which is false for unlike types too.
func (p *parser) between(subject expression, negated bool) expression {
	low := p.require(integer, p.sum())
	p.expect("AND")
	high := p.require(integer, p.sum())
	toLow, toHigh := ">=", "<="
	if negated {
		toLow, toHigh = "<", ">"
	}
	return expression{boolean, subject.start, func(lookup lookupFunc) operand {
		x := subject.evaluate(lookup)
		return connect(negated, compare(toLow, x, low.evaluate(lookup)), compare(toHigh, x, high.evaluate(lookup)))
	}}
}

func (p *parser) in(subject expression) expression {
	p.expect("(")
	members := map[string]bool{}
	for more := true; more; more = p.accept(",") {
		members[p.expect(stringSymbol).text] = true
	}
	p.expect(")")
	return textTest(subject, func(s string) bool { return members[s] })
}

func (p *parser) like(subject expression) expression {
	pattern, escape := p.expect(stringSymbol), rune(noEscape)
	if p.accept("ESCAPE") {
		given := p.expect(stringSymbol)
		if utf8.RuneCountInString(given.text) != 1 {
			p.fail(given.start, "ESCAPE takes exactly one character")
		}
		escape, _ = utf8.DecodeRuneInString(given.text)
	}
	compiled, err := compileLike(pattern.text, escape)
	if err != nil {
		p.fail(pattern.start, err.Error())
	}
	return textTest(subject, compiled.MatchString)
}

// textTest is unknown for NULL, and false for anything else that is not a string.
func textTest(subject expression, test func(string) bool) expression {
	return expression{boolean, subject.start, func(lookup lookupFunc) operand {
		x := subject.evaluate(lookup)
		if x.kind == unknown {
			return x
		}
		return truthOf(x.kind == text && test(x.text))
	}}
}

func (p *parser) sum() expression     { return p.arithmetic(p.product, "+", "-") }
func (p *parser) product() expression { return p.arithmetic(p.signed, "*", "/") }

func (p *parser) arithmetic(parse func() expression, operators ...string) expression {
	first := parse()
	if !p.at(operators...) {
		return first
	}
	p.require(integer, first)
	type step struct {
		operator string
		right    expression
	}
	var steps []step
	for p.at(operators...) {
		steps = append(steps, step{p.advance().symbol, p.require(integer, parse())})
	}
	return expression{integer, first.start, func(lookup lookupFunc) operand {
		result := first.evaluate(lookup)
		for _, s := range steps {
			result = calculate(s.operator, result, s.right.evaluate(lookup))
		}
		return result
	}}
}

func (p *parser) signed() expression {
	if !p.at("+", "-") {
		return p.primary()
	}
	sign := p.advance()
	if p.at(numberSymbol) {
		return p.number(sign.symbol, sign.start)
	}
	factor, inner := operand{kind: integer, integer: 1}, p.require(integer, p.nested(p.signed))
	if sign.symbol == "-" {
		factor.integer = -1
	}
	return expression{integer, sign.start, func(lookup lookupFunc) operand { return calculate("*", factor, inner.evaluate(lookup)) }}
}

func (p *parser) primary() expression {
	switch t := p.token; {
	case p.at(numberSymbol):
		return p.number("", t.start)
	case p.accept(nameSymbol):
		return expression{unknown, t.start, func(lookup lookupFunc) operand { return operandOf(lookup(t.text)) }}
	case p.accept(stringSymbol):
		return constant(t.start, operand{kind: text, text: t.text})
	case p.accept("TRUE"), p.accept("FALSE"):
		return constant(t.start, truthOf(t.symbol == "TRUE"))
	case p.accept("NULL"):
		return constant(t.start, operand{})
	case p.accept("("):
		inner := p.nested(p.or)
		p.expect(")")
		return inner
	}
	p.unexpected("a name, a value or (")
	return expression{}
}

func (p *parser) number(sign string, start int) expression {
	number, err := parseNumber(sign, p.token.text)
	if err != nil {
		p.fail(start, err.Error())
	}
	p.advance()
	return constant(start, number)
}

func constant(start int, o operand) expression {
	return expression{min(o.kind, integer), start, func(lookupFunc) operand { return o }}
}
