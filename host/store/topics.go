package store

import (
	"context"
	"errors"
	"time"
)

// MarkerLife is how long a removal is remembered, for subscribers that resume.
const MarkerLife = time.Hour

// Neither of these has stored anything.
var (
	// ErrConflict refuses a conditional record. Head knows the topic's new state by then.
	ErrConflict = errors.New("the topic was updated meanwhile")
	// ErrFenced refuses a record whose lease has ended.
	ErrFenced = errors.New("this host no longer holds the service's lease, and may not write its topics")
)

// Topics keeps each topic's retained events, and numbers them. It decides nothing: which updates may be written is up to
// its caller, who makes one Commit at a time for each log.
//
// Head, Scan, Removals, Origins and Count answer for what this host has heard of, which includes its own commits. They know
// of a record before a Listener does.
type Topics interface {
	// Listen has l told where each log stands, and of every record from then on.
	Listen(l Listener)
	// Sync returns once listeners have heard all that any host had committed when it was called.
	Sync(ctx context.Context) error

	// Limits are those of one Commit.
	Limits() Limits
	// CheckPath refuses a clean path that the engine has no name for.
	CheckPath(log Log, path string) error
	// OpenLog creates a log if need be. With a lease, no earlier holder of it can write the service's topics once this
	// returns, and Head knows all that such a holder has written.
	OpenLog(ctx context.Context, log Log, service string, lease Lease) error
	// Commit stores records, which belong in log, in order, and returns once they are synced. A record drops the events that
	// its origin's retained range no longer has. A marker drops all. The engine may change the records, but not their values.
	// After any error but ErrConflict and ErrFenced, they may or may not be stored.
	Commit(ctx context.Context, log Log, records []Record) error

	// Count is the number of topics.
	Count() int
	// Origins gives the origins that some topic has now.
	Origins() []*Origin
	// Head gives a topic's latest event. Its Origin is nil if there is no such topic.
	Head(path string) (Head, error)
	// Scan visits, in the order of their paths, the latest events of the topics that start with prefix and come after a path,
	// until visit returns false. visit may call the store, and holds up no Commit.
	Scan(ctx context.Context, prefix, after string, visit func(Entry) bool) error
	// Removals visits the markers of the last MarkerLife, and perhaps older ones, for paths that have no topic now.
	Removals(ctx context.Context, prefix string, visit func(Entry)) error
	// Events gives some of the events that a time series retains, oldest first.
	Events(ctx context.Context, path string, q Query) ([]Entry, error)
	// Read gives a record for each entry. Its Origin is nil if that event is no longer there. An entry whose Sequence is 0
	// asks for its topic's latest event, whichever that is. Markers and values that are not retained cannot be read.
	Read(ctx context.Context, entries []Entry) ([]Record, error)
}

// Limits bound what an engine takes.
type Limits struct {
	// Records is the most in one commit, and ValueBytes the largest value.
	Records, ValueBytes int
}

// Listener is told of each log's records in order. Calls for different logs may come at once. It must not call the
// store's Commit or Sync, nor keep the slice.
type Listener interface {
	// Heard gives stored records, with their stamps, Before and Replaces. One without an Origin only takes up a sequence.
	Heard(log Log, records []Record)
	// Skipped says where a log stands now, without the records that led there.
	Skipped(p Position)
}

// Log names the topics that share a medium and a retained count, and with them one run of sequences: "file1",
// "memory10", "passing".
type Log string

// Position is how far a log has come.
type Position struct {
	Log Log
	// Epoch tells this log from an earlier one of its name, whose sequences mean nothing now. It is a uint32 in base 36.
	Epoch            string
	Sequence, Offset uint64
}

// Stamp places an event in its log.
type Stamp struct {
	Epoch    string
	Sequence uint64
	// Offset, added to Sequence, gives the number that readers see. Data of format 1 has left some numbers unwritten.
	Offset uint64
	// Millis is when the event was stored, by the clock of its host.
	Millis int64
	// Size is that of its value.
	Size int
	// Index is the engine's own, for finding the event again.
	Index uint64
}

// Entry is an event, or the marker of a removal, without its value.
type Entry struct {
	Path   string
	Origin *Origin
	Stamp
}

// Head is a topic's latest event.
type Head struct {
	Entry
	Order Order
}

// Record is an event with its value. To commit one, set all of it but the stamp, of which only Millis is the caller's.
type Record struct {
	Head
	Value []byte
	// Lease, if not nil, has to be held still. It is one that OpenLog was given.
	Lease Lease
	// A Conditional record is stored only if its topic's latest event has the sequence Replaces, or for 0 if there is no such
	// topic. It has no Lease, and is the first of its topic in the commit.
	Conditional bool
	Replaces    uint64
	// Before is the topic's origin until this record, or nil.
	Before *Origin
}

// Query picks events of a time series.
type Query struct {
	// After and Through bound their sequences. A Through of 0 is no bound.
	After, Through uint64
	// Newest, unless it is zero, keeps those at the end that are in this range.
	Newest Range
	// Limit, unless it is 0, then keeps the first so many.
	Limit int
}
