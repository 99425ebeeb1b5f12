package jms

import (
	"strconv"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// kind is the type of an operand. The numbers are in Java's order of promotion.
type kind uint8

const (
	unknown kind = iota // NULL
	boolean
	text
	opaque // bytes, lists and maps: there, but equal to nothing
	integer
	float
	double
)

// operand is a value in a selector. The zero operand is NULL.
type operand struct {
	kind    kind
	truth   bool
	text    string
	integer int64
	real    float64
}

func truthOf(b bool) operand { return operand{kind: boolean, truth: b} }

func (o operand) is(b bool) bool { return o.kind == boolean && o.truth == b }

func operandOf(v *pb.Value) operand {
	switch k := v.GetKind().(type) {
	case nil:
		return operand{}
	case *pb.Value_Text, *pb.Value_Uuid:
		return operand{kind: text, text: v.Format()}
	case *pb.Value_Boolean:
		return truthOf(k.Boolean)
	case *pb.Value_Float32:
		return operand{kind: float, real: float64(k.Float32)}
	case *pb.Value_Float64:
		return operand{kind: double, real: k.Float64}
	case *pb.Value_Binary, *pb.Value_Json:
		return operand{kind: opaque}
	}
	if n, ok := codec.Integer(v); ok {
		return operand{kind: integer, integer: n}
	}
	nearest, _ := strconv.ParseFloat(v.Format(), 64) // a decimal or a large ulong; out of range gives an infinity
	return operand{kind: double, real: nearest}
}

// promote converts a number to float or double.
func (o operand) promote(to kind) float64 {
	switch {
	case o.kind != integer:
		return o.real
	case to == float:
		return float64(float32(o.integer))
	}
	return float64(o.integer)
}

func not(o operand) operand {
	if o.kind != boolean {
		return operand{}
	}
	return truthOf(!o.truth)
}

// connect is OR if decisive is true and AND if it is false, in three-valued logic.
func connect(decisive bool, a, b operand) operand {
	switch {
	case a.is(decisive) || b.is(decisive):
		return truthOf(decisive)
	case a.kind == boolean && b.kind == boolean:
		return truthOf(!decisive)
	}
	return operand{}
}

// compare is unknown with NULL on either side, and false across unlike types, whatever the operator.
func compare(operator string, a, b operand) operand {
	switch wider := max(a.kind, b.kind); {
	case a.kind == unknown || b.kind == unknown:
		return operand{}
	case a.kind == integer && b.kind == integer:
		return truthOf(holds(operator, a.integer, b.integer))
	case a.kind >= integer && b.kind >= integer:
		return truthOf(holds(operator, a.promote(wider), b.promote(wider)))
	case a.kind == b.kind && a.kind != opaque && (operator == "=" || operator == "<>"):
		return truthOf((a == b) == (operator == "="))
	}
	return truthOf(false)
}

func holds[T int64 | float64](operator string, a, b T) bool {
	switch operator {
	case "=":
		return a == b
	case "<>":
		return a != b
	case "<":
		return a < b
	case "<=":
		return a <= b
	case ">":
		return a > b
	}
	return a >= b
}

// calculate follows Java: integers wrap round and their division truncates. What Java would throw on is unknown.
func calculate(operator string, a, b operand) operand {
	switch wider := max(a.kind, b.kind); {
	case a.kind < integer || b.kind < integer, wider == integer && operator == "/" && b.integer == 0:
		return operand{}
	case wider == integer:
		return operand{kind: integer, integer: apply(operator, a.integer, b.integer)}
	case wider == float:
		return operand{kind: float, real: float64(apply(operator, float32(a.promote(float)), float32(b.promote(float))))}
	}
	return operand{kind: double, real: apply(operator, a.promote(double), b.promote(double))}
}

func apply[T int64 | float32 | float64](operator string, a, b T) T {
	switch operator {
	case "+":
		return a + b
	case "-":
		return a - b
	case "*":
		return a * b
	}
	return a / b
}
