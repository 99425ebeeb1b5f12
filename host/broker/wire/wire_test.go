package wire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/Azure/go-amqp"
	"pgregory.net/rapid"
)

// Our channel differs from the broker's, as it may on a real connection.
const ours, theirs = 3, 7

// socket reads what a test has put in it, and keeps what is written.
type socket struct {
	net.Conn
	in  bytes.Reader
	mu  sync.Mutex
	out []byte
}

func (s *socket) Read(p []byte) (int, error)     { return s.in.Read(p) }
func (*socket) Close() error                     { return nil }
func (*socket) SetWriteDeadline(time.Time) error { return nil }

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out = append(s.out, p...)
	return len(p), nil
}

type failer interface{ Fatalf(string, ...any) }

// rig is a Conn with one attached Link, and plays both go-amqp and the broker.
type rig struct {
	*Link
	t      failer
	socket *socket
}

func newRig(t failer, budget int64, initialCount uint32) rig {
	r := rig{t: t, socket: &socket{}}
	c := New(r.socket, 0)
	r.Link, _ = c.Expect("link", LinkOptions{Budget: budget})
	r.write(encoder{}.frame(ours, codeBegin, 0, nil))
	r.feed(encoder{}.frame(theirs, codeBegin, 2, encoder{0x60, 0, ours}.uint(100)))
	r.write(encoder{}.frame(ours, codeAttach, 2, encoder{}.string("link").uint(0)))
	attach := encoder{}.string("link").uint(9).bool(false).null().null().composite(0x28, 0, nil).null().null().null().uint(initialCount)
	r.feed(encoder{}.frame(theirs, codeAttach, 10, attach))
	c.passed = nil
	return r
}

func (r rig) must(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		r.t.Fatalf("%v", err)
	}
}

func (r rig) write(b []byte) {
	_, err := r.conn.Write(b)
	r.must(err)
}

func (r rig) feed(b []byte) {
	for r.socket.in.Reset(b); r.socket.in.Len() > 0; {
		r.must(r.conn.fill())
	}
}

// written closes the Conn, and gives the frames of one kind that it wrote.
func (r rig) written(code uint32) (frames []frame) {
	r.must(r.conn.Close())
	for b := r.socket.out; len(b) > 0; b = b[frameSize(b):] {
		var f frame
		if !f.parse(b[:frameSize(b)]) {
			r.t.Fatalf("wrote a malformed frame: %x", b)
		}
		if f.code == code {
			frames = append(frames, f)
		}
	}
	return frames
}

type flags struct{ settled, more, aborted bool }

func transfer(id encoder, f flags, payload []byte) []byte {
	fields := append(encoder{}.uint(9), id...).string("tag").uint(0).bool(f.settled).bool(f.more).null().null().null().bool(f.aborted)
	return withPayload(encoder{}.frame(theirs, codeTransfer, 10, fields), payload)
}

func withPayload(frame encoder, payload []byte) []byte {
	frame = append(frame, payload...)
	copy(frame, encoder{}.uint(uint32(len(frame)))[1:])
	return frame
}

func linkFlow(count, credit uint32, drain bool) []byte {
	return encoder{}.frame(theirs, codeFlow, 9, encoder{}.uint(0).uint(1).uint(100).uint(1).uint(9).uint(count).uint(credit).null().bool(drain))
}

