// Package brokertest gives tests a real RabbitMQ, a proxy that breaks connections, and a scripted AMQP 1.0 peer. It
// shares no code with Sluice's own client: it reaches RabbitMQ over AMQP 0-9-1 and plain go-amqp, and the peer is rhea.
package brokertest

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"
)

// Patience is how long a test waits for something that should happen.
const Patience = 30 * time.Second

// Env gives one of the variables that examples/broker.sh sets.
func Env(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("%s is not set; use `make test`, or `examples/broker.sh run go test ...`", name)
	}
	return value
}

// URL gives the address of the real RabbitMQ, with credentials.
func URL(t testing.TB) string {
	t.Helper()
	return Env(t, "SLUICE_AMQP_URL")
}

// Name gives a name that no other test uses.
func Name(prefix string) string { return prefix + "-" + rand.Text()[:10] }

// Ctl runs rabbitmqctl, which takes about a second.
func Ctl(t testing.TB, args ...string) {
	t.Helper()
	ctl(t, Env(t, "SLUICE_RABBITMQCTL"), args...)
}

func ctl(t testing.TB, script string, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(context.Background(), script, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %v: %v\n%s", filepath.Base(script), args, err, out)
	}
}

// Eventually waits until a condition holds.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Rabbit prepares and examines queues on a real broker.
type Rabbit struct {
	t    testing.TB
	url  string
	conn *amqp091.Connection
}

// NewRabbit connects to the shared broker for the length of a test.
func NewRabbit(t testing.TB) *Rabbit {
	t.Helper()
	return connect(t, URL(t))
}

func connect(t testing.TB, url string) *Rabbit {
	t.Helper()
	conn, err := amqp091.Dial(url)
	check(t, err)
	t.Cleanup(func() { _ = conn.CloseDeadline(time.Now().Add(time.Second)) }) // in an alarm it may get no answer
	return &Rabbit{t: t, url: url, conn: conn}
}

// on uses a new channel each time, since an error closes one.
func (r *Rabbit) on(step func(*amqp091.Channel) error) error {
	channel, err := r.conn.Channel()
	if err != nil {
		return err
	}
	defer func() { _ = channel.Close() }()
	return step(channel)
}

// Name gives an unused queue name. That queue and its dead letter queue are deleted after the test.
func (r *Rabbit) Name() string {
	name := Name("test")
	r.t.Cleanup(func() { r.Delete(name); r.Delete(name + ".dlq") })
	return name
}

// Queue declares a new durable queue of a type: classic, quorum or stream.
func (r *Rabbit) Queue(kind string) string {
	r.t.Helper()
	name := r.Name()
	r.Declare(name, map[string]any{"x-queue-type": kind})
	return name
}

// Declare declares a durable queue.
func (r *Rabbit) Declare(name string, arguments map[string]any) {
	r.t.Helper()
	check(r.t, r.on(func(c *amqp091.Channel) error {
		_, err := c.QueueDeclare(name, true, false, false, false, arguments)
		return err
	}))
}

// DeclareExchange declares a topic exchange, which is deleted after the test.
func (r *Rabbit) DeclareExchange(name string) {
	r.t.Helper()
	check(r.t, r.on(func(c *amqp091.Channel) error {
		return c.ExchangeDeclare(name, "topic", true, false, false, false, nil)
	}))
	r.t.Cleanup(func() {
		check(r.t, r.on(func(c *amqp091.Channel) error { return c.ExchangeDelete(name, false, false) }))
	})
}

// Delete deletes a queue, if it exists.
func (r *Rabbit) Delete(name string) {
	r.t.Helper()
	check(r.t, r.on(func(c *amqp091.Channel) error {
		_, err := c.QueueDelete(name, false, false, false)
		return err
	}))
}

// Count gives the number of messages that no consumer holds, or -1 if there is no such queue.
func (r *Rabbit) Count(queue string) int {
	var q amqp091.Queue
	if r.on(func(c *amqp091.Channel) (err error) {
		q, err = c.QueueDeclarePassive(queue, true, false, false, false, nil)
		return err
	}) != nil {
		return -1
	}
	return q.Messages
}

// AwaitCount waits until Count gives n.
func (r *Rabbit) AwaitCount(queue string, n int) {
	r.t.Helper()
	Eventually(r.t, fmt.Sprintf("%s holds %d messages", queue, n), func() bool { return r.Count(queue) == n })
}

// Publish puts texts on a queue.
func (r *Rabbit) Publish(queue string, bodies ...string) {
	r.t.Helper()
	r.Publish091("", queue, texts(bodies)...)
}

// PublishTopic publishes texts on amq.topic.
func (r *Rabbit) PublishTopic(key string, bodies ...string) {
	r.t.Helper()
	r.Publish091("amq.topic", key, texts(bodies)...)
}

func texts(bodies []string) (messages []amqp091.Publishing) {
	for _, body := range bodies {
		messages = append(messages, amqp091.Publishing{Body: []byte(body), ContentType: "text/plain"})
	}
	return messages
}

// Publish091 publishes over AMQP 0-9-1, and waits until the broker has confirmed every message.
func (r *Rabbit) Publish091(exchange, key string, messages ...amqp091.Publishing) {
	r.t.Helper()
	check(r.t, r.on(func(c *amqp091.Channel) error {
		if err := c.Confirm(false); err != nil {
			return err
		}
		confirms := c.NotifyPublish(make(chan amqp091.Confirmation, len(messages)))
		for _, m := range messages {
			if err := c.PublishWithContext(context.Background(), exchange, key, false, false, m); err != nil {
				return err
			}
		}
		for range messages {
			// On a topic, a subscription that is just being deleted draws a refusal although the others have the message.
			if !(<-confirms).Ack && exchange == "" {
				return fmt.Errorf("the broker refused a message for %s", key)
			}
		}
		return nil
	}))
}

func (r *Rabbit) inSession(step func(context.Context, *amqp.Session)) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	conn, err := amqp.Dial(ctx, r.url, nil)
	check(r.t, err)
	defer func() { _ = conn.Close() }()
	session, err := conn.NewSession(ctx, nil)
	check(r.t, err)
	step(ctx, session)
	check(r.t, session.Close(ctx))
}

// Send puts messages on a queue over AMQP 1.0.
func (r *Rabbit) Send(queue string, messages ...*amqp.Message) {
	r.t.Helper()
	r.inSession(func(ctx context.Context, session *amqp.Session) {
		sender, err := session.NewSender(ctx, "/queues/"+queue, nil)
		check(r.t, err)
		for _, m := range messages {
			check(r.t, sender.Send(ctx, m, nil))
		}
	})
}

// Take waits for n messages of a queue over AMQP 1.0, and accepts them.
func (r *Rabbit) Take(queue string, n int) (messages []*amqp.Message) {
	r.t.Helper()
	r.inSession(func(ctx context.Context, session *amqp.Session) {
		receiver, err := session.NewReceiver(ctx, "/queues/"+queue, &amqp.ReceiverOptions{Credit: -1})
		check(r.t, err)
		check(r.t, receiver.IssueCredit(uint32(n)))
		for range n {
			m, err := receiver.Receive(ctx, nil)
			check(r.t, err)
			check(r.t, receiver.AcceptMessage(ctx, m))
			messages = append(messages, m)
		}
	})
	return messages
}
