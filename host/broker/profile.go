package broker

import (
	"math"
	"strconv"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	rabbitProduct = "RabbitMQ"
	queueDown     = "the queue or its node is down"
)

// profile is what sets one broker product apart.
type profile struct {
	// sessions is the most that one socket carries.
	sessions int
	// source and target give the address to attach to.
	source func(s *pb.Source) string
	target func(t *pb.Target) string
	// plain undoes the address of a queue.
	plain func(address string) string

	// meanings and messageFaults add to the standard ones. The latter are the answers to a transfer that are evidence
	// against that message.
	meanings      []meaning
	messageFaults []symptom
	// deliveryLimit is how often a message may return to a queue before the broker drops it, for as long as the queue's
	// own limit is not known. 0 is no limit.
	deliveryLimit int

	// jms: links carry capabilities and filters, and a durable subscription is a named link.
	jms bool
	// managed: queues and subscriptions are declared through RabbitMQ's /management.
	managed bool
	// locks: deliveries are locked for a time, and each queue has a dead letter queue of its own.
	locks bool
	// listenOnly: draining, topics and sending cannot be made safe.
	listenOnly bool
}

var (
	// generic suits Artemis too, which tells a queue from a topic by the link's capability.
	generic = &profile{
		sessions: math.MaxInt,
		source:   (*pb.Source).GetName,
		target:   (*pb.Target).GetName,
		plain:    func(address string) string { return address },
		jms:      true,
	}
	activeMQ = &profile{
		sessions: math.MaxInt,
		source:   func(s *pb.Source) string { return activeMQAddress(s.Name, s.Topic) },
		target:   func(t *pb.Target) string { return activeMQAddress(t.Name, t.Topic) },
		plain:    func(address string) string { return strings.TrimPrefix(address, "queue://") },
		jms:      true,
	}
	serviceBus = &profile{
		sessions: math.MaxInt,
		source:   serviceBusSource,
		target:   generic.target,
		plain:    generic.plain,
		locks:    true,
	}
	rabbit4 = &profile{
		sessions: rabbitSessions,
		source:   func(s *pb.Source) string { return rabbitQueueAddress(rabbitQueueName(s.Name)) },
		target:   rabbitTarget,
		plain:    rabbitQueueName,
		managed:  true,
		meanings: []meaning{
			{symptom{condition: amqp.ErrCondIllegalState}, failure.Outage, queueDown},
			{symptom{amqp.ErrCondInternalError, "{absent,"}, failure.Outage, queueDown},
			{symptom{condition: amqp.ErrCondResourceLimitExceeded}, failure.Outage, "the queue is full, or another limit is reached"},
		},
		messageFaults: []symptom{
			{amqp.ErrCondUnauthorizedAccess, "user_id"},
			// A message that RabbitMQ cannot parse crashes the session, and the description is the parser's stack trace.
			{amqp.ErrCondInternalError, "{mc_amqp,init,"},
			{amqp.ErrCondInternalError, "{amqp10_framing,"},
			{amqp.ErrCondInternalError, "{amqp10_binary_parser,"},
		},
		deliveryLimit: quorumDeliveryLimit,
	}
	// rabbit3 decodes no escape but that of a slash, and its other address forms declare the queue anew.
	rabbit3 = &profile{
		sessions: math.MaxInt,
		source: func(s *pb.Source) string {
			return "/amq/queue/" + strings.ReplaceAll(rabbitQueueName(s.Name), "/", "%2F")
		},
		plain:      rabbitQueueName,
		listenOnly: true,
		meanings: []meaning{
			{symptom{condition: amqp.ErrCondPreconditionFailed}, failure.Refusal, "it exists with other settings, so match them or use another name"},
		},
	}
)

func profileOf(product, version string, azure bool) *profile {
	major, _, _ := strings.Cut(version, ".")
	switch n, err := strconv.Atoi(major); {
	case product == rabbitProduct && err == nil && n < 4:
		return rabbit3
	case product == rabbitProduct:
		return rabbit4
	case product == "ActiveMQ":
		return activeMQ
	case azure || strings.Contains(strings.ToLower(strings.ReplaceAll(product, " ", "")), "servicebus"):
		return serviceBus
	default:
		return generic
	}
}

// activeMQAddress adds the prefix, since ActiveMQ Classic ignores capabilities.
func activeMQAddress(name string, topic bool) string {
	if strings.Contains(name, "://") {
		return name
	}
	return capability(topic) + "://" + name
}

func capability(topic bool) string {
	if topic {
		return "topic"
	}
	return "queue"
}

// describe names a source or target in an error.
func describe(name string, topic bool) string { return capability(topic) + " " + strconv.Quote(name) }

// unsupported refuses something that RabbitMQ 3 cannot do safely.
func (s *socket) unsupported(what string) error {
	return refuse("%s is not safe on %s %s, where Sluice only listens to queues; upgrade to RabbitMQ 4", what, s.product, s.version)
}
