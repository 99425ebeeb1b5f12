// Package steering is the gRPC server that service plugins call. It turns their calls into the options of a run's
// [consume.Engine], and keeps no message of its own.
package steering

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/proto/pb"
)

var errStopped = status.Error(codes.Aborted, "the service has stopped")

// Server has the runs of one host. Each call works under its run's context and not the caller's, so that a plugin's
// crash leaves no message half done.
type Server struct {
	pb.UnimplementedHostServer
	// Announce, if set, is told which services are running whenever that changes.
	Announce func(services []string)

	mu     sync.Mutex
	runs   map[uint64]*Run
	byName map[string]*Run
	lastID uint64
}

func (s *Server) enter(r *Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runs == nil {
		s.runs, s.byName = map[uint64]*Run{}, map[string]*Run{}
	}
	s.lastID++
	r.id, s.runs[s.lastID], s.byName[r.Engine.Service.Name] = s.lastID, r, r
	s.announce()
}

// refuseCalls leaves a run known only to its sinks, which may still have to send for what is under way.
func (s *Server) refuseCalls(r *Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.runs, r.id)
}

func (s *Server) exit(r *Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byName, r.Engine.Service.Name)
	s.announce()
}

func (s *Server) announce() {
	if s.Announce == nil {
		return
	}
	names := make([]string, 0, len(s.byName))
	for name := range s.byName {
		names = append(names, name)
	}
	s.Announce(names)
}

// within makes a call in a run. Any failure but misuse ends the run.
func within[T any](s *Server, id uint64, call func(*Run) (*T, error)) (*T, error) {
	s.mu.Lock()
	r := s.runs[id]
	if r != nil {
		r.begin()
	}
	s.mu.Unlock()
	if r == nil {
		return nil, errStopped
	}
	defer r.end()
	response, err := call(r)
	switch {
	case err == nil:
		return response, nil
	case errors.Is(err, consume.ErrMisuse):
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	r.Engine.Fail(err)
	return nil, status.Error(codes.Aborted, r.Engine.Redact(err.Error()))
}

// Open implements pb.HostServer.
func (s *Server) Open(_ context.Context, request *pb.OpenRequest) (*pb.OpenResponse, error) {
	return within(s, request.Run, func(r *Run) (*pb.OpenResponse, error) {
		if request.Source.GetName() == "" {
			return nil, consume.Misuse("the source has no name")
		}
		source, err := r.Open(r.Engine.Stopping(), request.Source)
		if err != nil {
			return nil, err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.consumers = append(r.consumers, &consumer{Consumer: r.Engine.Open(source)})
		return &pb.OpenResponse{Consumer: uint64(len(r.consumers))}, nil
	})
}

// Process implements pb.HostServer.
func (s *Server) Process(_ context.Context, request *pb.ProcessRequest) (*pb.Outcomes, error) {
	return within(s, request.Run, func(r *Run) (*pb.Outcomes, error) { return r.Engine.Process(request.Deliveries, processing(request)) })
}

// Settle implements pb.HostServer.
func (s *Server) Settle(_ context.Context, request *pb.SettleRequest) (*pb.Empty, error) {
	return within(s, request.Run, func(r *Run) (*pb.Empty, error) { return &pb.Empty{}, r.Engine.Settle(request) })
}

func processing(request *pb.ProcessRequest) consume.Processing {
	how := consume.Processing{Forever: request.GetRetryForever(), Brief: request.GetBrief(), Settle: request.GetSettle()}
	for _, ms := range request.GetRetryDelaysMs() {
		how.Delays = append(how.Delays, pb.Milliseconds(ms))
	}
	if request.GetResults() && how.Brief {
		how.Results = pb.Properties | pb.Fields | pb.Key
	} else if request.GetResults() {
		how.Results = pb.AllSections
	}
	return how
}
