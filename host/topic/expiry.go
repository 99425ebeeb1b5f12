package topic

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
)

// expiryRest is how many times as long as a search for expired topics has taken the next one waits at least.
const expiryRest = 20

// expiry says when the next search is due.
type expiry struct {
	next time.Time
	// shortest is the least ExpireAfter that was in use then. No topic with that could expire sooner after the search.
	shortest time.Duration
}

// expire removes the topics that have had no update for their ExpireAfter. To search for them now and then costs less than
// to keep each topic's deadline in order through all its updates.
func (t *Tree) expire(ctx context.Context) error {
	origins := slices.DeleteFunc(t.store.Origins(), func(o *store.Origin) bool { return o.ExpireAfter == 0 })
	if len(origins) == 0 {
		t.expiry = expiry{}
		return nil
	}
	shortest := slices.MinFunc(origins, func(a, b *store.Origin) int { return int(a.ExpireAfter - b.ExpireAfter) }).ExpireAfter
	began := time.Now()
	if began.Before(t.expiry.next) && shortest >= t.expiry.shortest {
		return nil
	}
	wait := shortest
	searched, err := t.remove(ctx, nil, func(e store.Entry) bool {
		if e.Origin.ExpireAfter == 0 {
			return false
		}
		left := e.Origin.ExpireAfter - began.Sub(time.UnixMilli(e.Millis))
		if left > 0 {
			wait = min(wait, left)
		}
		return left <= 0
	})
	if err == nil {
		t.expiry = expiry{next: began.Add(max(wait, expiryRest*searched)), shortest: shortest}
	}
	return err
}
