package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// toTopics has Sluice work a full queue into its topics, while each of meanwhile runs.
func toTopics(s service, meanwhile ...func(*sluice) error) func(*trial) error {
	return func(t *trial) error {
		host, err := t.drain(s, meanwhile...)
		if err != nil {
			return err
		}
		return t.checkSettled(host.process)
	}
}

// drain leaves the host running.
func (t *trial) drain(s service, meanwhile ...func(*sluice) error) (*sluice, error) {
	if err := t.fill(); err != nil {
		return nil, err
	}
	host, err := t.startSluice(s)
	if err != nil {
		return nil, err
	}
	for _, start := range meanwhile {
		if err := start(host); err != nil {
			return nil, err
		}
	}
	if err := t.follow(t.load.total(), host.published); err != nil {
		return nil, err
	}
	stored, err := host.topics()
	if err != nil {
		return nil, err
	}
	return host, t.checkStored(stored)
}

// A stored is a topic's value, and when the topic server took it.
type stored struct {
	key   string
	value []byte
	time  time.Time
}

// checkStored checks the topics, and lowers the rate to what the times of the first message and the last give. Neither
// clock would do alone: the count misses the first batch, and a time may be taken before its batch is synced.
func (t *trial) checkStored(topics []stored) error {
	values := make(map[string][]byte, len(topics))
	var first, last time.Time
	for _, topic := range topics {
		values[topic.key] = topic.value
		if first.IsZero() || topic.time.Before(first) {
			first = topic.time
		}
		if topic.time.After(last) {
			last = topic.time
		}
	}
	if last.After(first) {
		t.result.rate = min(t.result.rate, float64(t.load.total()-1)/last.Sub(first).Seconds())
	}
	return t.load.checkLatest(values)
}

type event struct {
	Path, Type string
	Value      json.RawMessage
	Timestamp  time.Time
}

type page struct {
	Topics []event
	Next   string
}

func (s *sluice) page(cursor string) (p page, err error) {
	err = s.call(http.MethodGet, "/api/v1/topics?cursor="+url.QueryEscape(cursor), nil, &p)
	return p, err
}

func (s *sluice) topics() ([]stored, error) {
	var all []stored
	for cursor := ""; ; {
		p, err := s.page(cursor)
		if err != nil {
			return nil, err
		}
		for _, e := range p.Topics {
			value, err := e.body()
			if err != nil {
				return nil, fmt.Errorf("topic %s: %w", e.Path, err)
			}
			all = append(all, stored{strings.TrimPrefix(e.Path, "bench/"), value, e.Timestamp})
		}
		if cursor = p.Next; cursor == "" {
			return all, nil
		}
	}
}

// body undoes the API's encoding of a value.
func (e event) body() (body []byte, err error) {
	switch e.Type {
	case "STRING":
		var text string
		err = json.Unmarshal(e.Value, &text)
		return []byte(text), err
	case "BINARY":
		err = json.Unmarshal(e.Value, &body)
		return body, err
	case "DOUBLE":
		number, err := strconv.ParseFloat(string(e.Value), 64)
		return strconv.AppendFloat(nil, number, 'f', -1, 64), err
	}
	return e.Value, nil
}

// onTopics is the main benchmark's Sluice on n topics, and how it then starts after a kill.
func onTopics(n int) contender {
	return contender{name: "Sluice, " + thousands(n) + " topics", run: func(t *trial) error {
		t.load.topics = n
		host, err := t.drain(service{})
		if err != nil {
			return err
		}
		return t.killAndStart(host, service{})
	}}
}

// onEvents splits the load into n events that time series retain. Its rate is of messages.
func onEvents(n int) contender {
	return contender{name: "Sluice, " + thousands(n) + " events", run: func(t *trial) error {
		split := component("$JQ", object{"query": fmt.Sprintf("range(%d) as $i | .", n/t.load.count)})
		series := topicProperties(object{"timeSeries": true, "timeSeriesRetainedRange": fmt.Sprint("limit ", n/t.load.topics)})
		s := service{framework: with(series, object{"payloadConverters": []object{split}})}
		t.load.changed = true
		host, err := t.drain(s)
		if err != nil {
			return err
		}
		return t.killAndStart(host, s)
	}}
}

// killAndStart notes what a start costs after kill -9, up to the first page of topics.
func (t *trial) killAndStart(host *sluice, s service) error {
	if err := t.sleep(time.Second); err != nil { // for the last acknowledgements, or the start would have work to do
		return err
	}
	host.kill()
	host, err := t.startSluice(s)
	if err != nil {
		return err
	}
	t.note("ready %s ms after a kill", milliseconds(time.Since(t.started)))
	asked := time.Now()
	first, err := host.page("")
	t.note("first page %s ms", milliseconds(time.Since(asked)))
	used := usageOf(host.cmd.Process.Pid)
	t.note("in %s MB", used.peak/1e6)
	t.note("and %s CPU s", used.cpu)
	if err == nil && len(first.Topics) == 0 {
		err = fmt.Errorf("the topics are gone after a restart:\n%s", host.tail())
	}
	return cmp.Or(err, t.checkSettled(host.process))
}

// withSelector moves the other half of the messages to a second queue.
func withSelector(t *trial) error {
	t.load.selected = true
	others, err := t.newQueue()
	if err != nil {
		return err
	}
	host, err := t.drain(service{application: object{"messageSelector": "wanted AND sym LIKE 'k%'", "unmatchedQueue": others}})
	if err != nil {
		return err
	}
	// Every message was looked at, and either published or moved.
	share := float64(t.load.total()) / float64(t.load.count)
	t.result.rate, t.result.cpu, t.result.brokerCPU = t.result.rate/share, t.result.cpu*share, t.result.brokerCPU*share
	if err := t.await(t.load.count-t.load.total(), func() (int, error) { return t.broker.depth(others) }); err != nil {
		return err
	}
	return t.checkSettled(host.process)
}

// idle measures a host whose services have nothing to do.
func idle(t *trial) error {
	const window = 10 * time.Second
	var services []object
	for i := range t.load.count {
		queue, err := t.newQueue()
		if err != nil {
			return err
		}
		services = append(services, service{}.document("idle"+strconv.Itoa(i), queue))
	}
	host, err := t.startHost(nil, services...)
	if err != nil {
		return err
	}
	t.note("ready in %s ms", milliseconds(time.Since(t.started)))
	if err := t.sleep(2 * time.Second); err != nil { // Starting leaves garbage to collect.
		return err
	}
	from := t.mark(0)
	if err := t.sleep(window); err != nil {
		return err
	}
	to := t.mark(0)
	t.note("%s%% of a core", 100*(to.own.cpu-from.own.cpu)/window.Seconds())
	t.result.peak = to.own.peak / 1e6

	var reply struct{ Services []status }
	err = host.call(http.MethodGet, "/api/v1/services", nil, &reply)
	for _, s := range reply.Services {
		if s.State != "ACTIVE" {
			return fmt.Errorf("a service is %s: %s", s.State, s.Error)
		}
	}
	return err
}
