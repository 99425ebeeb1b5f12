package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	reflection "github.com/invopop/jsonschema"

	"github.com/sluice-gateway/sluice/host/archive"
	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Service is one entry of "services".
type Service struct {
	Name, Place string
	// Type has as its parameters the "application" block, less the keys that the host reads.
	Type   Component
	Paused bool
	// Exactly one of SharedConfig and Connection is set.
	SharedConfig string
	Connection   *broker.Config

	PublicationRetries                       int
	RetryInterval, PollInterval, PollTimeout time.Duration
	Topic                                    store.Properties
	// OnError is unspecified if the service type decides.
	OnError         pb.ErrorPolicy
	DeadLetterQueue string

	// Converters is nil if the service type's default chain applies.
	Converters []Component
	// FinalConverters follow either chain. They come from "topicType".
	FinalConverters []Component
	Sinks           []Component
	// TopicSinks come from the "diffusion" block, and apply only if the service has a topic.
	TopicSinks []Component
	// Archive is the sink that writes into ArchiveDir, or nil.
	Archive       *Component
	ArchiveDir    string
	TrackedFields map[string]string

	FromAPI bool
	// Fingerprint changes when the service's expanded values or its certificates do.
	Fingerprint string
	// Document is the entry as written, with its references unexpanded.
	Document json.RawMessage
	// Secrets lacks the ones that Component.Parameters finds.
	Secrets []string

	maxPathBytes int
}

type serviceKeys struct {
	Name   string `json:"serviceName" jsonschema:"required,minLength=1,format=public"`
	Type   string `json:"serviceType" jsonschema:"required,minLength=1,format=public"`
	Config struct {
		SharedConfig string        `json:"sharedConfigName" jsonschema:"format=shared-config"`
		State        string        `json:"state" jsonschema:"enum=ACTIVE,enum=PAUSED,default=ACTIVE"`
		Framework    frameworkKeys `json:"framework"`
		Application  deferred      `json:"application"`
	} `json:"config" jsonschema:"required"`
	Description skipped `json:"description"`
	Schema      skipped `json:"$schema"`
}

type frameworkKeys struct {
	PublicationRetries int             `json:"publicationRetries" jsonschema:"default=5,minimum=0"`
	RetryInterval      milliseconds    `json:"retryIntervalMs" jsonschema:"default=5000,minimum=1"`
	PollInterval       milliseconds    `json:"pollIntervalMs" jsonschema:"default=30000,minimum=0"`
	PollTimeout        milliseconds    `json:"pollTimeoutMs" jsonschema:"default=300000,minimum=1"`
	Topic              topicKeys       `json:"topicProperties"`
	Converters         []componentKeys `json:"payloadConverters"`
	Sinks              []componentKeys `json:"sinks"`
	OnError            string          `json:"onError" jsonschema:"enum=PAUSE,enum=DEAD_LETTER,enum=DISCARD"`
	DeadLetterQueue    string          `json:"deadLetterQueue" jsonschema:"format=public"`
	Archive            string          `json:"archive" jsonschema:"format=path"`
	// TrackedFields is a list or a map.
	TrackedFields any `json:"trackedFields"`
}

// JSONSchemaExtend describes what tags cannot.
func (frameworkKeys) JSONSchemaExtend(s *reflection.Schema) {
	field := &reflection.Schema{Type: "string", Format: formatPublic}
	s.Properties.Set("trackedFields", &reflection.Schema{AnyOf: []*reflection.Schema{
		{Type: "array", Items: field},
		{Type: "object", AdditionalProperties: field},
	}})
}

