# Publishes the messages of the queue "jobs", at most 20 a second.
#
#   go build -o bin/examples/ ./examples/plugins/...
#   bin/sluice run -c examples/plugins/sluice-plugin-throttle/sluice.yaml --plugin-dir bin/examples
serviceName: jobs
serviceType: THROTTLED_QUEUE
config:
  application:
    amqpServerConnection:
      connectionUrl: $SLUICE_AMQP_URL
    queue: jobs
    topic: jobs/latest
    perSecond: 20
