package sdk_test

import (
	"context"
	"fmt"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/proto/pb"
	"github.com/sluice-gateway/sluice/sdk"
)

func wholeMetadata() *pb.Metadata {
	values := func(section string, names ...string) map[string]*pb.Value {
		all := map[string]*pb.Value{}
		for _, name := range names {
			all[name] = pb.Text(section + " " + name)
		}
		return all
	}
	return &pb.Metadata{
		Properties: values("property", "a", "JMSType", "JMSOther"), Annotations: values("annotation", "a", "x-b"),
		Fields: values("field", "a"), Headers: values("header", "JMSType", "routingKey", "own", pb.MessageKey),
	}
}

// metadataHost answers Batches.Metadata for a batch of one.
type metadataHost struct {
	grpc.ClientConnInterface
	calls int
}

func (h *metadataHost) Invoke(_ context.Context, _ string, _, reply any, _ ...grpc.CallOption) error {
	h.calls++
	reply.(*pb.MetadataResponse).Metadata = []*pb.Metadata{wholeMetadata()}
	return nil
}

// Whatever the host leaves out, a converter reads and writes the same. Given what it read, it does not ask again.
func TestOmittedMetadataMakesNoDifference(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "x-b", "JMSType", "JMSOther", "routingKey", "own", pb.MessageKey, "missing"})
	rapid.Check(t, func(t *rapid.T) {
		steps := rapid.SliceOf(rapid.IntRange(0, 7)).Draw(t, "steps")
		arguments := rapid.SliceOfN(names, len(steps), len(steps)).Draw(t, "names")
		convert := func(_ context.Context, whole *sdk.Message) error {
			parts := []*sdk.Message{whole.With(nil)}
			for i, name := range arguments {
				switch m := parts[i%len(parts)]; steps[i] {
				case 0, 1:
					m.Body = fmt.Append(m.Body, m.Lookup(name).Format(), ";")
				case 2:
					m.Body = fmt.Append(m.Body, len(m.Fields()), len(m.Annotations()), ";")
				case 3:
					m.SetProperty(name, i)
				case 4:
					m.SetProperty(name, nil)
				case 5:
					m.SetField(name, i)
				case 6:
					m.SetKey(name)
				case 7:
					parts = append(parts, m.With(nil))
				}
			}
			whole.Split(parts...)
			return nil
		}
		run := func(given *pb.Metadata) (outcome *pb.Outcome, read pb.Sections, calls int) {
			host := &metadataHost{}
			server := sdk.NewServer(host, sdk.Convert("x", convert))
			if _, err := server.Configure(t.Context(), &pb.ConfigureRequest{Kind: pb.Kind_KIND_CONVERTER, Name: "x"}); err != nil {
				t.Fatal(err)
			}
			response, err := server.Convert(t.Context(), &pb.BatchRequest{Instances: []uint64{0}, Messages: []*pb.Message{{Metadata: given}}})
			if err != nil {
				t.Fatal(err)
			}
			for _, m := range response.Outcomes[0].Messages {
				m.Metadata = m.Metadata.Over(wholeMetadata())
			}
			return response.Outcomes[0], pb.Sections(response.Read), host.calls
		}
		want, read, _ := run(wholeMetadata())
		some := pb.Sections(rapid.Uint32Range(0, uint32(pb.AllSections)).Draw(t, "sections"))
		for _, given := range []*pb.Metadata{nil, wholeMetadata().Only(some)} {
			if got, _, _ := run(given); !proto.Equal(got, want) {
				t.Fatalf("given %v: got %v, want %v", given, got, want)
			}
		}
		if _, _, calls := run(wholeMetadata().Only(read)); calls != 0 {
			t.Fatalf("it asked for more than the sections %b", read)
		}
	})
}
