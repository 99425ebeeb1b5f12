package converters

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/avro"

	"github.com/sluice-gateway/sluice/sdk"
)

type avroParameters struct {
	SchemaFile  sdk.File `json:"schemaFile" jsonschema:"required" jsonschema_description:"The schema (.avsc) that the messages were written with."`
	HeaderBytes int      `json:"headerBytes" jsonschema:"minimum=0" jsonschema_description:"How many bytes come before the datum: 5 in Confluent's framing, 10 in Avro's single-object encoding."`
}

type avroToJSON struct {
	limits
	root        avroType
	headerBytes int
}

func (l limits) newAvro(_ context.Context, p avroParameters) (*avroToJSON, error) {
	text, err := os.ReadFile(string(p.SchemaFile))
	if err != nil {
		return nil, fmt.Errorf("schemaFile: %w", err)
	}
	schema, err := avro.Parse(strings.TrimPrefix(string(text), "\uFEFF"))
	if err != nil {
		return nil, fmt.Errorf("schemaFile: %w", err)
	}
	return &avroToJSON{l, avroTypes{}.of(schema.Root(), ""), max(p.HeaderBytes, 0)}, nil
}

func (a *avroToJSON) Convert(_ context.Context, m *sdk.Message) error {
	if bytes.HasPrefix(m.Body, []byte("Obj\x01")) {
		return errors.New("the body is an Avro container file: send each datum as a message of its own")
	}
	return a.setWritten(m, func(out []byte, limit size) ([]byte, error) {
		r := avroReader{limits: &a.limits, limit: limit, in: m.Body, out: out}
		r.take(int64(a.headerBytes))
		a.root(&r, 1)
		if len(r.in) > 0 {
			r.mismatch(fmt.Sprintf("%d bytes are left over", len(r.in)))
		}
		return r.out, r.err
	})
}
