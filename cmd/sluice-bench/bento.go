package main

import (
	"os"

	"github.com/nats-io/nats.go/jetstream"
)

// A bento is a way to configure the peer.
type bento struct {
	name      string
	tuned     bool
	processor object
}

var (
	defaultBento = bento{name: "Bento, defaults"}
	tunedBento   = bento{name: "Bento, tuned", tuned: true}
)

// with is tuned Bento with a processor.
func (b bento) with(name string, processor object) bento {
	b.name, b.processor = b.name+", "+name, processor
	return b
}

func subprocess(program string, args ...string) object {
	return object{"subprocess": object{"name": program, "args": append([]string{}, args...)}}
}

// inFlight widens the window of an output that has one.
func (b bento) inFlight(output object) object {
	if b.tuned {
		output["max_in_flight"] = 1024
	}
	return output
}

func (b bento) start(t *trial, output object) (*process, error) {
	input := object{"urls": []string{t.broker.url}, "source_address": address(t.queue), "sasl": object{"mechanism": "anonymous"}}
	if b.tuned {
		input["credit"] = wideCredit
	}
	config := object{"http": object{"enabled": false}, "input": object{"amqp_1": input}, "output": output}
	if b.processor != nil {
		config["pipeline"] = object{"processors": []object{b.processor}}
	}
	file, err := t.writeJSON("bento.yaml", config)
	if err != nil {
		return nil, err
	}
	t.load.unordered = true // It does not keep the order.
	return t.start(os.Getenv("BENTO"), "-c", file)
}

func (b bento) contender(run func(*trial) error, needs ...string) contender {
	return contender{name: b.name, needs: append(needs, "BENTO"), run: run}
}

// startInto starts a NATS server, and Bento writing to a memory stream there.
func (b bento) startInto(t *trial) (*process, *natsServer, jetstream.Stream, error) {
	server, err := t.startNATS()
	if err != nil {
		return nil, nil, nil, err
	}
	stream, err := server.memoryStream(t.ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	p, err := b.start(t, object{"nats_jetstream": b.inFlight(object{"urls": []string{server.url}, "subject": "bench.${! @x_sym }"})})
	return p, server, stream, err
}

// toStream has Bento work a full queue into a memory stream.
func (b bento) toStream() contender {
	return b.contender(func(t *trial) error {
		if err := t.fill(); err != nil {
			return err
		}
		p, _, stream, err := b.startInto(t)
		if err != nil {
			return err
		}
		if err := t.followStream(stream); err != nil {
			return err
		}
		return t.checkSettled(p)
	})
}

// toSink has Bento work a full queue into a destination.
func (b bento) toSink(open func(*trial) (*destination, error), needs ...string) contender {
	return b.contender(func(t *trial) error {
		return t.deliver(open, func(d *destination) (*process, error) { return b.start(t, d.bento(b)) })
	}, needs...)
}
