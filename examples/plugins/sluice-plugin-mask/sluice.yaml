# Publishes each payment of the queue "payments" without its card number.
#
#   go build -o bin/examples/ ./examples/plugins/...
#   bin/sluice run -c examples/plugins/sluice-plugin-mask/sluice.yaml --plugin-dir bin/examples
serviceName: payments
serviceType: QUEUE_LISTENER
config:
  framework:
    payloadConverters:
      - name: mask
        parameters:
          fields: [card]
  application:
    amqpServerConnection:
      connectionUrl: $SLUICE_AMQP_URL
    sourceName: payments
    diffusionTopicTemplate: payments/latest
