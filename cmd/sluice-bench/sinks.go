package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/eclipse/paho.golang/paho"
)

// A destination is what a sink writes to.
type destination struct {
	sluice  service            // how Sluice gets there
	bento   func(bento) object // Bento's output, if it is a contender
	arrived func() (int, error)
	bodies  func() ([][]byte, error)
}

// withSink is the main benchmark's service with a sink in place of its topics.
func withSink(name string, parameters object) service {
	return service{application: object{"publishTopics": false}, framework: object{"sinks": []object{component(name, parameters)}}}
}

// andTopics has Sluice publish its topics as well.
func andTopics(open func(*trial) (*destination, error)) func(*trial) (*destination, error) {
	return func(t *trial) (*destination, error) {
		d, err := open(t)
		if err == nil {
			d.sluice.application = nil
		}
		return d, err
	}
}

func toSink(open func(*trial) (*destination, error)) func(*trial) error {
	return func(t *trial) error {
		return t.deliver(open, func(d *destination) (*process, error) {
			host, err := t.startSluice(d.sluice)
			if err != nil {
				return nil, err
			}
			return host.process, nil
		})
	}
}

// deliver has a gateway work a full queue into a destination.
func (t *trial) deliver(open func(*trial) (*destination, error), start func(*destination) (*process, error)) error {
	d, err := open(t)
	if err != nil {
		return err
	}
	if err := t.fill(); err != nil {
		return err
	}
	gateway, err := start(d)
	if err != nil {
		return err
	}
	if err := t.follow(t.load.count, d.arrived); err != nil {
		return fmt.Errorf("%w\n%s", err, gateway.tail())
	}
	if err := t.checkSettled(gateway); err != nil {
		return err
	}
	bodies, err := d.bodies()
	if err != nil {
		return err
	}
	return t.load.checkAll(bodies)
}

// An inbox is a destination in this process.
type inbox struct {
	mu  sync.Mutex
	all [][]byte
}

func (in *inbox) add(body []byte) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.all = append(in.all, body)
}

func (in *inbox) bodies() ([][]byte, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.all, nil
}

func (in *inbox) arrived() (int, error) {
	all, err := in.bodies()
	return len(all), err
}

// lines is a file with a body on each line. They are all of one size, so its length counts them.
func (t *trial) lines() (*destination, string) {
	stem := filepath.Join(t.dir, "out")
	pattern := stem + "*.jsonl" // with the rotated ones
	return &destination{
		arrived: func() (int, error) {
			files, err := filepath.Glob(pattern)
			size := 0
			for _, file := range files {
				if info, err := os.Stat(file); err == nil {
					size += int(info.Size())
				}
			}
			return size / (t.load.size + 1), err
		},
		bodies: func() ([][]byte, error) {
			files, err := filepath.Glob(pattern)
			var all [][]byte
			for _, file := range files {
				content, err := os.ReadFile(file)
				if err != nil {
					return nil, err
				}
				all = append(all, bytes.Fields(content)...)
			}
			return all, err
		},
	}, stem + ".jsonl"
}

func openFile(t *trial) (*destination, error) {
	d, file := t.lines()
	d.sluice = withSink("$File", object{"path": file, "bodyOnly": true})
	d.bento = func(bento) object { return object{"file": object{"path": file, "codec": "lines"}} }
	return d, nil
}

func openCommand(t *trial) (*destination, error) {
	d, file := t.lines()
	d.sluice = withSink("$Exec", object{"command": []string{"sh", "-c", `read -r body; echo "$body" >>"$0"`, file}})
	return d, nil
}

func openQueue(t *trial) (*destination, error) {
	queue, err := t.newQueue()
	return &destination{
		sluice:  withSink("$AMQP", object{"targetName": queue, "sharedConfigName": "broker"}),
		arrived: func() (int, error) { return t.broker.depth(queue) },
		bodies:  func() ([][]byte, error) { return t.takeAll(queue) },
	}, err
}

// takeAll empties a queue.
func (t *trial) takeAll(queue string) (bodies [][]byte, err error) {
	n, err := t.broker.depth(queue)
	if err != nil {
		return nil, err
	}
	receiver, err := t.receiver(queue, amqp.ReceiverOptions{Credit: wideCredit, RequestedSenderSettleMode: amqp.SenderSettleModeSettled.Ptr()})
	if err != nil {
		return nil, err
	}
	err = t.receive(receiver, n, func(m *amqp.Message) error { bodies = append(bodies, bodyOf(m)); return nil })
	return bodies, err
}

func bodyOf(m *amqp.Message) []byte {
	if text, ok := m.Value.(string); ok {
		return []byte(text)
	}
	return m.GetData()
}

// openHTTP is an endpoint that gives its first answer only after stall.
func openHTTP(stall time.Duration) func(*trial) (*destination, error) {
	return func(t *trial) (*destination, error) {
		in := &inbox{}
		wake := sync.OnceValue(func() error { return t.sleep(stall) })
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if body, err := io.ReadAll(r.Body); err == nil && wake() == nil {
				in.add(body)
			}
		}))
		t.cleanup(func() error { server.Close(); return nil })
		sink := withSink("$HTTP", object{"url": server.URL, "timeoutMs": patience.Milliseconds()})
		return &destination{sluice: sink, arrived: in.arrived, bodies: in.bodies}, nil
	}
}

// openMQTT is a Mosquitto and a subscriber to all of it. Neither counts as part of the contender.
func openMQTT(t *trial) (*destination, error) {
	at, err := freeAddress()
	if err != nil {
		return nil, err
	}
	config, err := t.write("mosquitto.conf", fmt.Appendf(nil, "listener %d %s\nallow_anonymous true\nmax_queued_messages 0\n", at.Port, at.IP))
	if err != nil {
		return nil, err
	}
	if _, err := t.spawn(os.Getenv("SLUICE_MOSQUITTO"), "-c", config); err != nil {
		return nil, err
	}
	var conn net.Conn
	if err := t.retry(func() error { conn, err = net.DialTCP("tcp", nil, at); return err }); err != nil {
		return nil, err
	}
	t.cleanup(func() error { conn.Close(); return nil })

	in := &inbox{}
	client := paho.NewClient(paho.ClientConfig{Conn: conn})
	client.AddOnPublishReceived(func(r paho.PublishReceived) (bool, error) { in.add(r.Packet.Payload); return true, nil })
	if _, err := client.Connect(t.ctx, &paho.Connect{CleanStart: true, KeepAlive: 600}); err != nil {
		return nil, err
	}
	_, err = client.Subscribe(t.ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "bench/#"}}})
	url := "tcp://" + at.String()
	return &destination{
		sluice: withSink("$MQTT", object{"url": url}),
		bento: func(b bento) object {
			return object{"mqtt": b.inFlight(object{"urls": []string{url}, "client_id": "bento", "topic": "bench/${! @x_sym }", "qos": 1, "retained": true})}
		},
		arrived: in.arrived, bodies: in.bodies,
	}, err
}
