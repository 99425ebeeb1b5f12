# echo '{"id":4711,"total":12}' | sluice send place-order
# sluice find orders order=4711
sharedConfigs:
  - sharedConfigName: broker
    sharedConfigType: AMQP_SERVER
    config:
      application:
        amqpServerConnection:
          connectionUrl: $SLUICE_AMQP_URL
services:
  - serviceName: place-order
    serviceType: DOCUMENT_SEND
    config:
      sharedConfigName: broker
      application:
        targetName: orders
  - serviceName: orders
    serviceType: DOCUMENT_LISTEN
    config:
      sharedConfigName: broker
      framework:
        payloadConverters:
          - name: $JQ
            parameters:
              query: '{id, withTax: (.total * 1.25)}'
        sinks:
          - name: $File
            parameters:
              path: sluice-data/orders.jsonl
        archive: sluice-data/archive
        trackedFields:
          order: .id
      application:
        sourceName: orders
        maxConcurrentExecutions: 4
