package service

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func (h steering) Send(ctx context.Context, request *pb.SendRequest) (*pb.Outcomes, error) {
	if request.Target.GetName() == "" {
		return nil, status.Error(codes.InvalidArgument, "the target has no name")
	}
	service, to := h.set.sender(request.Service, request.SharedConfig)
	if service == nil {
		return nil, status.Error(codes.Aborted, "the service has stopped")
	}
	if to == nil {
		return nil, status.Errorf(codes.Unavailable, "there is no shared configuration %q to send through", request.SharedConfig)
	}
	response := &pb.Outcomes{Outcomes: make([]*pb.Outcome, len(request.Messages))}
	var raws [][]byte
	var sent []*pb.Outcome
	for i, m := range request.Messages {
		response.Outcomes[i] = &pb.Outcome{}
		raw, err := codec.Encode(m)
		if limit := service.limits.MessageBytes; int64(len(m.Body)) > limit {
			err = fmt.Errorf("the body has %d bytes, and host.limits.messageBytes is %d", len(m.Body), limit)
		}
		if err != nil {
			response.Outcomes[i].Failure = h.failure(err, false)
			continue
		}
		raws, sent = append(raws, raw), append(sent, response.Outcomes[i])
	}
	for i, err := range to.client.Send(ctx, request.Target, raws) {
		if err != nil {
			sent[i].Failure = h.failure(err, !broker.IsBadMessage(err))
		}
	}
	return response, nil
}

func (h steering) failure(err error, passing bool) *pb.Failure {
	return &pb.Failure{Reason: pb.Text(h.set.Redact(err.Error())).GetText(), Passing: passing}
}

// sender finds the running service of that name, which may be draining after a change, and the connection it asks for.
func (s *Set) sender(name, shared string) (*service, *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runs {
		if r.service.config.Name != name {
			continue
		}
		if shared != "" {
			return r.service, s.shared[shared]
		}
		return r.service, r.service.connection
	}
	return nil, nil
}
