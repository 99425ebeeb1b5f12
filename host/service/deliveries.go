package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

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
		jobs, err := source.Fetch(r.ctx, int(request.Max), time.Duration(request.WaitMs)*time.Millisecond, request.KeepCredit)
		if err != nil {
			return nil, err
		}
		if caller.Err() != nil {
			return &pb.FetchResponse{}, source.Release(r.ctx, jobs)
		}
		response := &pb.FetchResponse{Full: source.Full()}
		for _, j := range jobs {
			d := &pb.Delivery{Id: r.hold(&held{source: source, whole: j}), Failure: j.Failure()}
			if request.Bodies && (request.OnlyMediaType == "" || strings.EqualFold(j.MediaType(), request.OnlyMediaType)) {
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

// job finds the job of a delivery, or makes the job of a part. The caller holds r.mu.
func (r *run) job(d *pb.Delivery) (*held, *pipeline.Job, error) {
	h := r.held[d.Id]
	switch {
	case h == nil:
		return nil, nil, misuse{fmt.Errorf("the delivery %d is unknown or already settled", d.Id)}
	case d.Message == nil:
		return h, h.whole, nil
	}
	return h, h.whole.Part(d.Message), nil
}

func (h steering) Process(_ context.Context, request *pb.ProcessRequest) (*pb.Outcomes, error) {
	return within(h, request.Run, func(r *run) (*pb.Outcomes, error) {
		owners, jobs, err := r.jobs(request.Deliveries)
		if err != nil {
			return nil, err
		}
		retry := pipeline.Retry{Forever: request.RetryForever}
		for _, ms := range request.RetryDelaysMs {
			retry.Delays = append(retry.Delays, time.Duration(ms)*time.Millisecond)
		}
		if err := r.pipeline.Process(r.ctx, jobs, retry); err != nil {
			return nil, err
		}
		response := &pb.Outcomes{}
		for _, j := range jobs {
			outcome := &pb.Outcome{}
			if f := j.Failure(); f != nil {
				// The plugin may put the reason into a reply.
				outcome.Failure = &pb.Failure{Reason: h.set.Redact(f.Reason), Attempts: f.Attempts}
			} else if request.Results {
				outcome.Messages = r.pipeline.Results(j)
			}
			response.Outcomes = append(response.Outcomes, outcome)
		}
		var succeeded []uint64
		r.mu.Lock()
		for i, j := range jobs {
			if j.Failure() == nil {
				owners[i].add(j)
				succeeded = append(succeeded, request.Deliveries[i].Id)
			}
		}
		r.mu.Unlock()
		if response.Settled = request.Settle && len(succeeded) == len(jobs); response.Settled {
			err = r.settle(succeeded)
		}
		return response, err
	})
}

func (r *run) jobs(deliveries []*pb.Delivery) (owners []*held, jobs []*pipeline.Job, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	owners, jobs = make([]*held, len(deliveries)), make([]*pipeline.Job, len(deliveries))
	for i, d := range deliveries {
		if owners[i], jobs[i], err = r.job(d); err != nil {
			return nil, nil, err
		}
	}
	return owners, jobs, nil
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
			owners[i].add(j)
			settled = append(settled, failed[i].Id)
		}
		for source, jobs := range r.letGo(request.Release, func(h *held) []*pipeline.Job { return []*pipeline.Job{h.whole} }) {
			if err := source.Release(r.ctx, jobs); err != nil {
				return nil, err
			}
		}
		return &pb.Empty{}, r.settle(settled)
	})
}

func (r *run) settle(ids []uint64) error {
	for source, jobs := range r.letGo(ids, (*held).outcome) {
		if err := source.Settle(r.ctx, jobs); err != nil {
			return err
		}
	}
	return nil
}

// add takes in the latest state of a part. One that has passed the pipeline and is then failed by its service is known
// by its key, and so counted once.
func (h *held) add(j *pipeline.Job) {
	if j == h.whole {
		return
	}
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

// letGo forgets deliveries, and gives their jobs by source in the order of arrival.
func (r *run) letGo(ids []uint64, jobsOf func(*held) []*pipeline.Job) map[*source][]*pipeline.Job {
	r.mu.Lock()
	defer r.mu.Unlock()
	jobs := map[*source][]*pipeline.Job{}
	for _, id := range slices.Sorted(slices.Values(ids)) {
		h := r.held[id]
		if h == nil {
			continue // named once for each of its parts
		}
		delete(r.held, id)
		jobs[h.source] = append(jobs[h.source], jobsOf(h)...)
	}
	return jobs
}
