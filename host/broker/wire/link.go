package wire

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/Azure/go-amqp"
)

const (
	// maxMessageSize is the most that any supported broker can be set to carry.
	maxMessageSize = 512 << 20

	// Small payloads and Deliveries are cut from slabs, so that a message costs no allocation of its own.
	payloadSlab  = 32 << 10
	deliverySlab = 64
)

var errQuiet = errors.New("the broker did not answer")

// Delivery is one message from the broker.
type Delivery struct {
	// Raw is the message's encoded sections, exactly as they came.
	Raw     []byte
	Arrived time.Time
	// Local is for the layer above: the message came from the same client, and noLocal was asked.
	Local bool

	link    *Link // nil once settled
	id      uint32
	size    int32
	settled bool // by the broker, before it was sent
}

// Lock is an unsettled delivery with its tag.
type Lock struct {
	Delivery *Delivery
	Tag      []byte
}

// LinkOptions sets up a Link.
type LinkOptions struct {
	// Budget bounds the bytes of unsettled deliveries, give or take one message. Zero is no bound.
	Budget int64
	// Locks keeps what [Link.Locks] needs.
	Locks bool
}

// Link is the data plane of a receiving link that is alone in its session. It is safe for concurrent use.
type Link struct {
	conn    *Conn
	name    string
	budget  int64
	session *session // with handle, set as the attach goes out
	handle  uint32
	done    chan struct{}

	mu       sync.Mutex
	changed  chan struct{} // nil unless somebody waits
	err      error
	attached bool

	queue []*Delivery
	held  int64 // bytes of whole, unsettled deliveries
	locks map[uint32]Lock

	partial    *Delivery
	partialTag []byte
	payloads   []byte
	deliveries []Delivery

	credit
}

// Expect claims the link that go-amqp attaches next under this name, which must ask for no credit. Whether or not that
// succeeds, [Link.Fail] must end the claim.
func (c *Conn) Expect(name string, o LinkOptions) (*Link, error) {
	l := &Link{conn: c, name: name, budget: o.Budget, done: make(chan struct{})}
	if o.Budget <= 0 || o.Budget > maxBudget {
		l.budget = maxBudget
	}
	if o.Locks {
		l.locks = map[uint32]Lock{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.expected[name] != nil {
		return nil, fmt.Errorf("the link %q is already being attached", name)
	}
	c.expected[name] = l
	return l, nil
}

// Fail ends the link, unless it has ended already. It writes nothing: ending the session is up to the caller.
func (l *Link) Fail(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fail(cause)
}

func (l *Link) fail(cause error) {
	if l.err != nil {
		return
	}
	l.err, l.queue, l.partial, l.locks = cause, nil, nil, nil
	close(l.done)
	l.wake()
	l.conn.mu.Lock()
	defer l.conn.mu.Unlock()
	if l.conn.expected[l.name] == l {
		delete(l.conn.expected, l.name)
	}
}

// Done is closed when the link, its session or its connection has ended.
func (l *Link) Done() <-chan struct{} { return l.done }

// Err says why the link ended, if it has.
func (l *Link) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// take deals with a frame of the link's session, and reports whether to keep it from go-amqp.
func (l *Link) take(f *frame, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case f.code == codeAttach:
		// With no source the attach is a refusal, and go-amqp waits for the detach that says why.
		l.attached = !f.fields[5].null()
		l.count, l.nextID = f.fields[9].uint(), l.session.firstID
		l.limit = l.count
		return false
	case f.code == codeDetach && !l.attached:
		return false
	case l.err != nil:
	case f.code == codeDetach:
		l.fail(&amqp.LinkError{RemoteErr: reason(f.fields[2], "detached the link")})
	case !l.attached:
	case f.code == codeTransfer:
		l.transfer(f, now)
	case f.code == codeFlow:
		l.flowed(f)
	}
	// A disposition means that the broker has taken a delivery back. It still wants it settled, so nothing changes.
	return true
}

func (l *Link) transfer(f *frame, now time.Time) {
	id, tag, settled, more, aborted := f.fields[1], f.fields[2], f.fields[4].bool(), f.fields[5].bool(), f.fields[9].bool()
	l.nextID++
	l.window -= min(l.window, 1)
	d := l.partial
	switch {
	case d == nil && id.null():
		l.fail(errMalformed)
		return
	case d == nil:
		d = l.newDelivery(id.uint(), f.payload)
		l.count++
		if l.locks != nil {
			l.partialTag = slices.Clone(tag.bytes())
		}
	case len(d.Raw)+len(f.payload) > maxMessageSize:
		l.fail(fmt.Errorf("a message is larger than %d MiB; remove it from the broker", maxMessageSize>>20))
		return
	default:
		if cap(d.Raw)-len(d.Raw) < len(f.payload) {
			d.Raw = slices.Grow(d.Raw, len(d.Raw)+len(f.payload)) // append alone would grow by a quarter
		}
		d.Raw = append(d.Raw, f.payload...)
	}
	d.settled = d.settled || settled
	l.partial = nil
	switch {
	case aborted:
		d.Raw = nil
		l.refund(1)
	case more:
		l.partial = d
	default:
		d.Arrived, d.size = now, int32(len(d.Raw))
		l.held += int64(d.size)
		l.queue = append(l.queue, d)
		if l.locks != nil && !d.settled {
			l.locks[d.id] = Lock{d, l.partialTag}
		}
	}
}

// newDelivery copies a first frame's payload. Neighbours in a slab keep each other alive, so large ones stay out.
func (l *Link) newDelivery(id uint32, payload []byte) *Delivery {
	n := len(payload)
	if n > payloadSlab/8 {
		return &Delivery{Raw: slices.Clone(payload), link: l, id: id}
	}
	if len(l.deliveries) == 0 {
		l.deliveries = make([]Delivery, deliverySlab)
	}
	if len(l.payloads) < n {
		l.payloads = make([]byte, payloadSlab)
	}
	d := &l.deliveries[0]
	d.link, d.id, d.Raw = l, id, l.payloads[:n:n]
	l.deliveries, l.payloads = l.deliveries[1:], l.payloads[n:]
	copy(d.Raw, payload)
	return d
}

// announce follows a run of frames.
func (l *Link) announce() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.attached && l.err == nil {
		l.conn.send(l.session, l.reopen(nil))
	}
	l.wake()
}

