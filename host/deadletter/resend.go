package deadletter

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Resend moves the chosen letters back to their source, and gives their number. A letter that the broker will not take
// stays where it is, and is reported once the others have been moved. progress may be nil.
func (q *Queue) Resend(ctx context.Context, f Filter, progress func(done, total int)) (int, error) {
	target, err := q.Client.ResendTarget(ctx, q.Source)
	if failure.KindOf(err) == failure.Refusal {
		return 0, fmt.Errorf("%w: %w", ErrRefused, err)
	} else if err != nil {
		return 0, err
	}
	r := resender{client: q.Client, target: target, users: map[string]bool{}}
	done, err := q.take(ctx, f, progress, func(letters []Letter) ([]bool, error) {
		// Without the broker's answers, letters that were sent would stay here too.
		ctx, cancel := finishing(ctx)
		defer cancel()
		return r.round(ctx, letters)
	})
	if err == nil && r.stayed > 0 {
		err = fmt.Errorf("%d of the dead letters could not be resent and are still in their queue; the first is %w", r.stayed, r.firstCause)
	}
	return done, err
}

// resender is the state of one Resend.
type resender struct {
	client *broker.Client
	target *pb.Target
	// users says of each user id tried so far whether the broker takes it from this connection.
	users      map[string]bool
	stayed     int
	firstCause error
}

// round sends letters in order. A broker may end the link over a user id, so the first letter with each goes alone.
func (r *resender) round(ctx context.Context, letters []Letter) ([]bool, error) {
	taken, next := make([]bool, len(letters)), 0
	for i := range letters {
		user := letters[i].user()
		if _, tried := r.users[user]; tried || user == "" {
			continue
		}
		if err := r.send(ctx, letters[next:i], taken[next:i]); err != nil {
			return taken, err
		}
		raw, err := letters[i].restore(time.Now(), true)
		taken[i] = err == nil && r.client.Send(ctx, r.target, [][]byte{raw})[0] == nil
		if r.users[user], next = taken[i], i; taken[i] {
			next++
		}
	}
	return taken, r.send(ctx, letters[next:], taken[next:])
}

// send notes in taken what the broker accepted. Its error is an outage.
func (r *resender) send(ctx context.Context, letters []Letter, taken []bool) (outage error) {
	var raws [][]byte
	var places []int
	for i := range letters {
		if raw, err := letters[i].restore(time.Now(), r.users[letters[i].user()]); err != nil {
			r.stay(&letters[i], err)
		} else {
			raws, places = append(raws, raw), append(places, i)
		}
	}
	for i, err := range r.client.Send(ctx, r.target, raws) {
		if taken[places[i]] = err == nil; failure.KindOf(err) == failure.BadMessage {
			r.stay(&letters[places[i]], err)
		} else if err != nil {
			outage = err
		}
	}
	return outage
}

func (r *resender) stay(l *Letter, cause error) {
	if r.stayed++; r.firstCause == nil {
		r.firstCause = fmt.Errorf("%s: %w", l.ID, cause)
	}
}

func (l *Letter) user() string { return string(l.original("userId").GetBinary()) }
