package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// token is the admin token of every Sluice that this run starts.
var token = rand.Text()

// object is a piece of configuration, or a request.
type object = map[string]any

// with returns o and the members of more.
func with(o, more object) object {
	merged := object{}
	maps.Copy(merged, o)
	maps.Copy(merged, more)
	return merged
}

// A service is how a scenario's service differs from the main benchmark's.
type service struct {
	kind        string // QUEUE_LISTENER unless set
	application object
	framework   object
	host        object
}

func component(name string, parameters object) object {
	return object{"name": name, "parameters": with(parameters, nil)}
}

func chain(names ...string) object {
	var converters []object
	for _, name := range names {
		converters = append(converters, component(name, nil))
	}
	return object{"payloadConverters": converters}
}

func topicProperties(properties object) object { return object{"topicProperties": properties} }

// document is the service in Sluice's configuration. A nil member takes a default of ours out.
func (s service) document(name, queue string) object {
	application := with(object{"sourceName": queue, "diffusionTopicTemplate": "bench/${sym}"}, s.application)
	framework := with(chain("$BytesMessageToJSONConverter"), s.framework)
	for _, o := range []object{application, framework} {
		maps.DeleteFunc(o, func(_ string, v any) bool { return v == nil })
	}
	return object{
		"serviceName": name,
		"serviceType": cmp.Or(s.kind, "QUEUE_LISTENER"),
		"config":      object{"sharedConfigName": "broker", "application": application, "framework": framework},
	}
}

// A sluice is a running host.
type sluice struct {
	*process
	t   *trial
	url string
}

func (t *trial) write(name string, content []byte) (string, error) {
	file := filepath.Join(t.dir, name)
	return file, os.WriteFile(file, content, 0o600)
}

func (t *trial) writeJSON(name string, o object) (string, error) {
	content, err := json.Marshal(o)
	if err != nil {
		return "", err
	}
	return t.write(name, content)
}

// startSluice runs s on the trial's queue, under the name bench.
func (t *trial) startSluice(s service) (*sluice, error) {
	return t.startHost(s.host, s.document("bench", t.queue))
}

// startHost returns once the host is ready.
func (t *trial) startHost(host object, services ...object) (*sluice, error) {
	connection := object{"amqpServerConnection": object{"connectionUrl": t.broker.url}}
	config, err := t.writeJSON("sluice.json", object{
		"host":          with(host, nil),
		"sharedConfigs": []object{{"sharedConfigName": "broker", "sharedConfigType": "AMQP_SERVER", "config": object{"application": connection}}},
		"services":      services,
	})
	if err != nil {
		return nil, err
	}
	program, err := besideUs("sluice")
	if err != nil {
		return nil, err
	}
	data := filepath.Join(t.dir, "data")
	urlFile := filepath.Join(data, "url")
	os.Remove(urlFile) // A predecessor's.
	s := &sluice{t: t}
	s.process, err = t.start(program, "run", "-c", config, "--listen", "127.0.0.1:0", "--data-dir", data)
	if err != nil {
		return nil, err
	}
	return s, t.retry(func() error {
		url, err := os.ReadFile(urlFile)
		if err != nil {
			return err
		}
		s.url = strings.TrimSpace(string(url))
		return s.call(http.MethodGet, "/readyz", nil, nil)
	})
}

// call sends request, if not nil, and decodes the answer into reply, if not nil.
func (s *sluice) call(method, path string, request object, reply any) error {
	var body bytes.Buffer
	if request != nil {
		if err := json.NewEncoder(&body).Encode(request); err != nil {
			return err
		}
	}
	r, err := http.NewRequestWithContext(s.t.ctx, method, s.url+path, &body)
	if err != nil {
		return err
	}
	r.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	case reply == nil:
		return nil
	}
	return json.Unmarshal(answer, reply)
}

func (s *sluice) operate(operation string, request object, reply any) error {
	return s.call(http.MethodPost, "/api/v1/services/bench/operations/"+operation, request, reply)
}

type status struct {
	State, Error      string
	PauseReasons      []string
	Published, Failed int
}

// published is how many messages the service has made safe.
func (s *sluice) published() (int, error) {
	var now status
	if err := s.call(http.MethodGet, "/api/v1/services/bench", nil, &now); err != nil {
		return 0, err
	}
	if now.Failed > 0 || slices.Contains(now.PauseReasons, "APPLICATION_ERROR") {
		return 0, fmt.Errorf("the service is %s with %d failed messages: %s\n%s", now.State, now.Failed, now.Error, s.tail())
	}
	return now.Published, nil
}
