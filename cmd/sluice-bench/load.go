package main

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"

	"github.com/Azure/go-amqp"
)

// A load is the messages of a trial. Each carries its number, in a form that survives any converter.
type load struct {
	count     int
	size      int // bytes of a body
	topics    int
	queueType string // classic unless set
	format    format // JSON unless set
	changed   bool   // what arrives is not the body as it was sent
	unordered bool   // a topic may end on any of its messages
	selected  bool   // every other message is filtered out
}

// idBase makes every id ten digits long, longer than any other number in a body.
const idBase = 1_000_000_000

var idPattern = regexp.MustCompile(`\b1\d{9}\b`)

// numberIn returns the number of the message that value was made from, or -1.
func numberIn(value []byte) int {
	id, err := strconv.Atoi(string(idPattern.Find(value)))
	if err != nil {
		return -1
	}
	return id - idBase
}

// key names the topic of message i. The first message keeps its topic to itself, so that the store still shows when it
// arrived.
func (l load) key(i int) string {
	if i > 0 {
		i = 1 + (i-1)%(l.topics-1)
	}
	return "k" + strconv.Itoa(i)
}

func (l load) wanted(i int) bool { return !l.selected || i%2 == 0 }

// total is how many messages should arrive.
func (l load) total() int {
	if l.selected {
		return (l.count + 1) / 2
	}
	return l.count
}

func (l load) message(i int) *amqp.Message {
	encode := l.format
	if encode == nil {
		encode = asJSON
	}
	m := encode(idBase+i, l.size)
	m.Header = &amqp.MessageHeader{Durable: true, Priority: 4}
	m.ApplicationProperties = map[string]any{"sym": l.key(i)}
	m.Annotations = amqp.Annotations{"x-sym": l.key(i)} // Bento cannot read application properties.
	if l.selected {
		m.ApplicationProperties["wanted"] = l.wanted(i)
	}
	return m
}

// identify checks that value is one of the messages that should arrive, and says which.
func (l load) identify(value []byte) (int, error) {
	i := numberIn(value)
	if i < 0 || i >= l.count || !l.wanted(i) || !l.changed && !bytes.Equal(value, jsonBody(idBase+i, l.size)) {
		return 0, fmt.Errorf("%.300q is not a message that should have arrived", value)
	}
	return i, nil
}

// checkAll checks that values are all the messages, once each.
func (l load) checkAll(values [][]byte) error {
	if len(values) != l.total() {
		return fmt.Errorf("%d messages arrived instead of %d", len(values), l.total())
	}
	seen := make([]bool, l.count)
	for _, value := range values {
		i, err := l.identify(value)
		if err != nil {
			return err
		}
		if seen[i] {
			return fmt.Errorf("message %d arrived twice", i)
		}
		seen[i] = true
	}
	return nil
}

// checkLatest checks that every topic, by key, holds the last message that was meant for it.
func (l load) checkLatest(values map[string][]byte) error {
	last := map[string]int{}
	for i := range l.count {
		if l.wanted(i) {
			last[l.key(i)] = i
		}
	}
	if len(values) != len(last) {
		return fmt.Errorf("there are %d topics instead of %d", len(values), len(last))
	}
	for key, value := range values {
		i, err := l.identify(value)
		if err != nil {
			return err
		}
		if l.key(i) != key || !l.unordered && i != last[key] {
			return fmt.Errorf("topic %s holds message %d instead of %d", key, i, last[key])
		}
	}
	return nil
}
