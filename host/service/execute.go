package service

import (
	"cmp"
	"context"
	"sync"

	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// mostExecutions stands in for no limit. An execution costs some 40 kB, which the bound on the bytes of messages does
// not see.
const mostExecutions = 4096

// executor processes the messages of a source one by one, several at a time, and involves the service plugin only in
// those that need it. An execution lasts until its message is settled.
type executor struct {
	run     *run
	source  *source
	process *pb.ProcessRequest
	ownType string
	// busy holds a token for each execution, and forPlugin has room for a delivery from each.
	busy      chan struct{}
	forPlugin chan *pb.Delivery
}

func (h steering) Execute(_ context.Context, request *pb.ExecuteRequest) (*pb.FetchResponse, error) {
	return within(h, request.Run, func(r *run) (*pb.FetchResponse, error) {
		source, err := r.source(request.Consumer)
		if err != nil {
			return nil, err
		}
		source.executing.Do(func() {
			limit := request.Executions
			if limit <= 0 || limit > mostExecutions {
				limit = mostExecutions
			}
			source.executor = &executor{
				run: r, source: source, process: cmp.Or(request.Process, &pb.ProcessRequest{}), ownType: request.OwnMediaType,
				busy: make(chan struct{}, limit), forPlugin: make(chan *pb.Delivery, limit),
			}
			r.calls.Go(source.executor.work)
		})
		response := &pb.FetchResponse{}
		for d := range source.executor.forPlugin {
			if response.Deliveries = append(response.Deliveries, d); len(source.executor.forPlugin) == 0 {
				break
			}
		}
		return response, nil
	})
}

// work goes on until the run is stopping. It never has the broker send more than it could start on.
func (e *executor) work() {
	e.run.working.Add(1)
	defer e.run.working.Add(-1)
	defer close(e.forPlugin)
	var executions sync.WaitGroup
	defer executions.Wait()
	for {
		e.busy <- struct{}{} // waits for a free execution
		<-e.busy
		jobs, err := e.source.Fetch(e.run.ctx, cap(e.busy)-len(e.busy), -1, true)
		if e.check(err); len(jobs) == 0 {
			return
		}
		for _, j := range jobs {
			e.busy <- struct{}{}
			executions.Go(func() {
				e.check(e.execute(j))
				<-e.busy
			})
		}
	}
}

func (e *executor) check(err error) {
	if err != nil {
		e.run.fail(brokerError(err))
	}
}

func (e *executor) execute(j *pipeline.Job) error {
	h := &held{source: e.source, whole: j, gone: make(chan struct{})}
	d := &pb.Delivery{Id: e.run.hold(h)}
	if e.ownType != "" && j.HasMediaType(e.ownType) {
		d.Message = j.Input()
	} else {
		processed, err := e.run.process(e.process, d)
		if err != nil || processed.Settled {
			return err
		}
		outcome := processed.Outcomes[0]
		d.Failure, d.Results, d.Fields = outcome.Failure, outcome.Messages, j.Fields()
	}
	e.forPlugin <- d
	select {
	case <-h.gone:
	case <-e.run.stopping.Done(): // no execution is needed any more, and the plugin may be dead
	}
	return nil
}
