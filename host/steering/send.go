package steering

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Send implements pb.HostServer.
func (s *Server) Send(ctx context.Context, request *pb.SendRequest) (*pb.Outcomes, error) {
	if request.Target.GetName() == "" {
		return nil, status.Error(codes.InvalidArgument, "the target has no name")
	}
	s.mu.Lock()
	r := s.byName[request.Service]
	s.mu.Unlock()
	if r == nil {
		return nil, errStopped
	}
	e, to := r.Engine, r.Engine.Broker
	if request.SharedConfig != "" {
		if to = r.Shared(request.SharedConfig); to == nil {
			return nil, status.Errorf(codes.Unavailable, "there is no shared configuration %q to send through", request.SharedConfig)
		}
	}
	response := &pb.Outcomes{Outcomes: make([]*pb.Outcome, len(request.Messages))}
	var raws [][]byte
	var sent []*pb.Outcome
	for i, m := range request.Messages {
		raw, err := e.Encode(m)
		if response.Outcomes[i] = (&pb.Outcome{Failure: failure.ToProtocol(err, e.Redact)}); err == nil {
			raws, sent = append(raws, raw), append(sent, response.Outcomes[i])
		}
	}
	for i, err := range to.Send(ctx, request.Target, raws) {
		sent[i].Failure = failure.ToProtocol(err, e.Redact)
	}
	r.recordSent(ctx, request, response.Outcomes)
	if request.Settle == nil || slices.ContainsFunc(response.Outcomes, func(o *pb.Outcome) bool { return o.Failure != nil }) {
		return response, nil
	}
	_, err := s.Settle(ctx, request.Settle)
	return response, err
}

// recordSent counts and archives the messages of a service that only sends. One with a source records what it
// receives instead. A failure to archive is only logged, since telling the sender would have it send the messages again.
func (r *Run) recordSent(ctx context.Context, request *pb.SendRequest, outcomes []*pb.Outcome) {
	if r.Plan.Source != nil || len(r.Plan.Targets) == 0 {
		return
	}
	accepted, archived := 0, []*pb.Message(nil)
	for i, m := range request.Messages {
		if outcomes[i].Failure != nil {
			continue
		}
		if accepted++; request.Parts[uint32(i)] != nil {
			archived = append(archived, request.Parts[uint32(i)].Messages...)
		} else {
			archived = append(archived, m)
		}
	}
	for _, m := range archived {
		if id := m.Metadata.GetFields()["messageId"]; id != nil {
			m.Metadata.Headers = map[string]*pb.Value{pb.MessageKey: id}
		}
	}
	if err := r.Engine.RecordSent(ctx, accepted, len(outcomes)-accepted, archived); err != nil {
		r.Engine.Monitor.Log.Error("sent messages are missing from the archive", "messages", len(archived), "error", err)
	}
}
