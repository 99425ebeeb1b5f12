package codec_test

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// wire reads hexadecimal bytes, and 'quoted text' as it stands.
func wire(notation string) (raw []byte) {
	for i, part := range strings.Split(notation, "'") {
		if i%2 == 1 {
			raw = append(raw, part...)
			continue
		}
		decoded, err := hex.DecodeString(strings.ReplaceAll(part, " ", ""))
		if err != nil {
			panic(err)
		}
		raw = append(raw, decoded...)
	}
	return raw
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func marshal(m *amqp.Message) []byte { return must(m.MarshalBinary()) }

func parse(t rapid.TB, raw []byte) *codec.Message {
	t.Helper()
	m, err := codec.Parse(raw, 0)
	if err != nil {
		t.Fatalf("Parse(%x): %v", raw, err)
	}
	return &m
}

func values(natives map[string]any) map[string]*pb.Value {
	all := map[string]*pb.Value{}
	for name, native := range natives {
		all[name] = must(pb.ValueOf(native))
	}
	return all
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got the error %v, want one with %q", err, part)
	}
}