type topicKeys struct {
	Type         string `json:"topicType" jsonschema:"enum=STRING,enum=JSON,enum=INT64,enum=DOUBLE,enum=BINARY"`
	Persistence  string `json:"persistencePolicy" jsonschema:"enum=FULL,enum=SERVER,enum=SESSION,enum=SERVICE,default=FULL"`
	TimeSeries   bool   `json:"timeSeries"`
	Retained     string `json:"timeSeriesRetainedRange" jsonschema:"format=public"`
	Subscription string `json:"timeSeriesSubscriptionRange" jsonschema:"format=public"`
	ValuesOnly   bool   `json:"publishValuesOnly"`
	DontRetain   bool   `json:"dontRetainValue"`
	// Left out, these are no part of the fingerprint, by which stored pauses know their service.
	ExpireAfter milliseconds `json:"expireAfterMs,omitempty" jsonschema:"minimum=1"`
	OrderBy     string       `json:"orderBy,omitempty" jsonschema:"format=public"`
}

// applicationKeys are the keys of "application" that no plugin sees.
type applicationKeys struct {
	Connection      *connectionKeys `json:"amqpServerConnection"`
	DeadLetterQueue string          `json:"deadLetterQueue" jsonschema:"format=public"`
}

var (
	persistences   = map[string]store.Persistence{"FULL": store.Full, "SERVER": store.Server, "SESSION": store.Session, "SERVICE": store.Service}
	typeConverters = map[string]string{
		"STRING": "$Object_to_String", "JSON": "$Object_to_JSON", "INT64": "$Object_to_Long",
		"DOUBLE": "$Object_to_Double", "BINARY": "$Object_to_BINARY",
	}
)

func (r *reader) service(n *node, c *Config) *Service {
	known := len(r.secrets)
	keys := section[serviceKeys](r, n)
	r.checkName(n.near("serviceName"), keys.Name)
	s := &Service{
		Name:         keys.Name,
		Place:        n.place(),
		Type:         Component{Name: keys.Type, Place: n.near("serviceType").place()},
		Paused:       keys.Config.State == "PAUSED",
		SharedConfig: keys.Config.SharedConfig,
		TopicSinks:   c.diffusion.sinks,
		FromAPI:      n.origin.api != nil,
		Document:     n.written(),
		maxPathBytes: c.Host.Limits.PathBytes,
	}
	config := n.objectAt("config")
	r.framework(s, config.objectAt("framework"), keys.Config.Framework)
	certificates := r.application(s, config)
	s.Fingerprint = fingerprint(keys, certificates, c.diffusion.fingerprint)
	s.Secrets = distinct(r.secrets[known:])
	return s
}

func (r *reader) framework(s *Service, n *node, keys frameworkKeys) {
	s.PublicationRetries = keys.PublicationRetries
	s.RetryInterval, s.PollInterval, s.PollTimeout = keys.RetryInterval.duration(), keys.PollInterval.duration(), keys.PollTimeout.duration()
	s.OnError = pb.ErrorPolicy(pb.ErrorPolicy_value["ERROR_POLICY_"+keys.OnError])
	s.DeadLetterQueue = keys.DeadLetterQueue
	s.Converters = components(n.get("payloadConverters"), keys.Converters)
	s.Sinks = components(n.get("sinks"), keys.Sinks)
	s.Topic = r.topic(n.objectAt("topicProperties"), keys.Topic)
	s.TrackedFields = r.trackedFields(n.near("trackedFields"), keys.TrackedFields)
	if name := typeConverters[keys.Topic.Type]; name != "" {
		s.FinalConverters = []Component{{Name: name, Place: n.near("topicProperties", "topicType").place()}}
	}
	if keys.Archive != "" {
		// The path is final, and the API's leave to use it has been checked.
		at := n.near("archive")
		from := &origin{name: at.place()}
		parameters := &node{shape: object, origin: from}
		for key, text := range map[string]string{"path": filepath.Join(keys.Archive, s.Name+".jsonl"), "bodyOnly": "true"} {
			parameters.set(key, &node{shape: scalar, origin: from, text: text, expansion: &expansion{text: text}})
		}
		s.Archive, s.ArchiveDir = &Component{Name: "$File", Place: at.place(), parameters: parameters}, keys.Archive
	}
}

