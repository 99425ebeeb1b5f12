package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-gateway/sluice/host/archive"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// archive records finished jobs, and returns once the records are safe.
func (p *Pipeline) archive(ctx context.Context, jobs []*Job) error {
	if p.Archive == nil {
		return nil
	}
	var lines []*part
	for _, j := range jobs {
		if !j.filtered {
			lines = append(lines, &part{job: j, message: &pb.Message{Body: p.record(j).Line(), Type: pb.Type_TYPE_JSON}})
		}
	}
	return p.hold(ctx, func() error {
		for len(lines) > 0 {
			outcomes, err := p.Archive.call(ctx, lines)
			if err != nil {
				return err
			}
			for _, outcome := range outcomes {
				if outcome.Failure != nil {
					return errors.New("archive: " + outcome.Failure.Reason)
				}
				lines = lines[1:]
			}
		}
		return nil
	})
}

// ArchiveSent records messages that the service has sent, and returns once the records are safe.
func (p *Pipeline) ArchiveSent(ctx context.Context, messages []*pb.Message) error {
	jobs := make([]*Job, len(messages))
	for i, m := range messages {
		jobs[i] = new(Job).Part(m)
	}
	return p.archive(ctx, jobs)
}

func (p *Pipeline) record(j *Job) archive.Record {
	r := archive.Record{Time: time.Now(), Service: p.Service.Name, Outcome: "PUBLISHED", Tracked: p.tracked(j), Message: j.Input()}
	if r.Message == nil {
		r.Message = &pb.Message{Body: j.delivery.Raw, Type: pb.Type_TYPE_BINARY}
	}
	switch {
	case j.failure != nil:
		r.Outcome, r.Reason = string(j.fate), p.Redact(j.failure.Reason)
	case len(j.parts) == 0:
		r.Outcome = "SKIPPED"
	}
	for _, part := range j.parts {
		if p.Topics != nil && part.outputs > 0 {
			r.Topics = append(r.Topics, part.message.Topic)
		}
	}
	return r
}

func (p *Pipeline) tracked(j *Job) map[string]string {
	return p.Tracker.Fields(j.input.GetBody(), j.entered().lookup)
}
