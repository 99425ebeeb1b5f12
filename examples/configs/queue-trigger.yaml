# echo '{"items":3}' | sluice send ask
# sluice get answers
sharedConfigs:
  - sharedConfigName: broker
    sharedConfigType: AMQP_SERVER
    config:
      application:
        amqpServerConnection:
          connectionUrl: $SLUICE_AMQP_URL
services:
  - serviceName: quote
    serviceType: QUEUE_TRIGGER
    config:
      sharedConfigName: broker
      framework:
        payloadConverters:
          - name: $JQ
            parameters:
              query: '{Body: {price: (.items * 20)}, ApplicationProperties: {currency: "EUR"}}'
      application:
        sourceName: quotes
        reply: true
        replyErrors: true
        replyTo: quotes.replies

  # These two stand in for a requester.
  - serviceName: ask
    serviceType: DOCUMENT_SEND
    config:
      sharedConfigName: broker
      application: {targetName: quotes, batchSize: 1}
  - serviceName: answers
    serviceType: DOCUMENT_GET
    config:
      sharedConfigName: broker
      application: {sourceName: quotes.replies, minimumDocuments: 1}
