# sluice get inbox
serviceName: inbox
serviceType: DOCUMENT_GET
config:
  application:
    amqpServerConnection:
      connectionUrl: $SLUICE_AMQP_URL
    sourceName: documents
    timeoutMs: 10000
    minimumDocuments: 3
