package sinks

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-gateway/sluice/sdk"
)

// mqttSession is one connection that only publishes, at QoS 1. It uses paho's packets but not its client, which either
// waits for each acknowledgement or never reports it, and writes each packet to the socket on its own.
type mqttSession struct {
	conn    net.Conn
	timeout time.Duration
	server  *packets.Properties // what it allows
	alive   context.Context     // its cause is why the session ended
	end     context.CancelCauseFunc
	workers sync.WaitGroup

	writing      sync.Mutex
	out          *bufio.Writer
	packet       bytes.Buffer
	writeFollows *atomic.Bool // the dialer's

	free chan uint16                  // packet ids: as many as the server takes at once
	acks []atomic.Pointer[chan error] // by packet id
	// suspects is how many messages were under way when the server hung up on one of them. Read it after close.
	suspects int
}

// mqttRefusal is an error that the message is, or may be, to blame for.
type mqttRefusal struct{ error }

func (r mqttRefusal) Unwrap() error { return r.error }

// refusal gives err as an mqttRefusal if the reason code points to a message, and otherwise nil. PUBACK and DISCONNECT
// share their codes.
func refusal(code byte, err error) error {
	switch code {
	case packets.DisconnectTopicNameInvalid, packets.DisconnectPacketTooLarge, packets.DisconnectPayloadFormatInvalid:
		return mqttRefusal{err}
	case packets.DisconnectMalformedPacket, packets.DisconnectProtocolError:
		return mqttRefusal{sdk.Uncertain(err)}
	}
	return nil
}

const (
	mqttWindow     = 1024
	mqttMaxPacket  = 256 << 20
	mqttWriteBytes = 64 << 10
)

// openMQTTSession takes over conn, also when it fails.
func openMQTTSession(conn net.Conn, writeFollows *atomic.Bool, timeout time.Duration, connect *packets.Connect) (*mqttSession, error) {
	s := &mqttSession{conn: conn, writeFollows: writeFollows, timeout: timeout, out: bufio.NewWriterSize(conn, mqttWriteBytes)}
	s.alive, s.end = context.WithCancelCause(context.Background())
	context.AfterFunc(s.alive, func() { _ = conn.Close() })
	in := bufio.NewReader(conn)
	connect.KeepAlive = uint16(min(max(timeout/time.Second, 10), math.MaxUint16))
	if err := s.handshake(in, connect); err != nil {
		s.end(err)
		return nil, err
	}
	keepAlive, window := connect.KeepAlive, uint16(mqttWindow)
	if asked := s.server.ServerKeepAlive; asked != nil && *asked > 0 {
		keepAlive = min(keepAlive, *asked)
	}
	if asked := s.server.ReceiveMaximum; asked != nil && *asked > 0 {
		window = min(window, *asked)
	}
	s.free, s.acks = make(chan uint16, window), make([]atomic.Pointer[chan error], window+1)
	for id := range window {
		s.free <- id + 1
	}
	interval := time.Duration(keepAlive) * time.Second / 2
	s.workers.Go(func() { s.end(s.read(in, interval+timeout)) })
	s.workers.Go(func() { s.ping(interval) })
	return s, nil
}

func (s *mqttSession) handshake(in *bufio.Reader, connect *packets.Connect) error {
	s.send(connect)
	answer, err := s.receive(in, s.timeout)
	if err != nil {
		return fmt.Errorf("no MQTT 5 greeting, so check the url's scheme and port: %w", err)
	}
	ack, ok := answer.Content.(*packets.Connack)
	switch {
	case !ok:
		return errors.New("the server's greeting is not MQTT 5")
	case ack.ReasonCode != packets.ConnackSuccess:
		return fmt.Errorf("the server refused the connection: %s", reason(ack.ReasonCode, ack.Reason(), ack.Properties))
	case ack.Properties.MaximumQOS != nil && *ack.Properties.MaximumQOS == 0:
		return errors.New("the server does not allow QoS 1")
	}
	s.server = ack.Properties
	return nil
}

