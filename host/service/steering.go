package service

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// steering answers the calls of service plugins. Each call works under its run's context and not the caller's, so that
// a plugin's crash leaves no message half done.
type steering struct {
	pb.UnimplementedHostServer
	set *Set
}

// Host gives the server for the calls of service plugins.
func (s *Set) Host() pb.HostServer { return steering{set: s} }

// misuse is a call that makes no sense. It fails without ending the run.
type misuse struct{ error }

// within makes a call in a run. Any failure but misuse ends the run.
func within[T any](h steering, id uint64, call func(*run) (*T, error)) (*T, error) {
	h.set.mu.Lock()
	r := h.set.runs[id]
	if r != nil {
		r.calls.Add(1)
	}
	h.set.mu.Unlock()
	if r == nil {
		return nil, status.Error(codes.Aborted, "the service has stopped")
	}
	defer r.calls.Done()
	r.working.Add(1)
	defer r.working.Add(-1)

	response, err := call(r)
	if err == nil {
		return response, nil
	}
	if _, wrong := errors.AsType[misuse](err); wrong {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	// Other outages are waited out where they happen, so what is left comes from the broker or a bad message.
	r.fail(brokerError(err))
	return nil, status.Error(codes.Aborted, h.set.Redact(err.Error()))
}

func (h steering) Open(_ context.Context, request *pb.OpenRequest) (*pb.OpenResponse, error) {
	return within(h, request.Run, func(r *run) (*pb.OpenResponse, error) {
		if request.Source.GetName() == "" {
			return nil, misuse{errors.New("the source has no name")}
		}
		s := r.service
		c, err := s.consume(r.stopping, request.Source, r.assembly.Plan)
		if err != nil {
			return nil, err
		}
		feed, err := r.pipeline.Open(s.connection.client, c.Consumer, c.read, s.deadLetters(request.Source))
		if err != nil {
			s.idle.put(c)
			return nil, misuse{err}
		}
		go r.watch(c.Done(), func() error { return brokerError(c.Err()) })
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sources = append(r.sources, &source{Source: feed, consumer: c})
		return &pb.OpenResponse{Consumer: uint64(len(r.sources))}, nil
	})
}

func (r *run) source(id uint64) (*source, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if id == 0 || id > uint64(len(r.sources)) {
		return nil, misuse{fmt.Errorf("this run has no consumer %d", id)}
	}
	return r.sources[id-1], nil
}

func (h steering) Pump(_ context.Context, request *pb.PumpRequest) (*pb.Empty, error) {
	return within(h, request.Run, func(r *run) (*pb.Empty, error) {
		source, err := r.source(request.Consumer)
		if err != nil {
			return nil, err
		}
		if request.Limit > 0 {
			err = source.Poll(r.ctx, int(request.Limit), request.Settling, pb.Milliseconds(request.TimeoutMs))
		} else {
			err = source.Pump(r.ctx, request.Settling)
		}
		return &pb.Empty{}, err
	})
}
