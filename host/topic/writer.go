package topic

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Update is a new value for a topic.
type Update struct {
	Path  string
	Type  pb.Type
	Value []byte
	// JSONDepth, if not 0, says that Value is known to be JSON with at most that many levels.
	JSONDepth int
	Order     store.Order
	// Remove removes the topic instead, if there is one.
	Remove bool
	// Outdated is set by Publish if the topic has a newer value, which it keeps.
	Outdated bool
}

// Writer publishes for one run of a service.
type Writer struct {
	tree      *Tree
	committer *committer
	// origins has that of its markers first.
	origins [pb.Type_TYPE_BINARY + 1]*store.Origin
	lease   store.Lease // nil if other hosts may write the same topics
}

// Writer starts a run of a service, whose topics are live from now on. With a lease, no earlier holder of it can write
// once this returns.
func (t *Tree) Writer(ctx context.Context, service string, p store.Properties, lease store.Lease) (*Writer, error) {
	w := &Writer{tree: t, lease: lease}
	for valueType := range w.origins {
		w.origins[valueType] = store.NewOrigin(service, pb.Type(valueType), p)
	}
	log := w.origins[0].Log
	if err := t.store.OpenLog(ctx, log, service, lease); err != nil {
		return nil, err
	}
	w.committer = t.committer(log)
	t.StandBy(service)
	t.SetLive(service, true)
	return w, nil
}

// Publish stores updates in order, and returns when the first stored of them are safe. A failure.BadMessage blames
// updates[stored], and nothing after that one is stored. Any other error is an outage: the rest may or may not be
// stored, and should be tried again. It is safe for concurrent use, and cleans the paths in updates.
func (w *Writer) Publish(ctx context.Context, updates []Update) (stored int, _ error) {
	for stored < len(updates) {
		r, bad := w.check(updates[stored:])
		if err := w.committer.submit(ctx, r); err != nil {
			return stored, err
		}
		stored += r.taken
		if err := cmp.Or(r.refused, bad); err != nil {
			return stored, failure.BadMessage.Mark(err)
		}
	}
	return stored, nil
}

// check makes a request of as many updates as fit one commit, and stops with an error at one that is bad in itself.
func (w *Writer) check(updates []Update) (r *request, err error) {
	r = &request{writer: w, updates: updates[:min(len(updates), w.committer.limit)]}
	for i := range r.updates {
		u := &r.updates[i]
		if err = w.checkUpdate(u); err != nil || i > 0 && r.bytes+len(u.Value) > commitBytes {
			r.updates = r.updates[:i]
			break
		}
		r.bytes += len(u.Value)
	}
	return r, err
}

func (w *Writer) checkUpdate(u *Update) error {
	limits := w.tree.limits
	path, err := CleanPath(u.Path)
	if err != nil {
		return err
	} else if u.Path = path; len(path) > limits.PathBytes {
		return fmt.Errorf("the topic path %.80q has %d bytes and the limit for a path is %d (host.limits.pathBytes)", path, len(path), limits.PathBytes)
	}
	if err := w.tree.store.CheckPath(w.committer.log, path); err != nil || u.Remove {
		return err
	}
	if err := limits.checkValue(u); err != nil {
		return fmt.Errorf("topic %.80q: %w", path, err)
	}
	return nil
}