// publish may leave p in the buffer; await sends it.
func (s *mqttSession) publish(ctx context.Context, p *packets.Publish) (ack chan error, err error) {
	if available := s.server.RetainAvailable; p.Retain && available != nil && *available == 0 {
		return nil, errors.New("the server keeps no retained messages: set the service's topicProperties.dontRetainValue")
	}
	s.writeFollows.Store(true)
	p.PacketID, err = wait(ctx, s, s.free)
	s.writeFollows.Store(false)
	if err != nil {
		return nil, err
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	defer s.packet.Reset()
	limit := int64(mqttMaxPacket)
	if asked := s.server.MaximumPacketSize; asked != nil {
		limit = int64(*asked)
	}
	size, err := p.WriteTo(&s.packet)
	if err == nil && size > limit {
		err = fmt.Errorf("the message takes %d bytes, and the MQTT server allows %d", size, limit)
	}
	if err != nil {
		s.free <- p.PacketID
		return nil, mqttRefusal{err}
	}
	ack = make(chan error, 1)
	s.acks[p.PacketID].Store(&ack)
	_, _ = s.out.Write(s.packet.Bytes()) // the buffer keeps its error for the flush
	return ack, nil
}

func (s *mqttSession) await(ctx context.Context, ack chan error) error {
	outcome, err := wait(ctx, s, ack)
	return errors.Join(outcome, err)
}

// wait receives what only the server's answers can bring, so it flushes the buffer first unless that is already there.
func wait[T any](ctx context.Context, s *mqttSession, from chan T) (value T, err error) {
	select {
	case value = <-from:
		return value, nil
	default:
	}
	late := time.AfterFunc(s.timeout, func() { s.end(fmt.Errorf("no acknowledgement within %v (timeoutMs)", s.timeout)) })
	defer late.Stop()
	s.send()
	select {
	case value = <-from:
		return value, nil
	case <-ctx.Done():
		return value, ctx.Err()
	case <-s.alive.Done():
	}
	select {
	case value = <-from: // it came just before the end
		return value, nil
	default:
		return value, context.Cause(s.alive)
	}
}

// send flushes the buffer, with these packets at its end. A broken connection is left for the reader to find, as the
// server may have said why.
func (s *mqttSession) send(last ...packets.Packet) {
	s.writing.Lock()
	defer s.writing.Unlock()
	for _, p := range last {
		_, _ = p.WriteTo(s.out)
	}
	_ = s.out.Flush()
}

func (s *mqttSession) receive(in *bufio.Reader, patience time.Duration) (*packets.ControlPacket, error) {
	if in.Buffered() == 0 {
		if err := s.conn.SetReadDeadline(time.Now().Add(patience)); err != nil {
			return nil, err
		}
	}
	return packets.ReadPacket(in)
}

func (s *mqttSession) read(in *bufio.Reader, patience time.Duration) error {
	for {
		packet, err := s.receive(in, patience)
		if err != nil {
			return fmt.Errorf("the connection is lost: %w", err)
		}
		switch p := packet.Content.(type) {
		case *packets.Puback:
			s.settle(p.PacketID, pubackError(p))
		case *packets.Disconnect:
			return s.disconnectError(p)
		}
	}
}

func pubackError(p *packets.Puback) error {
	if p.ReasonCode < packets.PubackUnspecifiedError {
		return nil
	}
	err := fmt.Errorf("the MQTT server refused the message: %s", reason(p.ReasonCode, p.Reason(), p.Properties))
	return cmp.Or(refusal(p.ReasonCode, err), err)
}

func (s *mqttSession) settle(id uint16, outcome error) {
	if int(id) >= len(s.acks) {
		return
	}
	if ack := s.acks[id].Swap(nil); ack != nil {
		*ack <- outcome
		s.free <- id
	}
}

// disconnectError blames a message if the reason points to one, and only one was under way.
func (s *mqttSession) disconnectError(p *packets.Disconnect) error {
	err := fmt.Errorf("the MQTT server closed the connection: %s", reason(p.ReasonCode, p.Reason(), p.Properties))
	refused := refusal(p.ReasonCode, err)
	if refused == nil {
		return err
	}
	var open []*chan error
	for id := range s.acks {
		if ack := s.acks[id].Load(); ack != nil {
			open = append(open, ack)
		}
	}
	if len(open) == 1 {
		s.end(err) // first, so that the next message finds the session over
		*open[0] <- refused
	} else {
		s.suspects = len(open)
	}
	return err
}

func reason(code byte, meaning string, properties *packets.Properties) string {
	meaning, _, _ = strings.Cut(meaning, " - ") // what follows is a long explanation
	if properties != nil && properties.ReasonString != "" {
		meaning = fmt.Sprintf("%.200q", properties.ReasonString)
	}
	return fmt.Sprintf("%s (reason code 0x%02X)", strings.TrimSuffix(meaning, "."), code)
}

func (s *mqttSession) ping(interval time.Duration) {
	for ticks := time.Tick(interval); ; {
		select {
		case <-ticks:
			s.send(&packets.Pingreq{})
		case <-s.alive.Done():
			return
		}
	}
}

func (s *mqttSession) close() {
	_ = s.conn.SetWriteDeadline(time.Now().Add(time.Second))
	s.send(&packets.Disconnect{})
	s.end(net.ErrClosed)
	s.workers.Wait()
}
