package topic

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/cluster"
)

var errFenced = errors.New("this host no longer holds the service's lease, and may not write its topics")

// fence stops a holder that was frozen past its lease. Each holder stores its term on the service's fence subject, and
// the server takes a commit only while that is still the subject's last message.
type fence struct {
	stream   *stream
	subject  string
	lease    *cluster.Lease
	sequence uint64 // only the committer uses it once the writer exists
}

func (f *fence) raise(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	for !f.lost() {
		var term, sequence uint64
		m, err := f.stream.askLeader(ctx, getRequest{LastFor: f.subject})
		if err != nil {
			return err
		}
		if m != nil {
			sequence = m.Sequence
			if term, err = strconv.ParseUint(string(m.Data), 10, 64); err != nil {
				return fmt.Errorf("read the fence %s: %w", f.subject, err)
			}
		}
		if term > f.lease.Term() {
			break
		}
		if term == f.lease.Term() {
			f.sequence = sequence
			return nil
		}
		claim := nats.NewMsg(f.subject)
		claim.Data = strconv.AppendUint(nil, f.lease.Term(), 10)
		claim.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(sequence, 10))
		_, err = f.stream.finish(ctx, claim, []*request{{records: make([]record, 1)}})
		if err != nil && !cluster.IsConflict(err) {
			return fmt.Errorf("write the fence %s: %w", f.subject, cluster.Explain(err))
		}
	}
	return errFenced
}

func (f *fence) lost() bool {
	select {
	case <-f.lease.Lost():
		return true
	default:
		return false
	}
}
