package wire

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"
)

const (
	// exactFormat marks the messages of Exact. It never reaches the broker.
	exactFormat = 0x534c4300

	// Messages wait for company until this many bytes have gathered, or this much time has passed.
	lingerBytes = 64 << 10
	lingerTime  = time.Millisecond

	maxUnwritten = 1 << 20
	writeTimeout = time.Minute
	closeTimeout = time.Second
)

// Exact makes a message that reaches the broker as exactly these encoded sections. Call [Conn.Flush] after the last
// one of a batch.
func Exact(raw []byte) *amqp.Message {
	return &amqp.Message{Format: exactFormat, Data: [][]byte{raw}}
}

// Write queues one frame from go-amqp, which always writes whole ones.
func (c *Conn) Write(p []byte) (int, error) {
	var f frame
	if !f.parse(p) {
		return 0, errMalformed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.out) > maxUnwritten && c.err == nil {
		c.room.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	switch {
	case !c.track(&f):
	case f.code == codeTransfer && f.fields[3].uint() == exactFormat:
		if len(c.out) == 0 {
			c.linger.Reset(lingerTime)
		}
		if c.out = unwrap(c.out, p, &f); len(c.out) >= lingerBytes {
			c.Flush()
		}
	default:
		c.out = append(c.out, p...)
		c.Flush()
	}
	return len(p), nil
}

// track follows go-amqp's sessions, and reports whether its frame should go out.
func (c *Conn) track(f *frame) bool {
	s := c.local[f.channel]
	switch {
	case f.code == 0 || f.code == codeOpen:
	case f.code == codeClose:
		c.closing = true
	case f.code == codeBegin:
		c.local[f.channel] = &session{channel: f.channel, window: newWindow()}
	case f.code == codeEnd && c.answered[f.channel] > 0:
		c.answered[f.channel]--
		return false
	case s == nil || s.ended:
		return false
	case f.code == codeEnd:
		s.ended = true
	case f.code == codeAttach:
		s.linkName = string(f.fields[0].bytes())
		if l := c.expected[s.linkName]; l != nil {
			delete(c.expected, s.linkName)
			l.session, l.handle = s, f.fields[1].uint()
			s.link.Store(l)
		}
	}
	return true
}

// answerEnd answers the broker's end in go-amqp's place. The library frees the channel before it answers, so another
// session's begin could overtake the answer, and the broker would close the connection.
func (c *Conn) answerEnd(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.local, s.channel)
	if !s.ended {
		s.ended = true
		c.answered[s.channel]++
		c.out = encoder(c.out).frame(s.channel, codeEnd, 0, nil)
		c.Flush()
	}
}

// unwrap appends the first frame of an Exact message, less its mark and the head of the data section around its bytes.
func unwrap(out, p []byte, f *frame) []byte {
	const vbin8, head8, head32 = 0xa0, 5, 8
	head := head32
	if f.payload[3] == vbin8 {
		head = head8
	}
	start := len(out)
	out = append(append(out, p[:len(p)-len(f.payload)]...), f.payload[head:]...)
	binary.BigEndian.PutUint32(out[start:], uint32(len(out)-start))
	format := cap(p) - cap(f.fields[3]) // the field is a slice of p
	binary.BigEndian.PutUint32(out[start+format+1:], 0)
	return out
}

// send queues a Link's frames. It never waits, since the goroutine that reads calls it; they are small, and bounded
// by what the broker delivers.
func (c *Conn) send(s *session, frames []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil && !s.ended {
		c.out = append(c.out, frames...)
		c.Flush()
	}
}

// Flush has everything queued so far written, without waiting for it.
func (c *Conn) Flush() {
	select {
	case c.flush <- struct{}{}:
	default:
	}
}

func (c *Conn) writeLoop() {
	defer close(c.flushed)
	var batch []byte
	for last := false; !last; {
		<-c.flush
		c.mu.Lock()
		batch, c.out, last = c.out, batch[:0], c.err != nil
		c.linger.Stop()
		c.room.Broadcast()
		c.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		err := c.Conn.SetWriteDeadline(time.Now().Add(writeTimeout))
		if err == nil {
			_, err = c.Conn.Write(batch)
		}
		if err != nil {
			c.Abort(fmt.Errorf("writing to the broker: %w", err))
			return
		}
	}
}
