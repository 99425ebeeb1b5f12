package sdktest

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
	"github.com/sluice-gateway/sluice/sdk"
)

// Plan is what a service asks of the host.
func (in *Instance) Plan() *sdk.Plan { return in.plan }

// Run is a service that is running.
type Run struct {
	in      *Instance
	request *pb.RunRequest
	ended   chan struct{}
	err     error
}

// Start runs a service until Stop, or the end of the test. An instance has one run at a time.
func (in *Instance) Start() *Run {
	r := &Run{in: in, request: &pb.RunRequest{Instance: instanceID, Run: in.host.lastID.Add(1)}, ended: make(chan struct{})}
	in.host.change(func() { in.host.stopping, in.host.held = false, map[uint64]*delivery{} })
	go func() {
		defer close(r.ended)
		_, err := in.plugin.Run(context.Background(), r.request)
		r.err = fromStatus(err)
	}()
	in.t.Cleanup(func() { _ = r.Stop() }) // a test that cares for the error has called Stop
	return r
}

// Fate is what a service did with one delivery.
type Fate struct {
	// Processed is what passed the pipeline: the message itself, or its parts.
	Processed []Message
	// Err is why it failed. It went to the error policy, unless Answered.
	Err      error
	Answered bool
	// Released says that it went back to the broker: on purpose, or because the run ended first.
	Released bool
}

// Enqueue puts messages on the service's queue, all at once. The function that it gives waits until the service has
// settled them all or has ended, and tells the fate of each.
func (in *Instance) Enqueue(messages ...Message) (wait func(*Run) []Fate) {
	deliveries := make([]*delivery, len(messages))
	for i, m := range messages {
		deliveries[i] = &delivery{id: in.host.lastID.Add(1), message: m, settled: make(chan struct{})}
	}
	in.host.change(func() { in.host.waiting = append(in.host.waiting, deliveries...) })
	return func(r *Run) []Fate {
		fates := make([]Fate, len(deliveries))
		for i, d := range deliveries {
			select {
			case <-d.settled:
			case <-r.ended:
			}
			select {
			case <-d.settled:
				fates[i] = d.fate
			default:
				fates[i] = Fate{Released: true}
			}
		}
		return fates
	}
}

// Deliver enqueues messages and waits for their fates.
func (r *Run) Deliver(messages ...Message) []Fate { return r.in.Enqueue(messages...)(r) }

// Operate calls one of the service's operations with JSON, as the API does.
func (r *Run) Operate(operation, input string) (string, error) {
	response, err := r.in.plugin.Operate(r.in.t.Context(), &pb.OperateRequest{
		Instance: instanceID, Run: r.request.Run, Operation: operation, Input: []byte(input),
	})
	return string(response.GetOutput()), fromStatus(err)
}

// Stop asks the service to finish, waits for it, and gives the error of its Run.
func (r *Run) Stop() error {
	select {
	case <-r.ended:
		return r.err
	default:
	}
	if _, err := r.in.plugin.Stop(context.Background(), r.request); err != nil {
		return err
	}
	r.in.host.change(func() { r.in.host.stopping = true })
	<-r.ended
	return r.err
}

func fromStatus(err error) error {
	if status.Code(err) == codes.Unavailable {
		return sdk.Passing(errors.New(status.Convert(err).Message()))
	}
	return err
}
