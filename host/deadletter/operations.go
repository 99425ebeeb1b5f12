package deadletter

import (
	"context"
	"slices"
)

// List gives the chosen letters in the order of the queue, and leaves them there.
func (q *Queue) List(ctx context.Context, f Filter, each func(Letter) error) error {
	w := walk{queue: q, filter: f, onlyLooks: true, visit: func(letters []Letter) ([]bool, error) {
		for _, l := range letters {
			if err := each(l); err != nil {
				return nil, err
			}
		}
		return nil, nil
	}}
	return w.run(ctx)
}

// Delete drops the chosen letters, and gives their number. progress may be nil.
func (q *Queue) Delete(ctx context.Context, f Filter, progress func(done, total int)) (int, error) {
	return q.take(ctx, f, progress, func(letters []Letter) ([]bool, error) {
		return slices.Repeat([]bool{true}, len(letters)), nil
	})
}

// take walks the queue with a visit that takes letters, and counts them.
func (q *Queue) take(ctx context.Context, f Filter, progress func(done, total int), visit func([]Letter) ([]bool, error)) (int, error) {
	var done int
	w := walk{queue: q, filter: f}
	w.visit = func(letters []Letter) (taken []bool, err error) {
		if len(letters) > 0 {
			taken, err = visit(letters)
		}
		for _, gone := range taken {
			if gone {
				done++
			}
		}
		if progress != nil {
			progress(done, w.total())
		}
		return taken, err
	}
	err := w.run(ctx)
	return done, err
}
