package service

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func (h steering) Send(ctx context.Context, request *pb.SendRequest) (*pb.Outcomes, error) {
	if request.Target.GetName() == "" {
		return nil, status.Error(codes.InvalidArgument, "the target has no name")
	}
	r, to := h.set.sender(request.Service, request.SharedConfig)
	if r == nil {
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
		if err = cmp.Or(r.service.limits.CheckBody(m.Body), err); err != nil {
			response.Outcomes[i].Failure = h.failure(err, false)
			continue
		}
		raws, sent = append(raws, raw), append(sent, response.Outcomes[i])
	}
	for i, err := range to.client.Send(ctx, request.Target, raws) {
		if err != nil {
			sent[i].Failure = h.failure(err, failure.KindOf(err) != failure.BadMessage)
		}
	}
	r.recordSent(ctx, request, response.Outcomes)
	if request.Settle == nil || slices.ContainsFunc(response.Outcomes, func(o *pb.Outcome) bool { return o.Failure != nil }) {
		return response, nil
	}
	_, err := h.Settle(ctx, request.Settle)
	return response, err
}

// recordSent counts and archives the messages of a service that only sends. One with a source records what it
// receives instead. A failure to archive is only logged, since telling the sender would have it send the messages again.
func (r *run) recordSent(ctx context.Context, request *pb.SendRequest, outcomes []*pb.Outcome) {
	if plan := r.assembly.Plan; plan.Source != nil || len(plan.Targets) == 0 {
		return
	}
	monitor := r.service.monitor
	monitor.Received.Add(int64(len(outcomes)))
	var accepted []*pb.Message
	for i, m := range request.Messages {
		if outcomes[i].Failure != nil {
			monitor.Failed.Add(1)
			continue
		}
		monitor.Published.Add(1)
		if parts := request.Parts[uint32(i)]; parts != nil {
			accepted = append(accepted, parts.Messages...)
		} else {
			accepted = append(accepted, m)
		}
	}
	if r.pipeline.Archive == nil {
		return
	}
	for _, m := range accepted {
		if id := m.Metadata.GetFields()["messageId"]; id != nil {
			m.Metadata.Headers = map[string]*pb.Value{pb.MessageKey: id}
		}
	}
	if err := r.pipeline.ArchiveSent(ctx, accepted); err != nil {
		r.service.log.Error("sent messages are missing from the archive", "messages", len(accepted), "error", err)
	}
}

func (h steering) failure(err error, passing bool) *pb.Failure {
	return &pb.Failure{Reason: pb.Text(h.set.Redact(err.Error())).GetText(), Passing: passing}
}

// sender finds the run of the service of that name, which may be draining after a change, and the connection it asks for.
func (s *Set) sender(name, shared string) (*run, *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runs {
		if r.service.config.Name != name {
			continue
		}
		if shared != "" {
			return r, s.shared[shared]
		}
		return r, r.service.connection
	}
	return nil, nil
}
