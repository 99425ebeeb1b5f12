# Publishes each text of the queue "greetings" in upper case.
#
#   npm --prefix examples/plugins/node ci
#   bin/sluice run -c examples/plugins/node/sluice.yaml --plugin-dir examples/plugins/node
serviceName: greetings
serviceType: QUEUE_LISTENER
config:
  framework:
    payloadConverters:
      - name: upper
        parameters:
          suffix: "!"
  application:
    amqpServerConnection:
      connectionUrl: $SLUICE_AMQP_URL
    sourceName: greetings
    diffusionTopicTemplate: greetings/latest
