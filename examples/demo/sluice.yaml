# The configuration of `make demo`. main.go feeds these queues.
id: demo

sharedConfigs:
  - sharedConfigName: broker
    sharedConfigType: AMQP_SERVER
    config:
      application:
        amqpServerConnection:
          connectionUrl: $SLUICE_AMQP_URL

services:
  # A JSON topic for each currency pair, named by a message property.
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

  # Text becomes numbers, kept as time series, which the console plots.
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
          timeSeries: true
          timeSeriesRetainedRange: limit 300

  # Some orders are not valid JSON. They go to demo.orders.dlq, and the rest flow on.
  - serviceName: orders
    serviceType: QUEUE_LISTENER
    config:
      sharedConfigName: broker
      application:
        sourceName: demo.orders
        diffusionTopicTemplate: orders/${region}/latest
      framework:
        onError: DEAD_LETTER
        payloadConverters:
          - name: $BytesMessageToJSONConverter
