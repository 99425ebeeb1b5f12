package service

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// held is a delivery that a service plugin has fetched and not yet settled.
type held struct {
	source *source
	whole  *pipeline.Job
	// parts are those of its parts that have been processed or failed. Where there are any, they are what gets
	// counted and archived, in place of the whole.
	parts []*pipeline.Job
	keys  map[string]int // into parts
	// gone, if not nil, is closed once the broker has been told of the delivery's fate.
	gone chan struct{}
}

func (h steering) Fetch(caller context.Context, request *pb.FetchRequest) (*pb.FetchResponse, error) {
	return within(h, request.Run, func(r *run) (*pb.FetchResponse, error) {
		source, err := r.source(request.Consumer)
		if err != nil {
			return nil, err
		}
		if request.Max == 0 {
			return nil, misuse{errors.New("a fetch has to ask for at least one message")}
		}
		jobs, err := source.Fetch(r.ctx, int(request.Max), pb.Milliseconds(request.WaitMs), request.KeepCredit)
		if err != nil {
			return nil, err
		}
		if caller.Err() != nil {
			return &pb.FetchResponse{}, source.Release(r.ctx, jobs)
		}
		response := &pb.FetchResponse{Full: source.Full()}
		for _, j := range jobs {
			d := &pb.Delivery{Id: r.hold(&held{source: source, whole: j}), Failure: r.failureOf(j)}
			if request.Bodies && (request.OnlyMediaType == "" || j.HasMediaType(request.OnlyMediaType)) {
				d.Message = j.Input()
			}
			response.Deliveries = append(response.Deliveries, d)
		}
		return response, nil
	})
}

func (r *run) hold(h *held) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastID++
	r.held[r.lastID] = h
	return r.lastID
}

// failureOf hides secrets, since the plugin may put the reason into a reply.
func (r *run) failureOf(j *pipeline.Job) *pb.Failure {
	f := j.Failure()
	if f == nil {
		return nil
	}
	return &pb.Failure{Reason: r.service.set.Redact(f.Reason), Attempts: f.Attempts}
}

// jobs finds the job of each delivery, and makes one for each part.
func (r *run) jobs(deliveries []*pb.Delivery) (owners []*held, jobs []*pipeline.Job, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range deliveries {
		h := r.held[d.Id]
		if h == nil {
			return nil, nil, misuse{fmt.Errorf("the delivery %d is unknown or already settled", d.Id)}
		}
		j := h.whole
		if d.Message != nil {
			j = j.Part(d.Message)
		}
		owners, jobs = append(owners, h), append(jobs, j)
	}
	return owners, jobs, nil
}

func (h steering) Process(_ context.Context, request *pb.ProcessRequest) (*pb.Outcomes, error) {
	return within(h, request.Run, func(r *run) (*pb.Outcomes, error) { return r.process(request, request.Deliveries...) })
}

func (r *run) process(how *pb.ProcessRequest, deliveries ...*pb.Delivery) (*pb.Outcomes, error) {
	owners, jobs, err := r.jobs(deliveries)
	if err != nil {
		return nil, err
	}
	retry := pipeline.Retry{Forever: how.RetryForever}
	for _, ms := range how.RetryDelaysMs {
		retry.Delays = append(retry.Delays, pb.Milliseconds(ms))
	}
	if err := r.pipeline.Process(r.ctx, jobs, retry); err != nil {
		return nil, err
	}
	response := &pb.Outcomes{}
	var succeeded []uint64
	for i, j := range jobs {
		outcome := &pb.Outcome{Failure: r.failureOf(j)}
		response.Outcomes = append(response.Outcomes, outcome)
		if outcome.Failure != nil {
			continue
		}
		if how.Results && how.Brief {
			outcome.Messages = abridge(r.pipeline.Results(j, pb.Properties|pb.Fields|pb.Key))
		} else if how.Results {
			outcome.Messages = r.pipeline.Results(j, pb.AllSections)
		}
		r.add(owners[i], j)
		succeeded = append(succeeded, deliveries[i].Id)
	}
	if response.Settled = how.Settle && len(succeeded) == len(jobs); response.Settled {
		err = r.accept(succeeded)
	}
	return response, err
}

// abridge leaves the metadata that a document has. The rest costs more to carry than a small body does.
func abridge(results []*pb.Message) []*pb.Message {
	for _, result := range results {
		if m := result.Metadata; m != nil {
			result.Metadata = &pb.Metadata{Properties: m.Properties, Fields: only(m.Fields, "messageId"), Headers: only(m.Headers, pb.MessageKey)}
		}
	}
	return results
}

func only(values map[string]*pb.Value, name string) map[string]*pb.Value {
	if values[name] == nil {
		return nil
	}
	return map[string]*pb.Value{name: values[name]}
}

func (h steering) Settle(_ context.Context, request *pb.SettleRequest) (*pb.Empty, error) {
	return within(h, request.Run, func(r *run) (*pb.Empty, error) {
		failed := slices.Concat(request.Failed, request.Answered)
		owners, jobs, err := r.jobs(failed)
		if err != nil {
			return nil, err
		}
		settled := slices.Clone(request.Accept)
		for i, j := range jobs {
			if j.Fail(failed[i].Failure); i >= len(request.Failed) {
				j.Answered()
			}
			r.add(owners[i], j)
			settled = append(settled, failed[i].Id)
		}
		whole := func(h *held) []*pipeline.Job { return []*pipeline.Job{h.whole} }
		if err := r.letGo(request.Release, whole, (*source).Release); err != nil {
			return nil, err
		}
		return &pb.Empty{}, r.accept(settled)
	})
}

// accept settles deliveries, once the error policy has dealt with what has failed of them.
func (r *run) accept(ids []uint64) error { return r.letGo(ids, (*held).outcome, (*source).Settle) }

// add takes in the latest state of a part. One that has passed the pipeline and is then failed by its service is known
// by its key, and so counted once.
func (r *run) add(h *held, j *pipeline.Job) {
	if j == h.whole {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if i, known := h.keys[j.Key()]; known && j.Failure() != nil && h.parts[i].Failure() == nil {
		h.parts[i] = j
		return
	}
	if h.keys == nil {
		h.keys = map[string]int{}
	}
	h.keys[j.Key()], h.parts = len(h.parts), append(h.parts, j)
}

// outcome gives the jobs that stand for the delivery when it is settled.
func (h *held) outcome() []*pipeline.Job {
	if len(h.parts) == 0 || h.whole.Failure() != nil {
		return []*pipeline.Job{h.whole}
	}
	return h.parts
}

// letGo forgets deliveries, and has each source finish its own, in the order of arrival.
func (r *run) letGo(ids []uint64, jobsOf func(*held) []*pipeline.Job, finish func(*source, context.Context, []*pipeline.Job) error) error {
	jobs := map[*source][]*pipeline.Job{}
	var gone []chan struct{}
	r.mu.Lock()
	for _, id := range slices.Sorted(slices.Values(ids)) {
		h := r.held[id]
		if h == nil {
			continue // named once for each of its parts
		}
		delete(r.held, id)
		if jobs[h.source] = append(jobs[h.source], jobsOf(h)...); h.gone != nil {
			gone = append(gone, h.gone)
		}
	}
	r.mu.Unlock()
	for source, jobs := range jobs {
		if err := finish(source, r.ctx, jobs); err != nil {
			return err
		}
	}
	for _, c := range gone {
		close(c)
	}
	return nil
}
