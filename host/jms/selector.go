package jms

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// maxNesting bounds brackets, NOTs and signs, and with them the stack. Chains of operators are loops and have no bound.
const maxNesting = 200

// Selector is a JMS message selector. It is safe for concurrent use.
type Selector struct{ condition expression }

type lookupFunc = func(name string) *pb.Value

// ParseSelector reads a selector. A blank one gives nil, which matches every message.
func ParseSelector(selector string) (*Selector, error) {
	if strings.TrimSpace(selector) == "" {
		return nil, nil
	}
	p := &parser{source: selector}
	p.advance()
	condition := p.require(boolean, p.or())
	if p.token.symbol != endSymbol {
		p.unexpected("AND, OR or the end")
	}
	if p.err != nil {
		return nil, p.err
	}
	return &Selector{condition}, nil
}

// Matches reports whether the selector is true of a message, rather than false or unknown.
func (s *Selector) Matches(lookup func(name string) *pb.Value) bool {
	return s == nil || s.condition.evaluate(lookup).is(true)
}

// expression is a compiled part of a selector.
type expression struct {
	// kind is boolean, text, integer for any number, or unknown where only a message can tell.
	kind     kind
	start    int
	evaluate func(lookupFunc) operand
}

// parser descends recursively. It keeps its first error, and from then on sees only the end, so every loop stops.
type parser struct {
	source string
	token  token
	depth  int
	err    error
}

func (p *parser) fail(offset int, problem string) {
	if p.err == nil {
		place := "at its end"
		if offset < len(p.source) {
			place = fmt.Sprintf("at character %d, %.20q", utf8.RuneCountInString(p.source[:offset])+1, p.source[offset:])
		}
		p.err = fmt.Errorf("the message selector is wrong %s: %s", place, problem)
	}
	p.token = token{symbol: endSymbol, start: len(p.source), end: len(p.source)}
}

func (p *parser) unexpected(wanted string) { p.fail(p.token.start, "expected "+wanted) }

// advance moves on, and gives the token that it leaves behind.
func (p *parser) advance() token {
	passed := p.token
	var err error
	if p.token, err = scan(p.source, passed.end); err != nil {
		p.fail(p.token.start, err.Error())
	}
	return passed
}

func (p *parser) at(symbols ...string) bool { return slices.Contains(symbols, p.token.symbol) }

func (p *parser) accept(symbol string) bool {
	found := p.at(symbol)
	if found {
		p.advance()
	}
	return found
}

func (p *parser) expect(symbol string) token {
	if !p.at(symbol) {
		p.unexpected(symbol)
	}
	return p.advance()
}

var kindNames = map[kind]string{boolean: "a condition", text: "a string", integer: "a number"}

// require refuses an expression that can never be of that kind.
func (p *parser) require(k kind, e expression) expression {
	if e.kind != unknown && e.kind != k {
		p.fail(e.start, fmt.Sprintf("expected %s, but this is %s", kindNames[k], kindNames[e.kind]))
	}
	return e
}

func (p *parser) nested(parse func() expression) expression {
	if p.depth++; p.depth > maxNesting {
		p.fail(p.token.start, fmt.Sprintf("it is nested more than %d deep", maxNesting))
	}
	defer func() { p.depth-- }()
	return parse()
}
