package converters

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/itchyny/gojq"

	"github.com/sluice-gateway/sluice/sdk"
)

type jqParameters struct {
	Query    string `json:"query" jsonschema:"required,minLength=1" jsonschema_description:"The jq query. It has no access to the environment or to files. property(NAME) reads a JMS header, property or annotation (null if there is none); properties and fields give the application properties and the AMQP fields as objects. setproperty(NAME; VALUE), where null removes, settopic(PATH) and removetopic pass their input on, and apply to the outputs that come of it. An output of removetopic removes its topic, and goes to no later converter or sink."`
	RawInput bool   `json:"rawInput" jsonschema_description:"Give the query the body's text as one string, rather than reading it as JSON."`
	MaxSteps int    `json:"maxSteps" jsonschema:"default=1000000,minimum=1" jsonschema_description:"How much work the query may do on one message, beyond 100 steps for each byte of the body. It ends a query that would never end."`
}

const (
	stepsPerByte = 100
	// partBytes is about what one more message, or one more property of it, takes in memory beside its content.
	partBytes = 256
)

type jq struct {
	limits
	jqParameters
	code *gojq.Code
}

func (l limits) newJQ(_ context.Context, p jqParameters) (*jq, error) {
	query, err := gojq.Parse(p.Query)
	if syntax, ok := errors.AsType[*gojq.ParseError](err); ok {
		return nil, fmt.Errorf("query: %w at offset %d", syntax, syntax.Offset)
	} else if err != nil {
		return nil, fmt.Errorf("query: %w", err)
	}
	p.MaxSteps = min(p.MaxSteps, math.MaxInt/2) // the steps for a body are added to it
	code, err := compileWithMessage(query)
	if err != nil {
		return nil, fmt.Errorf("query: %w", err)
	}
	return &jq{l, p, code}, nil
}

func (q *jq) Convert(_ context.Context, m *sdk.Message) error {
	input, err := q.input(m)
	if err != nil {
		return err
	}
	run := &jqRun{limits: q.limits, message: m}
	outputs := q.code.RunWithContext(&stepBudget{context.Background(), q.MaxSteps + stepsPerByte*len(m.Body)}, input, run)
	var parts []*sdk.Message
	for total := 0; ; {
		output, more := outputs.Next()
		if halt, ok := output.(*gojq.HaltError); !more || ok && halt.Value() == nil {
			break
		}
		if err, failed := output.(error); failed {
			return err
		}
		part := m.With(m.Body)
		if err := q.setTree(part, output); err != nil {
			return err
		}
		if total += partBytes + cap(part.Body) + run.apply(part); len(parts) > 0 && total > q.decompressed.bytes {
			return fmt.Errorf("after %d outputs, %w", len(parts), q.decompressed.exceeded())
		}
		parts = append(parts, part)
	}
	m.Split(parts...)
	return nil
}

func (q *jq) input(m *sdk.Message) (any, error) {
	body, err := document(m, "")
	switch {
	case err != nil:
		return nil, err
	case q.RawInput:
		return string(body), nil
	}
	return q.parseTree(body)
}

// stepBudget is a context that ends once it has been asked often enough, and gojq asks before each instruction. Unlike
// a timeout, it gives a message the same fate on a busy machine as on an idle one.
type stepBudget struct {
	context.Context
	left int
}

func (b *stepBudget) Done() <-chan struct{} {
	if b.left--; b.left >= 0 {
		return nil
	}
	spent := make(chan struct{})
	close(spent)
	return spent
}

func (b *stepBudget) Err() error {
	if b.left >= 0 {
		return nil
	}
	return errors.New("the query does not come to an end: mend it, or raise its parameter maxSteps")
}