func TestDeliveriesSurviveAnyFramingAndAreSettledExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		start := rapid.SampledFrom([]uint32{0, 1<<31 - 3, 1<<32 - 3}).Draw(t, "start")
		r := newRig(t, 0, start)
		r.must(r.Want(50))
		var stream []byte
		var want [][]byte
		presettled := map[uint32]bool{}
		for i := range uint32(rapid.IntRange(0, 12).Draw(t, "messages")) {
			end := flags{settled: rapid.Bool().Draw(t, "settled"), aborted: rapid.IntRange(0, 5).Draw(t, "aborted") == 5}
			sizes := rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 20, 300, 4200}), 1, 3).Draw(t, "sizes")
			id, whole := encoder{}.uint(start+i), []byte{}
			for part, size := range sizes {
				payload, f := bytes.Repeat([]byte{byte(i) + 32*byte(part)}, size), flags{more: true}
				if part == len(sizes)-1 {
					f = end
				}
				stream = append(append(stream, transfer(id, f, payload)...), 0, 0, 0, 8, 2, 0, 0, 0)
				id, whole = encoder{}.null(), append(whole, payload...)
			}
			if presettled[start+i] = end.settled; !end.aborted {
				want = append(want, whole)
			}
		}
		for chunk := range slices.Chunk(stream, rapid.SampledFrom([]int{37, 1000, 1 << 20}).Draw(t, "chunk")) {
			r.feed(chunk)
		}
		if r.Arrived() != len(want) || r.left() != uint32(50-len(want)) {
			t.Fatalf("%d of %d arrived, leaving credit %d", r.Arrived(), len(want), r.left())
		}

		var chosen []*Delivery
		var wantIDs, gotIDs []uint32
		for _, raw := range want {
			ds, err := r.Receive(context.Background(), 1, 0)
			if r.must(err); !bytes.Equal(ds[0].Raw, raw) {
				t.Fatalf("delivery %d is garbled", ds[0].id)
			}
			if rapid.Bool().Draw(t, "accept") {
				if chosen = append(chosen, ds[0]); !presettled[ds[0].id] {
					wantIDs = append(wantIDs, ds[0].id)
				}
			}
		}
		r.must(r.Accept(chosen...), r.Release(chosen...))
		for _, f := range r.written(codeDisposition) {
			for id := uint64(f.fields[1].uint()); id <= uint64(f.fields[2].uint()); id++ {
				gotIDs = append(gotIDs, uint32(id))
			}
		}
		if !slices.Equal(gotIDs, wantIDs) {
			t.Fatalf("settled %v, want %v", gotIDs, wantIDs)
		}
	})
}

func TestABrokerThatKeepsToTheWindowKeepsToTheBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const part = MaxFrameSize - 100
		budget, parts := rapid.Int64Range(1, 5*part).Draw(t, "budget"), rapid.IntRange(1, 4).Draw(t, "parts")
		r := newRig(t, budget, 0)
		defer r.conn.Abort(io.EOF)
		r.must(r.Want(1000))
		for sent := 0; sent < 10; {
			for ; r.window > 0; sent++ {
				r.feed(transfer(encoder{}.uint(uint32(sent/parts)), flags{more: (sent+1)%parts != 0}, make([]byte, part)))
			}
			if r.Arrived() == 0 || !r.Full() || r.held > budget+int64(parts*part) {
				t.Fatalf("the window shut with %d deliveries and %d bytes", r.Arrived(), r.held)
			}
			ds, err := r.Receive(context.Background(), 0, 0)
			r.must(err, r.Accept(ds...))
		}
	})
}

func TestExactMessagesAreUnwrapped(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		raw := rapid.SliceOfN(rapid.Byte(), 0, 600).Draw(t, "raw")
		m := Exact(raw)
		wrapped, err := m.MarshalBinary()
		r := newRig(t, 0, 0)
		r.must(err)
		r.write(withPayload(encoder{}.frame(ours, codeTransfer, 4, encoder{}.uint(0).uint(0).string("tag").uint(m.Format)), wrapped))
		if f := r.written(codeTransfer)[0]; !bytes.Equal(f.payload, raw) || f.fields[3].uint() != 0 {
			t.Fatalf("sent %x in format %d", f.payload, f.fields[3].uint())
		}
	})
}

func TestARunIsOneDispositionAndReceiveKeepsToItsLimits(t *testing.T) {
	r := newRig(t, 0, 0)
	for id := range uint32(10) {
		r.feed(transfer(encoder{}.uint(id), flags{}, make([]byte, 100)))
	}
	var all []*Delivery
	for _, c := range []struct{ count, size, want int }{{3, 1000, 3}, {9, 250, 2}, {9, 1, 1}, {9, 1000, 4}} {
		ds, err := r.Receive(t.Context(), c.count, c.size)
		if all = append(all, ds...); err != nil || len(ds) != c.want {
			t.Fatalf("%+v: got %d, %v", c, len(ds), err)
		}
	}
	r.must(r.Accept(all...))
	if n := len(r.written(codeDisposition)); n != 1 {
		t.Fatalf("%d dispositions", n)
	}
}

