package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/host/archive"
	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// ErrRefused marks an operation that was not started, because it could lose messages or reach the wrong consumers.
var ErrRefused = errors.New("refused")

const (
	// A round asks for at most roundLetters, and for fewer if letters like the largest so far would pass roundBytes.
	roundLetters = 512
	roundBytes   = 32 << 20
	// finishTimeout bounds the steps that an interruption must not cut short.
	finishTimeout = 30 * time.Second
)

// Filter chooses the letters that have one of the ids, if any, and all the tracked values, up to a limit, if any.
type Filter struct {
	IDs     []string
	Tracked map[string]string
	Limit   int
}

func (f Filter) all() bool { return len(f.IDs) == 0 && len(f.Tracked) == 0 && f.Limit <= 0 }

// turns holds a one-slot channel for each queue name. Two walks at once would each see only part of a queue.
var turns sync.Map

// walk goes once through a dead letter queue. Not every broker can browse, so it holds each letter that it does not
// take, without its bytes, and returns them all at the end.
type walk struct {
	queue  *Queue
	filter Filter
	// visit deals with the chosen letters of a round, and says which of them have left the queue for good.
	visit func(letters []Letter) (taken []bool, err error)
	// onlyLooks is set if visit takes nothing.
	onlyLooks bool

	// mayLock is set where the broker may be Service Bus. Renewing a lock reads the delivery, so its bytes must stay.
	mayLock bool
	ids     map[string]bool
	started time.Time
	// length is that of the queue at the start, or -1 if the broker does not tell.
	length                int
	seen, chosen, largest int
	// undated holds the ids of the chosen letters that have no time.
	undated map[string]bool
	held    []*broker.Delivery
}

func (w *walk) run(ctx context.Context) error {
	source, builtIn, err := w.queue.locate(ctx)
	if err != nil {
		return err
	}
	w.mayLock = builtIn || w.queue.Name != "" && !w.queue.onRabbitMQ()
	turn, _ := turns.LoadOrStore(source.Name, make(chan struct{}, 1))
	select {
	case turn.(chan struct{}) <- struct{}{}:
		defer func() { <-turn.(chan struct{}) }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := w.begin(ctx, source); err != nil {
		return err
	}
	consumer, err := w.queue.Client.Consume(ctx, source, math.MaxInt64)
	if err != nil {
		return fmt.Errorf("reading the dead letter queue %s: %w", source.Name, err)
	}
	for count, more := 1, true; more && err == nil; count = w.nextCount(count) {
		more, err = w.round(ctx, consumer, count)
	}
	ctx, cancel := finishing(ctx)
	defer cancel()
	return cmp.Or(err, consumer.Release(w.held...), consumer.Close(ctx))
}

func finishing(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
}

func (w *walk) begin(ctx context.Context, source *pb.Source) error {
	info, err := w.queue.Client.Inspect(ctx, source)
	if err != nil {
		return fmt.Errorf("examining the dead letter queue %s: %w", source.Name, err)
	}
	if info.DeliveryLimit > 0 && (w.onlyLooks || !w.filter.all()) {
		return fmt.Errorf("%w: the queue %s drops a message after %d deliveries, and each look is one; "+
			"lift its delivery limit, name a classic queue in deadLetterQueue, or resend or delete all of it",
			ErrRefused, source.Name, info.DeliveryLimit)
	}
	w.started, w.length, w.ids, w.undated = time.Now(), int(info.Messages), map[string]bool{}, map[string]bool{}
	for _, id := range w.filter.IDs {
		w.ids[id] = true
	}
	return nil
}

func (w *walk) nextCount(count int) int {
	return max(1, min(4*count, roundLetters, roundBytes/max(w.largest, 1)))
}

// round takes up to count letters from the broker, and reports whether the walk goes on.
func (w *walk) round(ctx context.Context, consumer *broker.Consumer, count int) (more bool, err error) {
	deliveries, err := fetch(ctx, consumer, count)
	if err != nil {
		return false, fmt.Errorf("reading the dead letters of %s: %w", w.queue.origin(), err)
	}
	var letters []Letter
	var chosen, gone []*broker.Delivery
	more = len(deliveries) > 0
	for _, d := range deliveries {
		l := w.queue.read(d.Raw)
		w.largest = max(w.largest, len(d.Raw))
		if !w.mayLock {
			d.Raw = nil
		}
		w.seen++
		// Past the letters that were there at the start come those that have failed again since they were resent.
		late := w.seen > w.length
		more = more && (!late || !l.Time.After(w.started))
		if !more || late && w.undated[l.ID] || !w.wants(&l) {
			w.held = append(w.held, d)
			continue
		}
		if l.Time.IsZero() {
			w.undated[l.ID] = true
		}
		letters, chosen = append(letters, l), append(chosen, d)
		w.chosen++
		more = w.chosen != w.filter.Limit
	}
	taken, err := w.visit(letters)
	for i, d := range chosen {
		if i < len(taken) && taken[i] {
			gone = append(gone, d)
		} else {
			w.held = append(w.held, d)
		}
	}
	return more, cmp.Or(err, consumer.Accept(gone...))
}

// wants leaves alone the letters of another source that shares the queue.
func (w *walk) wants(l *Letter) bool {
	ours := l.version == 0 || l.Service == w.queue.Service || l.Origin == w.queue.origin()
	return ours && (len(w.ids) == 0 || w.ids[l.ID]) && archive.Matches(l.Tracked, w.filter.Tracked)
}

// total is the most letters that the walk can still come to have chosen, as far as that is known.
func (w *walk) total() int {
	total := w.chosen + max(w.length-w.seen, 0)
	for _, bound := range [...]int{len(w.ids), w.filter.Limit} {
		if bound > 0 {
			total = min(total, max(bound, w.chosen))
		}
	}
	return total
}

// fetch gives up to count of the messages that are waiting now.
func fetch(ctx context.Context, consumer *broker.Consumer, count int) ([]*broker.Delivery, error) {
	if err := cmp.Or(ctx.Err(), consumer.Want(count)); err != nil {
		return nil, err
	}
	if err := consumer.Drain(ctx); err != nil || consumer.Arrived() == 0 {
		return nil, err
	}
	return consumer.Receive(ctx, count, math.MaxInt)
}
