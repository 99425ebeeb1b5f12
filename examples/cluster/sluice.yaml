# Both hosts of `make cluster` run this file. ../demo/main.go feeds its queues.
id: example

host:
  nats:
    url: nats://127.0.0.1:9421,nats://127.0.0.1:9422,nats://127.0.0.1:9423
    replicas: 3

sharedConfigs:
  - sharedConfigName: broker
    sharedConfigType: AMQP_SERVER
    config:
      application:
        amqpServerConnection:
          connectionUrl: $SLUICE_AMQP_URL

services:
  # With one consumer, one host runs the service and the other stands by.
  - serviceName: quotes
    serviceType: QUEUE_LISTENER
    config:
      sharedConfigName: broker
      application:
        sourceName: demo.quotes
        diffusionTopicTemplate: fx/${pair}
      framework:
        payloadConverters:
          - name: $BytesMessageToJSONConverter

  # These topics outlast either host, and go with the last one.
  - serviceName: sensors
    serviceType: QUEUE_LISTENER
    config:
      sharedConfigName: broker
      application:
        sourceName: demo.sensors
        diffusionTopicTemplate: temperature/${room}
      framework:
        topicProperties:
          topicType: DOUBLE
          persistencePolicy: SESSION

  # With several consumers, the hosts compete for the messages.
  - serviceName: orders
    serviceType: QUEUE_LISTENER
    config:
      sharedConfigName: broker
      application:
        sourceName: demo.orders
        diffusionTopicTemplate: orders/${region}/latest
        consumerCount: 2
      framework:
        onError: DEAD_LETTER
        payloadConverters:
          - name: $BytesMessageToJSONConverter
