# Publishes each JSON message of the queue "prices" to the topic prices/SYMBOL.
serviceName: prices
serviceType: QUEUE_LISTENER
config:
  framework:
    payloadConverters:
      - name: $TextMessageToJSONConverter
  application:
    amqpServerConnection:
      connectionUrl: $SLUICE_AMQP_URL
    sourceName: prices
    diffusionTopicTemplate: prices/${symbol}
