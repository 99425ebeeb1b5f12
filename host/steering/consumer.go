package steering

import (
	"context"
	"sync"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// mostExecutions stands in for no limit. An execution costs some 40 kB, which the bound on the bytes of messages does
// not see.
const mostExecutions = 4096

// consumer is a source that a service plugin has opened.
type consumer struct {
	*consume.Consumer
	executing sync.Once

	mu         cond.Mutex
	handedBack []*pb.Delivery // by executions, for the next Execute
	executed   bool           // no more will be
	err        error          // why
}

// Pump implements pb.HostServer.
func (s *Server) Pump(_ context.Context, request *pb.PumpRequest) (*pb.Empty, error) {
	return within(s, request.Run, func(r *Run) (*pb.Empty, error) {
		c, err := r.consumer(request.Consumer)
		if err != nil {
			return nil, err
		}
		options := consume.Options{Limit: int(request.Limit), Settling: request.Settling}
		if options.Limit > 0 {
			options.Timeout = pb.Milliseconds(request.TimeoutMs)
		}
		return &pb.Empty{}, c.Run(options)
	})
}

// Fetch implements pb.HostServer.
func (s *Server) Fetch(caller context.Context, request *pb.FetchRequest) (*pb.FetchResponse, error) {
	return within(s, request.Run, func(r *Run) (*pb.FetchResponse, error) {
		c, err := r.consumer(request.Consumer)
		if err != nil {
			return nil, err
		}
		if request.Max == 0 {
			return nil, consume.Misuse("a fetch has to ask for at least one message")
		}
		response := &pb.FetchResponse{}
		err = c.Run(consume.Options{
			Limit: int(request.Max), Wait: pb.Milliseconds(request.WaitMs), KeepCredit: request.KeepCredit, LendAll: true,
			Bodies: func(j *pipeline.Job) bool {
				return request.Bodies && (request.OnlyMediaType == "" || j.HasMediaType(request.OnlyMediaType))
			},
			HandBack: func(deliveries []*pb.Delivery) { response.Deliveries = append(response.Deliveries, deliveries...) },
		})
		if err == nil && caller.Err() != nil {
			unheard := &pb.SettleRequest{}
			for _, d := range response.Deliveries {
				unheard.Release = append(unheard.Release, d.Id)
			}
			return &pb.FetchResponse{}, r.Engine.Settle(unheard)
		}
		response.Full = c.Full()
		return response, err
	})
}

// Execute implements pb.HostServer.
func (s *Server) Execute(caller context.Context, request *pb.ExecuteRequest) (*pb.FetchResponse, error) {
	return within(s, request.Run, func(r *Run) (*pb.FetchResponse, error) {
		c, err := r.consumer(request.Consumer)
		if err == nil {
			err = r.Engine.Reply(request.Replies)
		}
		if err != nil {
			return nil, err
		}
		c.executing.Do(func() {
			r.begin()
			go func() {
				defer r.end()
				c.execute(request)
			}()
		})
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.mu.Wait(caller, func() bool { return len(c.handedBack) > 0 || c.executed }) != nil {
			return &pb.FetchResponse{}, nil
		}
		response := &pb.FetchResponse{Deliveries: c.handedBack}
		if c.handedBack = nil; len(response.Deliveries) == 0 {
			return response, c.err
		}
		return response, nil
	})
}

// execute goes on between the calls, until the engine stops.
func (c *consumer) execute(request *pb.ExecuteRequest) {
	options := consume.Options{
		Executions: mostExecutions, Processing: processing(request.Process),
		HandBack: func(deliveries []*pb.Delivery) {
			c.mu.Change(func() { c.handedBack = append(c.handedBack, deliveries...) })
		},
	}
	if request.Executions > 0 {
		options.Executions = int(min(request.Executions, mostExecutions))
	}
	if request.OwnMediaType != "" {
		options.Bodies = func(j *pipeline.Job) bool { return j.HasMediaType(request.OwnMediaType) }
	}
	err := c.Run(options)
	c.mu.Change(func() { c.executed, c.err = true, err })
}
