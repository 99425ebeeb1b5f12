package brokertest

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"testing"
)

// The products that brokers call themselves.
const (
	ActiveMQ = "ActiveMQ"
	Artemis  = "apache-activemq-artemis"
	RabbitMQ = "RabbitMQ"
)

// PeerOptions scripts a Peer. Addresses are plain names, with no queue:// or the like.
type PeerOptions struct {
	Product string `json:"product,omitempty"`
	Version string `json:"version,omitempty"`
	// With no Username the peer insists on SASL ANONYMOUS.
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	// Hostname, unless empty, makes it hang up on a connection that asks for another.
	Hostname string `json:"hostname,omitempty"`
	// LockMs makes it take back a delivery that is neither settled nor renewed in time, as Service Bus does.
	LockMs int `json:"lockMs,omitempty"`
	// ChannelMax is the highest channel, and so one less than the number of sessions.
	ChannelMax int `json:"channelMax,omitempty"`
	// EchoFilters makes it claim to apply filters. It never does apply them.
	EchoFilters      bool `json:"echoFilters,omitempty"`
	NoEcho           bool `json:"noEcho,omitempty"` // of flows
	NonClosingDetach bool `json:"nonClosingDetach,omitempty"`
	// Refuse gives the error condition with which attaching to an address fails.
	Refuse map[string]string `json:"refuse,omitempty"`
	// Outcomes answers the first messages to an address: accept, release, reject, "reject CONDITION", or a condition to
	// detach with.
	Outcomes map[string][]string `json:"outcomes,omitempty"`
}

// Event is something that a Peer saw or did. Its Kind says which fields are set:
//
//	open                          Container, Hostname
//	consumer, producer            an attach: Address as on the wire, Link, Container, and the terminus's fields
//	flow                          Address, Credit, Drain
//	message                       an accepted one: Address, Message
//	delivered, renewed, expired   Address, Message
//	accepted, released, modified  Address, Message (unless its lock was lost)
//	rejected                      those, Condition and Info; the message goes to ADDRESS/$deadletterqueue
//	detach                        Link, Closed
//	end                           of a session
type Event struct {
	Kind, Address, Link, Container, Hostname string

	Capabilities         []string
	Durable              int
	Expiry, Distribution string
	Filters              map[string]string

	Credit, Count int
	Drain, Closed bool
	Message       Message
	Condition     string
	Info          map[string]string
}

// Peer is a small broker written with rhea. Its queues exist once they are named. A topic copies messages to its
// subscribers, to durable subscriptions until a closing detach, and to queues called TOPIC/subscriptions/NAME.
type Peer struct {
	// URL has no credentials.
	URL string
	// ConnectionString reaches the peer as Service Bus, with Username and Password as the key.
	ConnectionString string

	t        testing.TB
	calling  sync.Mutex
	commands *json.Encoder
	replies  chan int

	mu     sync.Mutex
	events []Event
}

// NewPeer runs a Peer on loopback for the length of a test.
func NewPeer(t testing.TB, o PeerOptions) *Peer {
	t.Helper()
	cmd := node(context.Background(), t, "peer.js")
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	p := &Peer{t: t, commands: json.NewEncoder(stdin), replies: make(chan int, 1)}
	go p.read(json.NewDecoder(stdout))
	t.Cleanup(func() {
		_ = stdin.Close()
		for range p.replies {
			t.Error("the peer answered a command that nobody waits for")
		}
		if err := cmd.Wait(); err != nil {
			t.Errorf("the peer failed: %v", err)
		}
	})
	address := fmt.Sprintf("127.0.0.1:%d", p.call(o))
	p.URL = "amqp://" + address
	p.ConnectionString = fmt.Sprintf("Endpoint=sb://%s/;SharedAccessKeyName=%s;SharedAccessKey=%s;UseDevelopmentEmulator=true",
		address, o.Username, o.Password)
	return p
}

func (p *Peer) read(lines *json.Decoder) {
	defer close(p.replies)
	for lines.More() {
		var e Event
		if err := lines.Decode(&e); err != nil {
			p.t.Errorf("reading the peer's log: %v", err)
			return
		}
		if e.Kind == "reply" {
			p.replies <- e.Count
			continue
		}
		p.mu.Lock()
		p.events = append(p.events, e)
		p.mu.Unlock()
	}
}

func (p *Peer) call(command any) int {
	p.t.Helper()
	p.calling.Lock()
	defer p.calling.Unlock()
	check(p.t, p.commands.Encode(command))
	count, ok := <-p.replies
	if !ok {
		p.t.Fatal("the peer has ended")
	}
	return count
}

// Publish creates a queue, and puts any messages on it.
func (p *Peer) Publish(queue string, messages ...Message) {
	p.t.Helper()
	p.call(map[string]any{"do": "publish", "address": queue, "messages": messages})
}

// PublishTopic copies messages to a topic's subscriptions.
func (p *Peer) PublishTopic(topic string, messages ...Message) {
	p.t.Helper()
	p.call(map[string]any{"do": "publish", "address": topic, "topic": true, "messages": messages})
}

// Count gives the messages of a queue, those that consumers hold included.
func (p *Peer) Count(queue string) int {
	p.t.Helper()
	return p.call(map[string]any{"do": "count", "address": queue})
}

// Detach detaches a queue's consumers with an error condition, and leaves their sessions open.
func (p *Peer) Detach(queue, condition string, closed bool) {
	p.t.Helper()
	p.call(map[string]any{"do": "detach", "address": queue, "condition": condition, "closed": closed})
}

// Reclaim tells a queue's consumers that what they hold is released, and still waits for them to settle it.
func (p *Peer) Reclaim(queue string) {
	p.t.Helper()
	p.call(map[string]any{"do": "reclaim", "address": queue})
}

// Events gives all that the peer has logged of one kind.
func (p *Peer) Events(kind string) (events []Event) {
	p.t.Helper()
	p.Count("") // Its reply follows everything logged so far.
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.events {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

// Await waits until there are at least n Events of a kind.
func (p *Peer) Await(kind string, n int) (events []Event) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("the peer has logged %q %d times", kind, n), func() bool {
		events = p.Events(kind)
		return len(events) >= n
	})
	return events
}