// application parts the host's keys from the service type's, and gives the contents of the connection's certificates.
func (r *reader) application(s *Service, config *node) (certificates [][]byte) {
	n := config.objectAt("application")
	s.Type.hostKeys = keysOf(schemaOf[applicationKeys]())
	s.Type.parameters = n.without(s.Type.hostKeys...)
	keys := section[applicationKeys](r, n.without(s.Type.parameters.keys...))

	if keys.DeadLetterQueue != "" {
		if s.DeadLetterQueue != "" {
			r.fault(n.near("deadLetterQueue"), `the dead letter queue is also named under "framework"`, "keep one of the two")
		}
		s.DeadLetterQueue = keys.DeadLetterQueue
	}
	inline := n.get("amqpServerConnection")
	switch {
	case inline != nil && s.SharedConfig != "":
		r.fault(config.near("sharedConfigName"), `the service has both "sharedConfigName" and "amqpServerConnection"`, "keep one of the two")
	case inline == nil && s.SharedConfig == "" && !r.faulty[config.get("sharedConfigName")] && config.parent.get("config") == config:
		r.fault(config, "the service has no connection", `add "sharedConfigName" here, or "amqpServerConnection" under "application"`)
	}
	if keys.Connection == nil {
		return nil
	}
	connection := r.connection(inline, keys.Connection)
	s.Connection = &connection
	return keys.Connection.TLS.contents()
}

func (r *reader) topic(n *node, keys topicKeys) store.Properties {
	const remedy = `write it like "limit 100", "last 2H" or both`
	retained, err := store.ParseRange(keys.Retained)
	r.check(n.near("timeSeriesRetainedRange"), err, remedy)
	subscription, err := store.ParseRange(keys.Subscription)
	r.check(n.near("timeSeriesSubscriptionRange"), err, remedy)
	return store.Properties{
		Persistence:  persistences[keys.Persistence],
		TimeSeries:   keys.TimeSeries,
		Retained:     retained,
		Subscription: subscription,
		ValuesOnly:   keys.ValuesOnly,
		DontRetain:   keys.DontRetain,
		ExpireAfter:  keys.ExpireAfter.duration(),
		OrderBy:      keys.OrderBy,
	}
}

// trackedFields gives property names and jq paths by label. In a list each is its own label, less a leading dot.
func (r *reader) trackedFields(n *node, given any) map[string]string {
	fields := map[string]string{}
	add := func(at *node, label, field string) {
		if r.faulty[at] {
			return
		}
		if _, taken := fields[label]; taken || label == "" || field == "" {
			r.fault(at, "the field or its label is empty, or the label is used twice", "give each a label and a property name or jq path")
			return
		}
		_, err := archive.NewTracker(map[string]string{label: field})
		r.check(at, err, "correct it, or name a property without the dot")
		fields[label] = field
	}
	switch given := given.(type) {
	case []any:
		for i, item := range given {
			field, _ := item.(string)
			add(n.near(strconv.Itoa(i)), strings.TrimPrefix(field, "."), field)
		}
	case map[string]any:
		for _, label := range slices.Sorted(maps.Keys(given)) {
			field, _ := given[label].(string)
			add(n.near(label), label, field)
		}
	}
	if len(fields) == 0 {
		return nil
	}
	return fields
}

const maxNameBytes = 128

// checkName makes sure that a name is one segment of a URL path, one file name, and no template.
func (r *reader) checkName(n *node, name string) {
	unsafe := func(c rune) bool { return c == '/' || c == '\\' || !unicode.IsPrint(c) }
	if len(name) > maxNameBytes || strings.HasPrefix(name, ".") || name != strings.TrimSpace(name) ||
		strings.ContainsFunc(name, unsafe) || strings.Contains(name, "${") {
		r.fault(n, "the name cannot be used in a URL or as a file name",
			fmt.Sprintf(`use at most %d bytes, without /, \, ${ or invisible characters, a dot at the start, or a space at either end`, maxNameBytes))
	}
}
