// Package sinks holds the standard sinks. They use the public SDK alone, as any other plugin does.
package sinks

import "github.com/sluice-gateway/sluice/sdk"

// All gives every standard sink.
func All() []*sdk.Component {
	return []*sdk.Component{
		sdk.NewSink("$MQTT", newMQTT).
			Summary("Publishes the body with MQTT 5 at QoS 1, retained unless the service has dontRetainValue. A refusal is an outage, unless it is of the topic name, the payload or its size."),
		sdk.NewSink("$HTTP", newHTTP).
			Summary("Sends the body in a request with a stable Idempotency-Key. The response is the result; redirects are not followed."),
		sdk.NewSink("$AMQP", newAMQP).
			Summary("Sends the message on to a queue or topic through the host's connection, with its properties but not its user id."),
		sdk.NewSink("$File", newFile).TouchesMachine().
			Summary("Appends JSON lines to a file on this machine, synced before they count as safe, and rotates it by size."),
		sdk.NewSink("$Exec", newExec).TouchesMachine().
			Summary("Runs a command on this machine with the body on standard input. Standard output is the result. Exit status 75 is an outage, and any other but 0 fails the message. Death by a signal is tried a few times first."),
	}
}
