package sdk

import (
	"context"
	"encoding/json"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Service steers one configured service: what to consume, when, and what to answer.
type Service interface {
	// Plan says what the service needs from the host.
	Plan() *Plan
	// Run works until ctx ends, then finishes what it has begun and returns. It returns as soon as a call on host
	// fails. The host runs it again after every pause or outage; any error of its own pauses the service.
	Run(ctx context.Context, host *Host) error
}

// Operator is a Service that answers the operations its type declares. Operate is called only while Run is, and ctx
// ends if the caller goes away. See [Invalid], [NotFound] and [Passing] for its errors.
type Operator interface {
	Operate(ctx context.Context, host *Host, operation string, input json.RawMessage) (json.RawMessage, error)
}

// The protocol's own descriptions; proto/ explains their fields.
type (
	// Plan is what a configured service asks of the host.
	Plan = pb.Plan
	// Source is a queue, or a subscription to a broker's topic.
	Source = pb.Source
	// Target is a queue or a broker's topic to send to.
	Target = pb.Target
	// Setting describes the service that a component is used in.
	Setting = pb.Setting
)

// Error policies for Plan.OnError.
const (
	Pause      = pb.ErrorPolicy_ERROR_POLICY_PAUSE
	DeadLetter = pb.ErrorPolicy_ERROR_POLICY_DEAD_LETTER
	Discard    = pb.ErrorPolicy_ERROR_POLICY_DISCARD
)

// run is the stop signal of one Run. Whichever of Run and Stop arrives first makes it.
type run struct {
	ctx  context.Context
	stop context.CancelFunc
}

func (s *server) run(id uint64) *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runs[id] == nil {
		ctx, stop := context.WithCancel(context.Background())
		s.runs[id] = &run{ctx, stop}
	}
	return s.runs[id]
}

func (s *server) service(id uint64) (*instance, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if in := s.instances[id]; in != nil && in.service != nil {
		return in, nil
	}
	return nil, status.Errorf(codes.NotFound, "no service is configured as instance %d", id)
}

func (s *server) Run(ctx context.Context, request *pb.RunRequest) (_ *pb.Empty, err error) {
	defer recovered(&err)
	in, err := s.service(request.Instance)
	if err != nil {
		return nil, err
	}
	r := s.run(request.Run)
	defer context.AfterFunc(ctx, r.stop)()
	defer func() {
		r.stop()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.runs, request.Run)
	}()
	return &pb.Empty{}, toStatus(in.service.Run(r.ctx, &Host{in.host, request.Run}))
}

func (s *server) Stop(_ context.Context, request *pb.RunRequest) (*pb.Empty, error) {
	s.run(request.Run).stop()
	return &pb.Empty{}, nil
}

func (s *server) Operate(ctx context.Context, request *pb.OperateRequest) (_ *pb.OperateResponse, err error) {
	defer recovered(&err)
	in, err := s.service(request.Instance)
	if err != nil {
		return nil, err
	}
	operator, ok := in.service.(Operator)
	if !ok {
		return nil, status.Errorf(codes.NotFound, "%s has no operations", in.name)
	}
	output, err := operator.Operate(ctx, &Host{in.host, request.Run}, request.Operation, request.Input)
	return &pb.OperateResponse{Output: output}, toStatus(err)
}

func toStatus(err error) error {
	if IsPassing(err) {
		return status.Error(codes.Unavailable, validText(err.Error()))
	}
	return err
}