func TestDrainEndsByReplyByDeliveriesOrBySilence(t *testing.T) {
	for name, answer := range map[string][]byte{
		"reply":      linkFlow(1, 0, true),
		"deliveries": transfer(encoder{}.uint(0), flags{}, nil),
		"silence":    linkFlow(0, 0, true), // the reply to an earlier drain
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, 0, 0)
			r.must(r.Want(1))
			drained := make(chan error)
			go func() { drained <- r.Drain(t.Context()) }()
			synctest.Wait()
			r.feed(answer)
			if err := <-drained; errors.Is(err, errQuiet) != (name == "silence") || r.left() != 0 {
				t.Errorf("%s: got %v and credit %d", name, err, r.left())
			}
			if drain := r.written(codeFlow)[2]; !drain.fields[8].bool() || drain.fields[6].uint() != 1 {
				t.Errorf("%s: the drain did not carry the credit", name)
			}
		})
	}
}

func TestALateDrainReplyTakesNoCredit(t *testing.T) {
	r := newRig(t, 0, 0)
	r.must(r.Want(5))
	r.feed(linkFlow(3, 0, true))
	flows := r.written(codeFlow)
	if last := flows[len(flows)-1]; last.fields[5].uint() != 3 || last.fields[6].uint() != 5 {
		t.Fatalf("the last flow has count %d and credit %d", last.fields[5].uint(), last.fields[6].uint())
	}
}

func TestADetachIsKeptFromTheLibrary(t *testing.T) {
	r := newRig(t, 0, 0)
	defer r.conn.Abort(io.EOF)
	r.feed(transfer(encoder{}.uint(0), flags{}, nil))
	fault := encoder{}.symbol("amqp:link:stolen").string("why")
	r.feed(encoder{}.frame(theirs, codeDetach, 3, encoder{}.uint(9).bool(false).composite(codeError, 2, fault)))
	_, err := r.Receive(t.Context(), 1, 0)
	if remote, _ := errors.AsType[*amqp.Error](err); remote == nil || remote.Condition != amqp.ErrCondStolen || len(r.conn.passed) > 0 {
		t.Fatalf("got %v, and passed on %x", err, r.conn.passed)
	}
}

func TestAnEndIsAnsweredBeforeItsChannelIsUsedAgain(t *testing.T) {
	r := newRig(t, 0, 0)
	r.feed(encoder{}.frame(theirs, codeEnd, 0, nil))
	begin, end := encoder{}.frame(ours, codeBegin, 0, nil), encoder{}.frame(ours, codeEnd, 0, nil)
	r.write(begin)
	r.write(end)
	if len(r.written(codeEnd)) != 1 || !bytes.HasSuffix(r.socket.out, append(end, begin...)) {
		t.Fatalf("wrote %x", r.socket.out)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(slices.Concat(transfer(encoder{}.uint(0), flags{more: true}, []byte("a")), transfer(encoder{}.null(), flags{}, []byte("b"))))
	f.Add(append(linkFlow(4, 0, true), "AMQP\x00\x01\x00\x00"...))
	f.Add([]byte(encoder{}.frame(theirs, codeClose, 1, encoder{}.composite(codeError, 2, encoder{}.symbol("c").string("d")))))
	f.Fuzz(func(t *testing.T, stream []byte) {
		r := newRig(t, 100, 0)
		r.must(r.Want(2))
		r.socket.in.Reset(stream)
		passed, _ := io.ReadAll(r.conn)
		if r.Err() == nil || len(passed)+int(r.held) > len(stream) {
			t.Fatalf("passed %d bytes and held %d of %d; the link's error is %v", len(passed), r.held, len(stream), r.Err())
		}
		r.written(codeFlow)
	})
}

func BenchmarkReceiveAndAccept(b *testing.B) {
	const batch = 500
	r := newRig(b, 0, 0)
	defer r.conn.Abort(io.EOF)
	var stream []byte
	for id := range uint32(batch) {
		stream = append(stream, transfer(encoder{}.uint(id), flags{}, make([]byte, 256))...)
	}
	for b.Loop() {
		r.must(r.Want(batch))
		r.feed(stream)
		ds, err := r.Receive(b.Context(), batch, 0)
		r.must(err, r.Accept(ds...))
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*batch), "ns/message")
}