func (l *Link) wake() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// await waits, with l.mu held before and after, until ready. If patience is not zero, that long without news is errQuiet.
func (l *Link) await(ctx context.Context, patience time.Duration, ready func() bool) (err error) {
	for l.err == nil && !ready() {
		if err != nil {
			return err
		}
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed := l.changed
		l.mu.Unlock()
		var quiet <-chan time.Time
		if patience > 0 {
			quiet = time.After(patience)
		}
		select {
		case <-changed:
		case <-quiet:
			err = errQuiet
		case <-ctx.Done():
			err = ctx.Err()
		}
		l.mu.Lock()
	}
	return l.err
}

// Receive waits for a delivery, and gives those that have arrived, in order: at most maxCount, and no more than
// maxBytes unless the first alone is larger. A limit of zero is none.
func (l *Link) Receive(ctx context.Context, maxCount, maxBytes int) ([]*Delivery, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.await(ctx, 0, func() bool { return len(l.queue) > 0 }); err != nil {
		return nil, err
	}
	n := 1
	for size := len(l.queue[0].Raw); n < len(l.queue) && n != maxCount; n++ {
		if size += len(l.queue[n].Raw); maxBytes > 0 && size > maxBytes {
			break
		}
	}
	batch := slices.Clone(l.queue[:n])
	clear(l.queue[:n])
	if n == len(l.queue) {
		l.queue = l.queue[:0]
	} else {
		l.queue = l.queue[n:]
	}
	return batch, nil
}

// Wait returns once Receive would not have to wait.
func (l *Link) Wait(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.await(ctx, 0, func() bool { return len(l.queue) > 0 })
}

// Arrived is how many deliveries Receive could give without waiting.
func (l *Link) Arrived() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.queue)
}
