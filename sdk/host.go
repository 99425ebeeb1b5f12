package sdk

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// link is an instance's way back to the host.
type link struct {
	client  pb.HostClient
	setting *pb.Setting
}

type linkKey struct{}

// SettingOf describes the service that a component is used in. It takes the context of a constructor or a sink's Write.
func SettingOf(ctx context.Context) *Setting {
	if l, ok := ctx.Value(linkKey{}).(*link); ok && l.setting != nil {
		return l.setting
	}
	return &Setting{}
}

// Send lets a sink send through the host, on its service's connection or on the shared one named. It takes the context
// of Write, and gives one error for each message: nil only if the broker accepted it.
func Send(ctx context.Context, sharedConfig string, target *Target, messages ...*Message) []error {
	l, ok := ctx.Value(linkKey{}).(*link)
	if !ok {
		panic("sdk.Send needs the context of a sink's Write")
	}
	return l.send(ctx, &pb.SendRequest{SharedConfig: sharedConfig, Target: target}, messages)
}

func (l *link) send(ctx context.Context, request *pb.SendRequest, messages []*Message) []error {
	request.Service, request.Messages, request.Parts = l.setting.GetService(), outgoing(messages), map[uint32]*pb.Parts{}
	for i, m := range messages {
		if len(m.parts) > 0 {
			request.Parts[uint32(i)] = &pb.Parts{Messages: outgoing(m.parts)}
		}
	}
	response, err := l.client.Send(ctx, request)
	errs := make([]error, len(messages))
	for i := range errs {
		if errs[i] = fromStatus(err); err == nil {
			errs[i] = fromFailure(response.Outcomes[i].Failure)
		}
	}
	return errs
}

// outgoing leaves out the headers, which are most of the metadata and never reach a broker.
func outgoing(messages []*Message) []*pb.Message {
	all := make([]*pb.Message, len(messages))
	for i, m := range messages {
		all[i] = m.answer()
		all[i].Metadata = &pb.Metadata{Properties: m.Properties(), Annotations: m.Annotations(), Fields: m.Fields()}
	}
	return all
}

// fromStatus counts every failed call as an outage, except one that the host refused as wrong.
func fromStatus(err error) error {
	if err == nil {
		return nil
	}
	s := status.Convert(err)
	if s.Code() == codes.InvalidArgument {
		return errors.New(s.Message())
	}
	return Passing(errors.New(s.Message()))
}

// Host is what a service steers, for the length of one Run. Its calls take no context: work that has begun is
// finished during a stop, and the host fails every call once the run is over.
type Host struct {
	*link
	run uint64
}

// Open starts to consume from a source. Nothing is delivered before Pump, Execute, Answer or Fetch.
func (h *Host) Open(source *Source) (*Consumer, error) {
	response, err := h.client.Open(context.Background(), &pb.OpenRequest{Run: h.run, Source: source})
	if err != nil {
		return nil, fromStatus(err)
	}
	return &Consumer{h, response.Consumer}, nil
}

// Send gives one error for each message: nil only if the broker accepted it. A message that holds several others can
// name them with [Message.Split], and the archive of a service that only sends then has them in its place.
func (h *Host) Send(target *Target, messages ...*Message) []error {
	return h.send(context.Background(), &pb.SendRequest{Target: target}, messages)
}
